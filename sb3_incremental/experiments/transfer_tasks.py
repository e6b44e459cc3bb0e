"""The tasks of the transfer benchmark. They were fixed before growth was tuned, and none changes to suit a result."""

from typing import Any, NamedTuple

TUNING = "tuning"
REPORTING = "reporting"
OTHER_ALGORITHMS = "other algorithms"

PPO_SETTINGS = {
    "n_envs": 8,
    "n_steps": 64,
    "batch_size": 128,
    "n_epochs": 4,
    "learning_rate": 1e-3,
    "gae_lambda": 0.94,
}
SAC_SETTINGS = {"learning_rate": 1e-3, "batch_size": 128, "gamma": 0.98, "policy_kwargs": {"net_arch": [64, 64]}}


class Task(NamedTuple):
    """An agent trains for ``old_steps`` on release 1 of ``env``. Every method then has ``steps`` on release 2.

    :param episodes: In each evaluation.
    :param is_slow: Whether a step or a reset costs so much that these are best played one by one.
    :param needs: A module that the env imports.
    :param gamma: The discount of the SB3-style settings. The preset has one for all tasks.
    :param algo: An SB3 algorithm that takes the place of our agent, with ``settings`` in the place of the preset.
    """

    env: str
    group: str
    old_steps: int
    steps: int
    episodes: int
    is_slow: bool = False
    needs: str = "gymnasium"
    gamma: float = 0.99
    algo: str | None = None
    settings: dict[str, Any] | None = None


TASKS = {
    "Dispatcher": Task("Dispatcher-v0", TUNING, 20_000, 20_000, episodes=20, gamma=0.9),
    "Acrobot": Task("TransferAcrobot-v0", TUNING, 20_000, 30_000, episodes=10),
    "CartPole": Task("TransferCartPole-v0", TUNING, 20_000, 30_000, episodes=10),
    "DoorKey": Task("TransferDoorKey-v0", TUNING, 10_000, 20_000, episodes=10, is_slow=True, needs="minigrid"),
    "PricedPendulum": Task("TransferPricedPendulum-v0", REPORTING, 12_000, 15_000, episodes=10),
    "LavaGap": Task("TransferLavaGap-v0", REPORTING, 15_000, 20_000, episodes=20, is_slow=True, needs="minigrid"),
    "Breakout": Task("TransferBreakout-v0", REPORTING, 20_000, 30_000, episodes=20, needs="minatar"),
    "LunarLander": Task("TransferLunarLander-v0", REPORTING, 40_000, 50_000, episodes=8, needs="Box2D"),
    "Highway": Task("TransferHighway-v0", REPORTING, 3000, 4000, episodes=10, is_slow=True, needs="highway_env"),
    "RiverRaid": Task("TransferRiverRaid-v0", REPORTING, 20_000, 30_000, episodes=4, is_slow=True),
    "Acrobot-PPO": Task("TransferAcrobot-v0", OTHER_ALGORITHMS, 60_000, 60_000, 8, algo="ppo", settings=PPO_SETTINGS),
    "Pendulum-SAC": Task(
        "TransferTwoMotorPendulum-v0", OTHER_ALGORITHMS, 7000, 6000, 10, algo="sac", settings=SAC_SETTINGS
    ),
}
