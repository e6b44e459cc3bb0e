"""One run of a trial, as a worker makes it."""

from contextlib import nullcontext, redirect_stdout
from io import StringIO

import numpy as np

from sb3_incremental.jobs import Job
from sb3_incremental.zoo.keys import Config
from sb3_incremental.zoo.parcels import AgentParcel, EnvParcel
from sb3_incremental.zoo.run import build_run


def train_once(
    algo: str,
    env: str,
    hyperparams: Config,
    seed: int,
    eval_episodes: int,
    device: str = "cpu",
    agent_digest: str | None = None,
    env_parcel: EnvParcel | None = None,
    agent_parcel: AgentParcel | None = None,
) -> Job:
    """The summary that the ``train`` command would write for this config.

    :param agent_digest: Keeps the results of runs that grow different agents apart.
    """
    if env_parcel is not None:
        env_parcel.register()
    opened = nullcontext() if agent_parcel is None else agent_parcel.opened()
    with (
        opened as trained,
        redirect_stdout(StringIO()),
        build_run(algo, env, hyperparams, seed, trained=trained, device=device) as run,
    ):
        run.learn()
        summary = run.summary(score=float(np.mean(run.evaluate(eval_episodes).returns)))
    if summary["grew_from"] is not None:
        # The path is that of the worker's copy.
        summary["grew_from"] = summary["grew_from"] | {"path": None}
    return summary
