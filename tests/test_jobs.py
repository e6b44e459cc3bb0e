"""The results file, and what jobs ask of a machine. Workers that die are in test_many_machines."""

import json
import os

import pytest

from sb3_incremental.jobs import Runner, local, read_records, run_jobs
from sb3_incremental.jobs.cluster import request_for
from sb3_incremental.jobs.results import ResultsFile

FIRST = '{"job": {"n": 1}, "result": {"square": 1}}'


def test_two_writers_see_each_others_results(tmp_path):
    one, other = ResultsFile(tmp_path / "runs.jsonl"), ResultsFile(tmp_path / "runs.jsonl")
    one.add({"n": 2, "config": {"a": (1, 2), "b": 1e3}}, {"square": 4})
    other.add({"n": 3}, {"square": 9})
    assert other.find({"config": {"b": 1000, "a": [1, 2]}, "n": 2}) == {"square": 4}
    assert one.find({"n": 3}) == {"square": 9}
    assert one.find({"n": 3.5}) is None


@pytest.mark.parametrize(
    "content", [FIRST, f"\ufeff{FIRST}\r\n\r\n", f"{FIRST}\n{FIRST}\n", f'{FIRST}\n{{"job": {{"n": 5}}, "resu']
)
def test_a_file_that_was_edited_or_cut_short_keeps_its_whole_records(content, tmp_path):
    path = tmp_path / "runs.jsonl"
    path.write_bytes(content.encode())
    ResultsFile(path).add({"n": 2}, {"square": 4})
    assert [record["result"]["square"] for record in read_records(path)] == [1, 4]


def test_a_broken_line_in_the_middle_is_named(tmp_path):
    path = tmp_path / "runs.jsonl"
    path.write_text(f"<<<<<<< HEAD\n{FIRST}\n")
    with pytest.raises(ValueError, match="<<<<<<< HEAD"):
        read_records(path)


def test_each_line_is_parsed_once(tmp_path, monkeypatch):
    parsed = []
    loads = json.loads
    monkeypatch.setattr(json, "loads", lambda text, **options: parsed.append(text) or loads(text, **options))
    results = ResultsFile(tmp_path / "runs.jsonl")
    for number in range(20):
        results.add({"n": number}, {"square": number**2})
        assert results.find({"n": number}) == {"square": number**2}
    assert sum(isinstance(text, bytes) for text in parsed) == 20


def test_finished_jobs_need_no_worker(tmp_path):
    (tmp_path / "runs.jsonl").write_text(FIRST)
    assert run_jobs(None, [{"n": 1}], tmp_path / "runs.jsonl") == [{"n": 1, "square": 1}]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="This system has no CPU affinity")
def test_workers_stay_within_the_affinity(tmp_path):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert Runner(None, tmp_path / "runs.jsonl").workers == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(("gigabytes", "wanted"), [(0.1, 1), (1.6, 3), (100, 8)])
def test_workers_stay_within_the_memory(gigabytes, wanted, monkeypatch):
    monkeypatch.setattr(local.loky, "cpu_count", lambda only_physical_cores: 8)
    monkeypatch.setattr(local, "available_memory", lambda: int(gigabytes * 1e9))
    assert local.default_workers() == wanted


@pytest.mark.parametrize(
    ("device", "gpus", "wanted"), [("cpu", 2, (0, 8)), ("auto", 0, (0, 8)), ("auto", 2, (1, 2)), ("cuda", 16, (1, 8))]
)
def test_what_a_job_asks_of_a_ray_cluster(device, gpus, wanted):
    assert request_for(device, {"CPU": 8.0, "GPU": gpus}) == wanted


@pytest.mark.parametrize(("device", "message"), [("cuda", "has no GPU"), ("cuda:1", "Ray picks")])
def test_a_request_that_a_cluster_cannot_meet_is_refused(device, message):
    with pytest.raises(ValueError, match=message):
        request_for(device, {"CPU": 8.0})
