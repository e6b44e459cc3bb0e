"""Workers die, on this machine, on a Ray cluster and around a PostgreSQL server, and nothing is lost."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import jobs
import optuna
import psutil
import pytest
import sqlalchemy
from commands import in_background, run, wait_for, write_config
from optuna.trial import TrialState

from sb3_incremental import DAEDQN
from sb3_incremental.jobs import read_records, run_jobs
from sb3_incremental.jobs.local import LocalWorkers
from sb3_incremental.zoo import tune
from sb3_incremental.zoo.storage import open_storage

pytestmark = pytest.mark.usefixtures("scratch")
PASSWORD = "s3cret"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def squares_despite_a_kill(folder, kill, **options):
    todo, hung = [{"number": number, "folder": str(folder)} for number in range(5)], folder / "hung"
    with ThreadPoolExecutor() as threads:
        results = threads.submit(run_jobs, jobs.square, todo, folder / "runs.jsonl", **options)
        kill(int(wait_for(lambda: (results.done() and results.result()) or (hung.exists() and hung.read_text()))))
        assert [result["square"] for result in results.result()] == [0, 1, 4, 9, 16]
    return todo


def test_local_workers_are_replaced_and_finished_runs_are_not_repeated(scratch):
    todo = squares_despite_a_kill(scratch, lambda pid: os.kill(pid, signal.SIGKILL), workers=2)
    with pytest.raises(ValueError, match="negative"):
        run_jobs(
            jobs.square,
            [*todo, *({"number": number, "folder": str(scratch)} for number in (-1, 5))],
            scratch / "runs.jsonl",
            1,
        )
    assert sorted(int(line.split()[0]) for line in (scratch / "started").read_text().splitlines()) == [
        -1,
        0,
        1,
        2,
        2,
        3,
        4,
        5,
    ]
    assert len(read_records(scratch / "runs.jsonl")) == 6


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_worker_ends_with_its_command(number, scratch):
    command = in_background(run_jobs, jobs.square, [{"number": 2, "folder": str(scratch)}], scratch / "runs.jsonl", 1)
    hung = scratch / "hung"
    worker = psutil.Process(int(wait_for(lambda: hung.exists() and hung.read_text())))
    os.kill(command.pid, number)
    with suppress(psutil.NoSuchProcess):
        wait_for(lambda: worker.status() == psutil.STATUS_ZOMBIE)


@pytest.fixture
def ray_address(monkeypatch, tmp_path):
    """Two nodes with one core each, which talk to nothing but loopback."""
    # Without this file, Ray asks the cloud providers' metadata services where it runs, even with reporting off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # It also reports that reporting is off.
    monkeypatch.setenv("RAY_USAGE_STATS_REPORT_URL", f"http://127.0.0.1:{free_port()}")
    # Otherwise Ray swaps loopback for the machine's outward address.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    node = dict(num_cpus=1, num_gpus=0, node_ip_address="127.0.0.1", object_store_memory=100_000_000)
    cluster = pytest.importorskip("ray.cluster_utils").Cluster(True, head_node_args=node | {"include_dashboard": False})
    try:
        cluster.add_node(**node)
        assert cluster.address.startswith("127.0.0.1:")
        yield cluster.address
    finally:
        cluster.shutdown()


def test_a_ray_cluster_loses_no_run_and_needs_no_shared_disk(ray_address, scratch):
    squares_despite_a_kill(scratch, lambda pid: os.kill(pid, signal.SIGKILL), ray_address=ray_address)
    started = [line.split() for line in (scratch / "started").read_text().splitlines()]
    assert len(started) == 6
    assert len({parent for _, _, parent in started}) == 2

    model = DAEDQN("MlpPolicy", "CartPole-v1", buffer_size=100).learn(50)
    model.save("agent/v1.zip")
    model.save_replay_buffer("agent/replay_buffer.pkl")

    def space(trial, config):
        shutil.rmtree("agent", ignore_errors=True)
        return {"gamma": trial.suggest_float("gamma", 0.5, 0.9)}

    options = dict(trained_agent="agent/v1.zip", space=space, n_trials=2, seeds=[0], study_name="s", device="auto")
    study = tune(None, "CartPole-v1", ray_address=ray_address, **options)
    assert [trial.user_attrs["runs"][0]["first_step"] for trial in study.trials] == [model.num_timesteps] * 2
    assert [trial.state for trial in study.trials] == [TrialState.COMPLETE] * 2
    assert len(read_records(Path("logs/tune/dae_dqn/s/runs.jsonl"))) == 2


@pytest.fixture
def postgres_url():
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb is None:
        pytest.skip("PostgreSQL is not installed, so sharing a study through it is not tested")
    # The server refuses to run as root.
    user, port = "nobody" if os.geteuid() == 0 else None, free_port()
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)

        def call(program, *arguments):
            subprocess.run(
                [Path(initdb).with_name(program), "-D", "data", *arguments],
                user=user,
                cwd=folder,
                check=True,
                stdout=subprocess.DEVNULL,
            )

        call("initdb", "-U", "tuner", "--pwfile=password", "--auth=scram-sha-256", "--no-sync")
        call("pg_ctl", "start", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}")
        yield f"postgresql://tuner:{PASSWORD}@127.0.0.1:{port}/postgres"
        call("pg_ctl", "stop", "-m", "immediate")


def test_a_dead_workers_trial_is_retried_through_postgresql(postgres_url, capfd):
    config = write_config("CartPole-v1", ["n_timesteps: 100"])
    options = dict(
        conf_file=config, n_trials=3, seeds=[0], storage=postgres_url, study_name="s", n_jobs=1, heartbeat_seconds=2
    )
    doomed = in_background(tune, "dae_dqn", "CartPole-v1", space=jobs.space, log_folder="elsewhere", **options)
    wait_for(Path("hung").exists)
    with ThreadPoolExecutor() as threads:
        survivor = threads.submit(tune, "dae_dqn", "CartPole-v1", space=jobs.space, **options)
        wait_for(Path("logs/tune/dae_dqn/s/runs.jsonl").exists)
        doomed.kill()
        survivor.result()

    dead, *others = optuna.load_study(study_name="s", storage=open_storage(postgres_url)).trials
    assert [trial.state for trial in (dead, *others)] == [TrialState.FAIL] + [TrialState.COMPLETE] * 3
    assert dead.params in [trial.params for trial in others]

    trial = "--storage", postgres_url, "--study-name", "s", "--trial-id", 1
    run("train", "--env", "CartPole-v1", *trial, "--eval-freq", -1)
    assert "tuner:***@" in next(Path("logs").rglob("command.txt")).read_text()
    with pytest.raises(SystemExit, match="authentication failed") as error:
        run("tune", "--storage", postgres_url.replace(PASSWORD, f"not-{PASSWORD}"))
    assert PASSWORD not in error.value.code + "".join(capfd.readouterr())
    assert not [path for path in Path().rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()]


def test_workers_start_together_on_an_empty_database_and_outlast_its_connections(postgres_url, monkeypatch):
    with ThreadPoolExecutor(4) as threads:
        storage, *_ = threads.map(open_storage, [postgres_url] * 4)

    def cut_off_and_score(workers, job):
        others = "select pg_terminate_backend(pid) from pg_stat_activity where pid != pg_backend_pid() and datid > 0"
        with storage.engine.connect() as connection:
            assert connection.execute(sqlalchemy.text(others)).all()
        return {"score": 1.0, "seed": job["seed"]}

    monkeypatch.setattr(LocalWorkers, "run", cut_off_and_score)
    study = tune("dae_dqn", "CartPole-v1", n_trials=2, seeds=[0, 1], storage=postgres_url, n_jobs=1)
    assert [trial.state for trial in study.trials] == [TrialState.COMPLETE] * 2
