"""Whatever goes wrong, the next `dvc repro` ends as an undisturbed one does."""

import os
import random
import resource
import signal
import socket
import subprocess
import time

import pytest
from dvc.schema import COMPILED_LOCKFILE_SCHEMA
from project import eventually, trained, working_in
from ruamel.yaml import YAML

from spgd.project import lock

MOMENTS = 20


def cut_short(lock):
    lock.write_text(lock.read_text().rpartition("path:")[0] + "pa")


def kill_at(project, stage, seconds, cut_lock=False):
    """Kill the whole pipeline that long after it has started that stage."""
    run = project.start("dvc", "repro", SPGD_CHECKPOINT_SECONDS="0.2")
    next(line for line in run.stdout if line.startswith(f"Running stage '{stage}'"))
    time.sleep(seconds)
    if cut_lock:  # As if DVC had been writing it.
        os.killpg(run.pid, signal.SIGSTOP)
        cut_short(project.root / "dvc.lock")
    os.killpg(run.pid, signal.SIGKILL)
    run.communicate()
    assert eventually(lambda: not working_in(project.root))


@pytest.mark.slow
def test_killing_it_in_training_analysis_and_tracking_loses_nothing(cold, undisturbed):
    cold.pace(0.1)
    for stage, seconds in (("train", 8), ("figures", 0.7), ("track", 1.5)):
        kill_at(cold, stage, seconds, cut_lock=stage == "figures")
    cold.pace(None)
    cold.run("dvc", "repro")
    cold.assert_matches(undisturbed)


@pytest.mark.slow
@pytest.mark.parametrize("number", range(MOMENTS))
def test_a_kill_at_a_random_moment_loses_nothing(cold, undisturbed, number):
    stages = list(undisturbed.stage_seconds)
    stage = stages[number * len(stages) // MOMENTS]
    kill_at(cold, stage, random.Random(number).uniform(0, undisturbed.stage_seconds[stage]))
    cold.run("dvc", "repro")
    cold.assert_matches(undisturbed)


@pytest.mark.slow
def test_a_full_disk_a_cut_lock_file_and_a_server_that_is_down_lose_nothing(cold, undisturbed):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))

    cold.run("dvc", "repro", "prepare")
    command = ["python", "-B", "-m", "stages.train"]
    full = subprocess.run(
        command, cwd=cold.root, env=cold.env, preexec_fn=limit_files, capture_output=True, text=True
    )
    assert full.stderr.startswith("error: no room for")
    assert not list(cold.root.glob("data/runs/*"))

    cold.pace(0.1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = {
            "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "NO_PROXY": "127.0.0.1",
        }
        run = cold.start(
            "dvc",
            "repro",
            **down,
            MLFLOW_HTTP_REQUEST_MAX_RETRIES="0",
            SPGD_CHECKPOINT_SECONDS="0.5",
        )
        log = run.communicate(timeout=240)[0]
    assert "No live curves for now" in log
    assert "error: MLflow failed; the results are kept" in log

    assert eventually(lambda: not working_in(cold.root))
    cut_short(cold.root / "dvc.lock")
    log = cold.run("spgd", "launch")
    assert "dvc.lock could not be read" in log
    assert trained(log) == {}
    cold.assert_matches(undisturbed)


@pytest.mark.slow
def test_two_queued_experiments_share_one_store(undisturbed, tmp_path):
    study = undisturbed.copy(tmp_path / "a study")
    study.commit()
    study.run("dvc", "exp", "run", "--queue", "-S", "moons.lr=0.2,0.3")
    study.run("dvc", "exp", "run", "--run-all", "--jobs=2")
    rates = [
        run.data.params["lr"]
        for run in study.runs("spgd/moons")
        if run.data.params["optimizer"] == "sgd"
    ]
    assert sorted(rates) == ["0.05", "0.05", "0.2", "0.2", "0.3", "0.3"]
    assert len(study.runs()) == len(undisturbed.runs()) + 4
    assert len(study.runs("spgd/reports")) == 3


def test_a_lock_file_cut_anywhere_is_set_aside_unless_dvc_can_read_it(undisturbed):
    whole = (undisturbed.root / "dvc.lock").read_bytes()
    ends = [0, *(at + 1 for at, byte in enumerate(whole[:2500]) if byte == 10), 2501, len(whole)]
    for end in ends:
        lock.LOCK.write_bytes(whole[:end])
        if not lock.set_aside_if_damaged():
            COMPILED_LOCKFILE_SCHEMA(YAML(typ="safe").load(whole[:end]))
    assert lock.LOCK.read_bytes() == whole
