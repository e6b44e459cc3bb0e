"""``sb3-incremental tune``."""

from rl_zoo3.utils import StoreDict

from sb3_incremental.tuning.study import tune
from sb3_incremental.zoo.flags import count, task_parser


def main(arguments: list[str]) -> None:
    parser = task_parser("tune")
    add = parser.add_argument
    add("-n", "--n-timesteps", type=count, help="steps of each run, instead of the config's")
    add(
        "--n-trials",
        "--max-total-trials",
        type=count,
        help="finished trials that the study should have, over all workers",
    )
    add("--seeds", nargs="+", type=int, help="each trial trains with each; 0 1 2 by default")
    add("--space", help="exploration (the default), full, or a YAML file of ranges")
    add("--objective", help="return or steps; by default steps if the config has expand_on_success")
    add("-conf", "--conf-file", help="hyperparameters in the zoo's format")
    add("-params", "--hyperparams", nargs="+", action=StoreDict, help="changes for all trials, such as gamma:0.9")
    add("--env-kwargs", nargs="+", action=StoreDict)
    add("--eval-episodes", type=count, help="episodes in a run's final score")
    add("--sampler", help="tpe or random")
    add("--seed", type=int, dest="sampler_seed", help="of the sampler")
    add("--pruner", help="median or none")
    add("--n-startup-trials", type=int, help="trials before sampling is guided and pruning begins")
    add("--storage", help="a database URL; by default an SQLite file in the study's folder")
    add("--study-name")
    add("-f", "--log-folder")
    add("--n-jobs", type=count, help="trials at a time; by default one for each core")
    add("--ray-address", help="train on this Ray cluster")
    add("--device", help="cpu by default")
    options = {name: value for name, value in vars(parser.parse_args(arguments)).items() if value is not None}
    if "n_timesteps" in options:
        options["hyperparams"] = options.get("hyperparams", {}) | {"n_timesteps": options.pop("n_timesteps")}
    tune(**options)
