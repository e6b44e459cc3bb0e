"""The compare command: its measures on curves worked by hand, and whole runs on envs whose scores are known."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from commands import refusal, run
from gymnasium import spaces
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_incremental import IncrementalDQN, evaluate
from sb3_incremental.comparison import command
from sb3_incremental.comparison.actions import CountingActions, OldActionsOnly
from sb3_incremental.comparison.measures import Comparison, first_crossing, geometric_mean_ratio
from sb3_incremental.comparison.report import table
from sb3_incremental.comparison.runs import Trial, evaluation_steps
from sb3_incremental.comparison.verdict import verdict
from sb3_incremental.jobs import read_records
from sb3_incremental.jobs.local import LocalWorkers
from sb3_incremental.plot import find_curves
from sb3_incremental.zoo.trained import SavedAgent

STEPS = [0, 100, 200, 400, 800, 1000]
FAST = [10, 20, 20, 20, 20, 20]
SLOW = [0, 0, 2, 10, 20, 20]
QUICK = dict(learning_rate=0.02, learning_starts=20, buffer_size=500, gamma=0.1, policy_kwargs={"net_arch": [8]})


def comparison_of(grown, retrained, old=10, seeds=4, noise=0.1, **others):
    """Seeds differ by a constant, and these cancel in the mean."""
    offsets = np.linspace(-noise, noise, seeds) if seeds > 1 else [0]
    runs = [
        {
            "method": method,
            "seed": seed,
            "steps": STEPS,
            "scores": np.add(scores, offset).tolist(),
            "seconds": np.divide(STEPS, 100).tolist(),
            "action_shares": [[0.75, 0.25] if method == "grown" else [0.5, 0.5]],
            "old_returns": [old + offset] * 3,
            "new_actions": [["jump", 0, 1]],
        }
        for seed, offset in enumerate(offsets)
        for method, scores in {"grown": grown, "retrained": retrained, **others}.items()
    ]
    return Comparison(runs)


def test_a_crossing_is_the_first_one_and_is_interpolated():
    curves = np.array([[0, 4, 12, 0], [9, 0, 0, 0], [0, 1, 2, 3]], float)
    assert first_crossing(np.array([0, 10, 30, 70]), curves, 6).tolist() == [15, 0, 70]


def test_the_measures_of_curves_worked_by_hand():
    comparison = comparison_of([10, 7, 14, 22, 21, 23], SLOW)
    assert comparison.target == pytest.approx(18)
    assert comparison.steps_to_target(comparison.grown).value == pytest.approx(300)
    assert comparison.steps_to_target(comparison.fastest_retraining).value == pytest.approx(720)
    assert comparison.seconds_to_target(comparison.grown) == pytest.approx(3)
    ratio, (low, high) = comparison.ratio()
    assert low < ratio == pytest.approx(300 / 720) and ratio < high < 0.43
    assert comparison.tolerated_dip == pytest.approx(1)
    rows = [[cell.split(" [")[0].strip() for cell in line.split("|")[1:-1]] for line in table(comparison).splitlines()]
    assert rows[2:] == [
        ["Score on day one", "10.0", "10.0", "0.0"],
        ["Worst dip below the old policy", "", "3.0", "10.0"],
        ["Steps to the target of 18.0", "", "300", "720"],
        ["Final score", "10.0", "22.0", "20.0"],
        ["Chooses jump", "never", "25%", "50%"],
    ]


def test_retraining_gets_the_higher_end_and_the_sooner_crossing_of_its_budgets():
    comparison = comparison_of([10, 30, 30, 30, 30, 30], [0, 0, 0, 0, 30, 30], hurried=[0, 0, 26, 27, 27, 27])
    assert comparison.target == pytest.approx(26)
    assert comparison.ratio().value == pytest.approx(80 / 200)


def test_the_mean_over_tasks_is_geometric():
    tasks = [comparison_of(FAST, SLOW, noise=0), comparison_of(SLOW, [0, 0, 2, 20, 20, 20], noise=0)]
    ratios = [80 / 720, 720 / (200 + 200 * 16 / 18)]
    assert geometric_mean_ratio(tasks).value == pytest.approx(np.sqrt(np.prod(ratios)))


@pytest.mark.parametrize(
    ("grown", "retrained", "options", "sentence"),
    [
        (FAST, SLOW, {}, "Grow: the grown agent reached the target sooner (80 steps against retraining's 720)."),
        (FAST, SLOW, {"seeds": 1}, "One seed cannot tell"),
        ([10, 10, 10, 12, 20, 20], SLOW, {"noise": 4}, "These 4 seeds cannot tell"),
        ([10, 4, 20, 20, 20, 20], SLOW, {}, "though on the way it fell 6.0 below the old policy."),
        ([10] * 6, SLOW, {}, "Retrain: the grown agent reached the target later (over 1,000 steps against"),
        (
            [10, 19, 19, 19, 19, 19],
            SLOW,
            {},
            "sooner (89 steps against retraining's 720) but ended lower (19.0 against",
        ),
        ([30] * 6, SLOW, {"old": 30}, "Grow: the grown agent reached the target sooner (0 steps"),
        ([30, 9, 9, 9, 9, 9], SLOW, {"old": 30}, "Keep the old policy for now: it scores 30.0"),
        ([0] * 6, [0] * 6, {"old": 0, "noise": 0}, "These 4 seeds cannot tell"),
    ],
)
def test_the_verdict(grown, retrained, options, sentence):
    assert sentence in verdict(comparison_of(grown, retrained, **options))


def test_equal_methods_are_rarely_told_apart():
    rng = np.random.default_rng(0)

    def noisy_run(method, seed):
        scores = np.array([10, 12, 14, 17, 20, 20]) + rng.normal(0, 1, 6)
        unused = {"seconds": STEPS, "action_shares": [], "new_actions": []}
        return {"method": method, "seed": seed, "steps": STEPS, "scores": scores, "old_returns": [10]} | unused

    runs = [[noisy_run(method, seed) for seed in range(3) for method in ("grown", "retrained")] for _ in range(40)]
    assert sum("cannot tell" in verdict(Comparison(own)) for own in runs) >= 35


@pytest.mark.parametrize("budget", [1, 7, 1000, 123_457])
@pytest.mark.parametrize("unit", [1, 4, 512])
def test_evaluations_span_the_run_and_can_resolve_a_half(budget, unit):
    steps = np.array(evaluation_steps(budget, unit))
    assert steps[0] == 0 and budget <= steps[-1] < budget + unit
    assert len(steps) <= 23 and not (steps % unit).any()
    assert (np.diff(steps) <= np.maximum(0.3 * steps[:-1], 0.01 * budget) + unit).all()
    assert evaluation_steps(250, 4, every=100) == [0, 100, 200, 252]


class Shop(gym.Env):
    """Ten steps, each of which pays the price of the action."""

    PRICES = (("free", 0), ("cheap", 1), ("dear", 3))

    def __init__(self, actions=("free", "cheap"), forbidden=()):
        self.action_names = list(actions)
        self.observation_space = spaces.Box(0, 1, (1,))
        self.action_space = spaces.Discrete(len(actions), start=5)
        if forbidden:
            self.action_masks = lambda: np.array([name not in forbidden for name in actions])

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), dict(self.PRICES)[self.action_names[action - 5]], False, False, {}


gym.register("OldShop-v0", Shop, max_episode_steps=10)
gym.register("Shop-v0", Shop, max_episode_steps=10, kwargs={"actions": ("dear", "free", "cheap")})


@pytest.fixture(scope="module")
def old_shop(tmp_path_factory):
    path = tmp_path_factory.mktemp("old") / "shop.zip"
    IncrementalDQN("MlpPolicy", gym.make("OldShop-v0"), seed=0, exploration_final_eps=0.5, **QUICK).learn(300).save(
        path
    )
    return path


@pytest.fixture
def trained_jobs(monkeypatch):
    """Runs jobs in this process, and lists them."""
    jobs = []

    def run_here(workers, job):
        jobs.append((job["method"], job["seed"]))
        return workers._function(**job)

    monkeypatch.setattr(LocalWorkers, "run", run_here)
    return jobs


def compare(model, *flags, env="Shop-v0"):
    run("compare", "-i", model, "--env", env, "--n-jobs", 1, "--eval-episodes", 1, *flags)


def results():
    (path,) = Path("logs/compare").glob("*/runs.jsonl")
    return {(record["job"]["method"], record["job"]["seed"]): record["result"] for record in read_records(path)}


def test_the_command_finds_the_known_scores(old_shop, scratch, trained_jobs, capsys):
    compare(old_shop, "--seeds", 0, 1, "--eval-freq", 50)
    printed = capsys.readouterr().out
    assert "| Score on day one | 10.0 [10.0, 10.0] | 10.0 [10.0, 10.0] |" in printed
    assert "| Final score | 10.0 [10.0, 10.0] | 30.0 [30.0, 30.0] | 30.0 [30.0, 30.0] |" in printed
    assert "| Chooses dear | never | 100% [100%, 100%] | 100% [100%, 100%] |" in printed
    (folder,) = Path("logs/compare").iterdir()
    assert (folder / "table.md").read_text().splitlines()[-1] == printed.splitlines()[-1]
    assert (folder / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert results()["grown", 0]["steps"] == [0, 50, 100, 150, 200, 250, 300]
    assert sorted(curve.label for curve in find_curves(Path("logs"))) == ["grown"] * 2 + ["retrained"] * 2


def test_only_the_same_model_and_settings_resume(old_shop, scratch, trained_jobs, monkeypatch):
    monkeypatch.setattr(command, "_report", lambda *_: None)

    def trains(model, *flags):
        trained_jobs.clear()
        compare(model, "-n", 1, "--seeds", 0, *flags)
        return list(trained_jobs)

    both = [("grown", 0), ("retrained", 0)]
    copy = Path("moved.zip")
    copy.write_bytes(old_shop.read_bytes())
    assert trains(old_shop) == both
    assert trains(copy) == []
    assert trains(copy, 0, 1) == [("grown", 1), ("retrained", 1)]
    assert trains(copy, "-params", "gamma:0.5") == both
    IncrementalDQN.load(copy, gym.make("OldShop-v0")).learn(1).save(copy)
    assert trains(copy) == both


def test_the_retrained_agent_is_new_and_has_the_old_settings(old_shop):
    trial = Trial("incremental_dqn", "Shop-v0", {"n_timesteps": 10, "batch_size": 7}, episodes=1)
    with trial.build(0, SavedAgent(old_shop), "retrain") as retrained:
        model = retrained.model
    assert (model.num_timesteps, model.gamma, model.policy.net_arch, model.batch_size) == (0, 0.1, [8], 7)


@pytest.mark.parametrize(("forbidden", "score"), [((), 10), (("cheap",), 0), (("cheap", "free"), 30)])
def test_the_old_policy_takes_a_new_action_only_where_it_must(old_shop, forbidden, score):
    """The new action starts level with the best old one and comes first, so a grown agent would take it."""
    config = {
        "n_timesteps": 1,
        "copy_actions": {"dear": "cheap"},
        "new_weights": "paper",
        "env_kwargs": {"forbidden": forbidden},
    }
    grown = Trial("incremental_dqn", "Shop-v0", config, episodes=2).grow(SavedAgent(old_shop), seed=0)
    assert grown["old_returns"] == [score, score]


def test_the_old_policy_scores_what_the_old_model_does_on_the_old_env(scratch):
    old = IncrementalDQN("MlpPolicy", gym.make("Dispatcher-v0", masks=True), seed=0, **QUICK).learn(100)
    old.save("old")
    config = {"n_timesteps": 1, "env_kwargs": {"release": 2, "masks": True}}
    grown = Trial("incremental_dqn", "Dispatcher-v0", config, episodes=2).grow(SavedAgent("old"), seed=3)
    expected = evaluate(old, gym.make("Dispatcher-v0", masks=True), 2, seed=2_000_003).returns
    assert grown["old_returns"] == pytest.approx(expected)


class Panel(gym.Env):
    action_space = spaces.MultiDiscrete([2, 3], start=[1, -1])
    observation_space = spaces.Dict({"action_mask": spaces.MultiBinary(5)})

    def __init__(self, mask):
        self._observation = {"action_mask": np.array(mask)}

    def reset(self, *, seed=None, options=None):
        return self._observation, {}

    def step(self, action):
        return self._observation, 0, False, False, {}


def test_multi_discrete_actions_are_counted_and_masked_by_value():
    inner = DummyVecEnv([lambda: Panel([1, 1, 1, 0, 1]), lambda: Panel([1, 1, 0, 0, 1])])
    env = CountingActions(OldActionsOnly(inner, [("turn=1", 1, 2)]))
    env.reset()
    assert np.array_equal(env.env_method("action_masks"), [[1, 1, 1, 1, 0], [1, 1, 1, 1, 1]])
    env.step(np.array([[1, -1], [1, 1]]))
    assert [counts.tolist() for counts in env.take_counts()] == [[2, 0], [1, 0, 1]]


@pytest.mark.parametrize(
    ("algorithm", "settings", "levers", "steps"),
    [(PPO, {"n_steps": 8, "batch_size": 8, "n_epochs": 1}, False, [0, 8, 16]), (SAC, {}, True, [0, 5, 10])],
)
def test_a_stock_zip_starts_at_its_own_score(algorithm, settings, levers, steps, scratch, trained_jobs):
    env = gym.make("Gauges-v0", levers=levers)
    old = algorithm("MlpPolicy", env, seed=0, policy_kwargs={"net_arch": [4]}, **settings).learn(8)
    old.save("old")
    changes = ["features:abc", "actions:xyzw", f"levers:{levers}"]
    compare("old.zip", "--env-kwargs", *changes, "-n", 10, "--eval-freq", 5, "--seeds", 0, env="Gauges-v0")
    grown = results()["grown", 0]
    assert grown["steps"] == results()["retrained", 0]["steps"] == steps
    assert grown["scores"][0] == pytest.approx(grown["old_returns"][0])
    assert len(grown["new_actions"]) == (0 if levers else 1)


def test_workers_give_what_one_process_gives(old_shop, scratch, request):
    flags = ["-n", 60, "--seeds", 4, "--eval-freq", 10]
    compare(old_shop, *flags)
    in_worker = results()
    Path("logs").rename("earlier")
    request.getfixturevalue("trained_jobs")
    compare(old_shop, *flags)
    for job, result in results().items():
        assert json.dumps(result | {"seconds": None}) == json.dumps(in_worker[job] | {"seconds": None})


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ([], "--env"),
        (["--env", "Shop-v3"], "Shop-v"),
        (["--env", "Shop-v0", "-i", "missing.zip"], "no saved agent"),
        (["--env", "Shop-v0", "--algo", "ppo"], "--algo"),
        (["--env", "Shop-v0", "--seeds", -3], "from 0"),
        (["--env", "Shop-v0", "--env-kwargs", "actions:['dear','cheap']"], "retired"),
        (["--env", "Shop-v0", "--eval-env-kwargs", "actions:['dear','cheap']"], "do not match"),
        (["--env", "Pendulum-v1"], "Discrete"),
    ],
)
def test_bad_input_is_refused_before_training(flags, remedy, old_shop, scratch, trained_jobs):
    assert remedy in refusal("compare", "-i", old_shop, *flags)
    assert not trained_jobs


def test_a_dry_run_shows_the_growth_and_writes_nothing(old_shop, scratch, capsys):
    compare(old_shop, "--dry-run")
    assert "1: dear" in capsys.readouterr().out
    assert not list(scratch.iterdir())
