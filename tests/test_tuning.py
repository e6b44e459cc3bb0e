"""Studies. Their spaces are in test_search_spaces, and workers that die in test_many_machines."""

import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import optuna
import pytest
import yaml
from commands import run, summary, write_config
from optuna.trial import TrialState, create_trial
from toys import Noise

from sb3_incremental import DAEDQN, IncrementalDQN
from sb3_incremental.jobs import read_records
from sb3_incremental.jobs.local import LocalWorkers
from sb3_incremental.plot import find_curves
from sb3_incremental.tuning import search
from sb3_incremental.tuning import study as study_module
from sb3_incremental.tuning.sampling import SameSeedsPruner
from sb3_incremental.zoo import tune
from sb3_incremental.zoo.storage import hide_passwords, open_storage
from sb3_incremental.zoo.summary import steps_to_pass

pytestmark = pytest.mark.usefixtures("scratch")
COMPLETE = TrialState.COMPLETE


@pytest.fixture
def in_process(monkeypatch):
    """Runs train in this process. Ask for one job at a time, since runs share the global generators."""
    monkeypatch.setattr(LocalWorkers, "run", lambda workers, job: workers._function(**job))


@pytest.fixture
def untrained(monkeypatch):
    """A run scores its gamma at once, and no report is drawn. Gives the functions that each run calls first."""
    hooks = []

    def score(workers, job):
        for hook in hooks:
            hook(job)
        return {"score": job["hyperparams"].get("gamma", 0), "seed": job["seed"]}

    monkeypatch.setattr(LocalWorkers, "run", score)
    monkeypatch.setattr(study_module, "write_report", lambda *arguments: None)
    return hooks


def gamma_up_to(high, trial, config):
    return {"gamma": trial.suggest_float("gamma", 0.1, high)}


def small_study(env="CartPole-v1", **options):
    defaults = dict(space=partial(gamma_up_to, 0.9), n_trials=2, seeds=[0], n_jobs=1)
    return tune("incremental_dqn", env, **defaults | options)


def states(study):
    return [trial.state for trial in study.trials]


def repeat_best_run(folder, seed):
    """Run the command in best.yml, and return the run's summary."""
    command = (folder / "best.yml").read_text(encoding="utf-8").splitlines()[1].removeprefix("# ")
    run(*shlex.split(command.replace("SEED", str(seed)))[1:], "-f", f"again_{seed}")
    return summary(next(Path(f"again_{seed}").glob("*/*")))


def test_a_study_resumes_and_its_config_reproduces_the_best_score(in_process):
    config = write_config("CartPole-v1", ["n_timesteps: 300", "learning_rate: 0.01", "exploration_fraction: 0.1"])
    task = "--algo", "dae_dqn", "--env", "CartPole-v1", "--eval-episodes", 3, "-conf", config
    flags = "tune", *task, "--seeds", 4, 5, "--study-name", "s", "--n-jobs", 1, "--seed", 0, "--gym-packages", "toys"
    folder = Path("logs/tune/dae_dqn/s")
    run(*flags, "--n-trials", 1)
    run(*flags, "--n-trials", 3)

    study = optuna.load_study(study_name="s", storage=f"sqlite:///{folder}/study.db")
    assert states(study) == [COMPLETE] * 3
    assert len(read_records(folder / "runs.jsonl")) == 6
    curves = [trial.user_attrs["runs"][0]["curve"] for trial in study.trials]
    assert len({str(curve) for curve in curves}) == 3
    assert {path.stem for path in folder.glob("*.png")} == {"history", "importances", "sensitivity"}
    assert [curve.label for curve in find_curves(folder)] == ["dae_dqn, tuned"] * 2

    assert "--gym-packages toys" in (folder / "best.yml").read_text()
    again = [repeat_best_run(folder, seed) for seed in (4, 5)]
    assert np.mean([one["score"] for one in again]) == study.best_value
    assert again[0]["curve"] == curves[study.best_trial.number]
    run("train", *task, "--storage", folder / "study.db", "--study-name", "s", "--trial-id", 0, "--seed", 4)
    assert summary("logs/dae_dqn/CartPole-v1_1")["curve"] == curves[0]

    with pytest.raises(SystemExit, match="other settings"):
        run(*flags, "-n", 50)


def test_a_bug_fails_its_trial_and_stops_the_search():
    with pytest.raises(ValueError, match="n_steps must be"):
        small_study(space=lambda trial, config: {"n_steps": trial.suggest_int("n_steps", -2, 0)}, study_name="s")
    study = optuna.load_study(study_name="s", storage="sqlite:///logs/tune/incremental_dqn/s/study.db")
    assert states(study) == [TrialState.FAIL]


def test_another_function_gets_another_study_and_the_same_one_goes_on(untrained):
    def halved(trial, config):
        return {"gamma": gamma_up_to(0.9, trial, config)["gamma"] / 2}

    first = small_study()
    narrower = small_study(space=partial(gamma_up_to, 0.2))
    same_draws = small_study(space=partial(halved))
    assert len({study.study_name for study in (first, narrower, same_draws)}) == 3
    assert narrower.best_value <= 0.2
    again = small_study(space=partial(gamma_up_to, 0.2), n_trials=3)
    assert again.study_name == narrower.study_name
    assert states(again) == [COMPLETE] * 3
    with pytest.raises(ValueError, match="another search space"):
        small_study(study_name=narrower.study_name)


def test_a_space_file_counts_by_its_content(untrained):
    Path("a.yml").write_text("gamma: [0.5, 0.6]")
    Path("b.yml").write_text("# The same.\r\ngamma: [0.50, 0.6]")
    first = small_study(space="a.yml")
    assert small_study(space="b.yml").study_name == first.study_name
    Path("a.yml").write_text("gamma: [0.7]")
    assert small_study(space="a.yml").best_params == {"gamma": 0.7}


def test_an_env_that_changes_under_its_id_gets_another_study(untrained, monkeypatch):
    def study_of(name=None, **kwargs):
        monkeypatch.setitem(gym.registry, "Own-v0", gym.envs.registration.EnvSpec("Own-v0", Noise, kwargs=kwargs))
        return small_study("Own-v0", hyperparams={"buffer_size": 10}, study_name=name).study_name

    first = study_of(reward=1.0)
    assert study_of(reward=2.0) != first
    assert study_of(reward=1.0) == first
    with pytest.raises(ValueError, match="other observations or actions"):
        study_of(first, n_actions=7)


def test_workers_with_one_seed_draw_different_trials_and_a_seed_repeats_a_study(untrained):
    def gammas(study):
        return [trial.params["gamma"] for trial in study.trials]

    untrained.append(lambda job: time.sleep(0.02))
    with ThreadPoolExecutor() as threads:
        shared = [threads.submit(small_study, n_trials=6, sampler_seed=1, storage="both.db") for _ in range(2)]
    together = gammas(shared[0].result())
    assert shared[1].result().study_name == shared[0].result().study_name
    assert len(set(together)) == len(together) >= 6
    assert gammas(small_study(n_trials=6, sampler_seed=1)) == together[:6]


def test_a_worker_goes_on_after_its_trial_was_given_up(untrained):
    def give_up_the_first_trial(job):
        untrained.clear()
        study = optuna.load_study(study_name="s", storage=open_storage("s.db"))
        study.tell(0, state=TrialState.FAIL)
        study.enqueue_trial(study.trials[0].params)

    untrained.append(give_up_the_first_trial)
    study = small_study(storage="s.db", study_name="s")
    assert states(study) == [TrialState.FAIL, COMPLETE, COMPLETE]
    assert study.trials[1].params == study.trials[0].params
    assert len(read_records(Path("logs/tune/incremental_dqn/s/runs.jsonl"))) == 2


def test_a_trial_whose_worker_died_before_its_first_heartbeat_is_retried(untrained):
    options = dict(storage="s.db", study_name="s", heartbeat_seconds=1)
    small_study(n_trials=1, **options)
    optuna.load_study(study_name="s", storage="sqlite:///s.db").ask()
    assert states(small_study(**options)) == [COMPLETE, TrialState.FAIL, COMPLETE]


def test_an_interrupted_trial_is_the_first_to_run_next_time(untrained):
    def interrupt(job):
        untrained.clear()
        raise KeyboardInterrupt

    untrained.append(interrupt)
    with pytest.raises(KeyboardInterrupt):
        small_study()
    cut_short, again = small_study(n_trials=1).trials
    assert (again.state, again.params) == (COMPLETE, cut_short.params)


@pytest.mark.parametrize(
    "method", ["record_heartbeat", "set_trial_param", "set_trial_user_attr", "set_trial_state_values"]
)
def test_a_storage_that_fails_for_a_moment_loses_nothing(method, untrained, monkeypatch):
    working = getattr(optuna.storages.RDBStorage, method)

    def fail_once(*arguments, **options):
        monkeypatch.setattr(optuna.storages.RDBStorage, method, working)
        raise optuna.exceptions.StorageInternalError

    monkeypatch.setattr(optuna.storages.RDBStorage, method, fail_once)
    monkeypatch.setattr(search, "POLL_SECONDS", 0.01)
    study = small_study(seeds=[0, 1])
    assert states(study) == [COMPLETE] * 2
    assert [len(trial.user_attrs["runs"]) for trial in study.trials] == [2, 2]


def test_diverged_trials_do_not_count(untrained):
    def diverge(job):
        if job["hyperparams"]["gamma"] > 0.5:
            raise FloatingPointError

    untrained.append(diverge)
    study = small_study(n_trials=4, sampler_seed=0)
    assert states(study).count(COMPLETE) == 4 < len(study.trials)
    assert study.best_value <= 0.5


@pytest.mark.parametrize("name", ["../up", "a b?x=1#{0} 100%41 $^$ [1]"])
def test_names_and_paths_stay_plain_text(name, in_process):
    logs = Path("it's ?{a}%41 [1]")
    Path("space.yml").write_text("env_kwargs.render_mode: [null]\ngamma: [0.5, 0.6]")
    study = small_study(space="space.yml", study_name=name, log_folder=logs, hyperparams={"n_timesteps": 30})
    (folder,) = (logs / "tune/incremental_dqn").iterdir()
    assert optuna.get_all_study_names(open_storage(folder / "study.db")) == [name]
    assert sorted(path.name for path in Path().iterdir()) == [logs.name, "space.yml"]
    assert repeat_best_run(folder, 0)["score"] == study.best_value


@pytest.mark.parametrize(
    ("flags", "space", "message"),
    [
        ([], "gama: [0.5]", "Did you mean 'gamma'"),
        ([], "gamma: [0.5, 0.6, 7]", "gamma"),
        ([], "exploration.tau: [1]", "option of dae"),
        (["-params", "gamma:0.9"], "gamma: [0.5]", "also set for all trials"),
        (["--seeds", 1, 1], "gamma: [0.5]", "different seeds"),
        (["--device", "gpu"], "gamma: [0.5]", "no device"),
        (["--retired", "left"], "gamma: [0.5]", "Name that agent"),
        (["-i", "missing.zip"], "gamma: [0.5]", "no saved agent"),
        (["--space", "growth"], "", "for a trained agent"),
        (["--algo", "ppo", "--space", "full"], "", "YAML file of ranges"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(flags, space, message):
    Path("space.yml").write_text(space)
    with pytest.raises(SystemExit, match=message) as error:
        run("tune", "--env", "CartPole-v1", "--space", "space.yml", *flags)
    assert "\n" not in error.value.code
    assert not Path("logs").exists()


def save_dispatcher(release, seed=0, **options):
    env = gym.make("Dispatcher-v0", release=release)
    settings = dict(policy_kwargs={"net_arch": [16]}, buffer_size=500, learning_starts=20, learning_rate=0.01)
    model = DAEDQN("MlpPolicy", env, seed=seed, **settings, **options).learn(100)
    model.save("v1/model.zip")
    model.save_replay_buffer("v1/replay_buffer.pkl")


def test_each_trial_grows_the_saved_agent_and_best_yml_repeats_a_run(in_process):
    save_dispatcher(release=2, exploration={"max_repeat": 3})
    flags = "tune", "-i", "v1/model.zip", "--env", "Dispatcher-v0", "--env-kwargs", "release:3", "-n", 200
    flags += "--seeds", 7, "--n-trials", 3, "--n-jobs", 1, "--eval-episodes", 1, "--seed", 0
    with pytest.raises(SystemExit, match="cloud"):
        run(*flags)
    flags += "--retired", "cloud", "queued_ms"
    Path("space.yml").write_text("net_arch: [[16], [32], [8]]")
    with pytest.raises(SystemExit, match="only widen"):
        run(*flags, "--space", "space.yml")
    assert not Path("logs").exists()

    run(*flags)
    (folder,) = Path("logs/tune/dae_dqn").iterdir()
    study = optuna.load_study(study_name=folder.name, storage=open_storage(folder / "study.db"))
    assert {"td_error_threshold", "old_replay"} <= set(study.best_params)
    runs = [trial.user_attrs["runs"][0] for trial in study.trials]
    assert [(one["grown_at"], one["steps"]) for one in runs] == [([100], 300)] * 3
    assert len({str(one["curve"]) for one in runs}) == 3

    again = repeat_best_run(folder, 7)
    assert (again["score"], again["curve"]) == (study.best_value, runs[study.best_trial.number]["curve"])
    strategy = DAEDQN.load(next(Path("again_7").rglob("Dispatcher-v0.zip"))).exploration
    assert (strategy.td_error_threshold, strategy.max_repeat) == (study.best_params["td_error_threshold"], 3)


def test_a_study_belongs_to_the_agents_content_and_to_the_growth_options(untrained):
    def study_name(path="v1/model.zip", **growth):
        options = dict(trained_agent=path, env_kwargs={"release": 2}, hyperparams=growth)
        return tune(None, "Dispatcher-v0", n_trials=1, seeds=[0], n_jobs=1, **options).study_name

    save_dispatcher(release=1)
    first = study_name()
    assert study_name(net_arch=[32]) != first
    Path("v1").rename("moved")
    assert study_name("moved/model.zip") == first
    Path("moved/replay_buffer.pkl").unlink()
    assert study_name("moved/model.zip") != first
    save_dispatcher(release=1, seed=1)
    assert study_name() != first


def test_a_worker_gets_an_env_that_only_the_users_script_has_registered(monkeypatch):
    class Own(Noise):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, float(action == 4), *rest

    monkeypatch.setitem(gym.registry, "Own-v0", gym.envs.registration.EnvSpec("Own-v0", Own, kwargs={"n_actions": 5}))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=":")
    IncrementalDQN("MlpPolicy", Noise(n_actions=4), buffer_size=100).save("v1.zip")
    changes = {"n_timesteps": 20, "copy_actions": {4: 1}}
    study = small_study("Own-v0", trained_agent="v1.zip", hyperparams=changes, n_trials=1, study_name="s")
    assert states(study) == [COMPLETE]
    best = yaml.safe_load(Path("logs/tune/incremental_dqn/s/best.yml").read_text())
    assert best["Own-v0"]["copy_actions"] == {4: 1}


@pytest.mark.parametrize(
    ("direction", "value", "pruned"), [("maximize", 1.5, True), ("maximize", 2.5, False), ("minimize", 2.5, True)]
)
def test_pruning_compares_the_same_seeds(direction, value, pruned):
    study = optuna.create_study(direction=direction, pruner=SameSeedsPruner(3))
    study.add_trials([create_trial(value=100, intermediate_values={1: 50, 2: second, 3: 100}) for second in (1, 2, 9)])
    trial = study.ask()
    trial.report(50, 1)
    trial.report(value, 2)
    assert trial.should_prune() == pruned


def test_unfinished_runs_cost_more_steps_the_fewer_stages_they_pass():
    costs = [
        steps_to_pass({"passed_at": passed, "n_stages": 3, "steps": 100}) for passed in ([5, 9, 40], [5, 9], [5], [])
    ]
    assert costs == [40, 150, 300, 600]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:s3cret@127.0.0.1:1/db",
        "postgresql://me:a@s3cret@127.0.0.1:1/db",
        "postgresql://127.0.0.1:1/db?password=s3cret",
    ],
)
def test_passwords_are_hidden(url):
    hidden = hide_passwords(f"--storage={url} --seed 1")
    assert "s3cret" not in hidden
    assert "127.0.0.1:1/db" in hidden
