"""One run of the DAE paper's Incremental Atari protocol."""

from sb3_incremental.agents.steady import FOR_IMAGES
from sb3_incremental.envs.atari import N_LATER_GROUPS
from sb3_incremental.envs.atari_vector import FRAME_STACK
from sb3_incremental.experiments.atari_evaluations import learn_and_evaluate
from sb3_incremental.experiments.paper_rules import PAPER_DAE, PAPER_GROWTH, PAPER_VALUE_RANGE
from sb3_incremental.jobs import Job
from sb3_incremental.zoo.algorithms import ALGORITHMS, algorithm_name, family_of
from sb3_incremental.zoo.checks import checked
from sb3_incremental.zoo.config import find_entry, shipped_files
from sb3_incremental.zoo.keys import Config
from sb3_incremental.zoo.run import build_run

ENV = "IncrementalAtari-v0"
PAPER_STEPS = 50_000_000
# The paper names only the first four of its fourteen games. The other ten are our choice.
GAMES = (
    "Boxing",
    "Defender",
    "ChopperCommand",
    "DoubleDunk",
    "Alien",
    "BankHeist",
    "BattleZone",
    "FishingDerby",
    "Frostbite",
    "Hero",
    "Jamesbond",
    "Kangaroo",
    "RoadRunner",
    "Seaquest",
)
ALL_ACTIONS = ":all"
#: The entries of the shipped YAML files for each choice of settings, apart from the preset.
ENTRIES = {"standard": "atari", "data-efficient": "atari-data-efficient"}
SETTINGS = (*ENTRIES, "steady")
STEADY: Config = {"preset": "steady", "policy": "CnnPolicy", "frame_stack": FRAME_STACK, "n_envs": 16}
# In a small budget, these take at most this share of the steps.
LARGEST_SHARES = {"buffer_size": 1.0, "learning_starts": 0.05, "target_update_interval": 0.02}


def default_methods(settings: str) -> list[str]:
    """The paper's three. They have its learner, Rainbow, unless the point of the settings is to be quick."""
    family = "dqn" if settings == "steady" else "rainbow"
    return [f"incremental_{family}{ALL_ACTIONS}", f"incremental_{family}", f"dae_{family}"]


def growth_steps(steps: int) -> list[int]:
    return [steps * stage // (N_LATER_GROUPS + 1) for stage in range(1, N_LATER_GROUPS + 1)]


def algo_of(method: str) -> str:
    algo = algorithm_name(method.removesuffix(ALL_ACTIONS))
    if algo not in ALGORITHMS:
        raise ValueError(f"{algo} cannot unlock actions. Use one of: {', '.join(ALGORITHMS)}.")
    return algo


def hyperparameters(method: str, settings: str, steps: int) -> Config:
    """The shipped Atari settings of a method's agent, with the paper's rules, fitted into a budget."""
    algo = algo_of(method)
    if settings == "steady":
        config = STEADY | {name: FOR_IMAGES[name] for name in LARGEST_SHARES}
    else:
        config = checked(algo, find_entry(shipped_files(algo), [ENTRIES[settings]]))
    # The env does its own preprocessing.
    config.pop("env_wrapper", None)
    config.update(n_timesteps=steps, frame_stack=FRAME_STACK)
    config.update(PAPER_GROWTH)
    if algo.startswith("dae_"):
        config["exploration"] = PAPER_DAE
    if family_of(algo) == "rainbow":
        config.update(PAPER_VALUE_RANGE)
    if method.endswith(ALL_ACTIONS):
        config["first_stage"] = N_LATER_GROUPS
    else:
        config["expand_at"] = growth_steps(steps)
    for name, share in LARGEST_SHARES.items():
        most = max(round(share * steps), 1)
        config[name] = min(config.get(name, most), most)
    return config


def run(
    game: str, method: str, seed: int, steps: int, settings: str, evaluations: int, eval_games: int, device: str
) -> Job:
    """Train, and return the raw score of each whole game of each evaluation. The seed also draws the action groups."""
    config = hyperparameters(method, settings, steps)
    config["env_kwargs"] = {"game": game, "group_seed": seed}
    with build_run(algo_of(method), ENV, config, seed, device=device) as training:
        results = learn_and_evaluate(training, steps, evaluations, eval_games)
        return results | {"grown_at": training.summary()["grown_at"]}
