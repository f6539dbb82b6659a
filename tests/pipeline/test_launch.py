"""`spgd launch`, on this machine and on a real Slurm."""

import os
import re
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from project import PACED, eventually, retrained, working_in

from spgd.running import local

STAGES = {f"train@{bed}-{name}" for bed in ("moons", "convex") for name in ("sgd", "paced")}
needs_slurm = pytest.mark.skipif(
    "SLURM_CONF" not in os.environ, reason="no Slurm for tests; .ci/slurm starts one"
)


def trained(log):
    return set(re.findall(r"^\[\d+/\d+\] (\S+) done", log, re.MULTILINE))


def is_training(project):
    return list(project.root.glob("data/checkpoints/moons-paced.*/progress"))


def test_failures_are_named_and_the_next_launch_runs_only_those(cold, undisturbed):
    assert set(re.findall(r"  (train@\S+)", cold.run("spgd", "launch", "--dry-run"))) == STAGES
    assert not (cold.root / "data/runs").exists()

    cold.pace("fail")
    log = cold.run("spgd", "launch", fails=True)
    assert trained(log) == STAGES - {"train@moons-paced"}
    (path,) = re.findall(
        r"^train@moons-paced: RuntimeError: told to fail \(log: (.+)\)$", log, re.M
    )
    assert "paced.py" in cold.text(path)
    assert "train@moons-sgd" not in cold.run("dvc", "status")

    cold.pace(None)
    assert trained(cold.run("spgd", "launch", "--jobs=1")) == {"train@moons-paced"}
    cold.assert_matches(undisturbed)
    assert cold.is_clean()
    assert "Would train:\n  nothing" in cold.run("spgd", "launch", "--dry-run")


def test_ctrl_c_stops_the_jobs_and_the_live_run_ends_up_with_the_result(cold, undisturbed):
    cold.pace(0.3)
    launch = cold.start("spgd", "launch", SPGD_CHECKPOINT_SECONDS="1")
    assert eventually(lambda: (cold.root / "mlruns/mlflow.db").exists() and cold.live_runs())
    assert "another `spgd launch` is running" in cold.run("spgd", "launch", fails=True)
    os.killpg(launch.pid, signal.SIGINT)
    assert "Stopped." in launch.communicate(timeout=60)[0]
    assert not working_in(cold.root)
    live = {run.info.run_id for run in cold.live_runs()}

    cold.pace(None)
    assert "moons goes on from step" in cold.run("dvc", "repro")
    cold.assert_matches(undisturbed)
    assert live <= {run.info.run_id for run in cold.runs() if "test_accuracy" in run.data.metrics}


def test_a_result_is_not_recorded_against_code_that_changed_while_it_ran(cold):
    cold.pace(0.1)
    launch = cold.start("spgd", "launch")
    assert eventually(lambda: is_training(cold))
    (cold.root / "paced.py").write_text(PACED.replace("lr=0.05", "lr=0.5"))
    cold.pace(None)
    log = launch.communicate(timeout=120)[0]
    assert (launch.returncode, "changed while it ran" in log) == (1, True)
    assert not list(cold.root.glob("data/runs/*-paced.npz"))
    assert {"train@moons-paced", "train@convex-paced"} == retrained(
        cold.run("dvc", "repro", "train")
    )


def test_each_large_stage_has_a_gpu_to_itself(tmp_path, monkeypatch):
    hold = (
        "import os, time; gpu = os.environ['CUDA_VISIBLE_DEVICES']; "
        "os.mkdir(gpu); time.sleep(0.3); os.rmdir(gpu); print(gpu)"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(local, "visible_gpus", lambda: ["3", "5"])
    stages = [
        SimpleNamespace(
            name=n,
            is_large=True,
            command=[sys.executable, "-c", hold],
            work=SimpleNamespace(stage=n, job={"device": "cuda"}),
        )
        for n in "abcde"
    ]
    jobs = local.Local(stages, tmp_path, parallel=None)
    assert eventually(lambda: not jobs.unfinished())
    assert {jobs.log(stage).read_text() for stage in stages} == {"3\n", "5\n"}


def queue():
    return subprocess.check_output(["squeue", "--noheader", "--array", "--format=%i %T"], text=True)


@needs_slurm
def test_slurm_gives_the_same_metrics_although_a_job_is_requeued(cold, undisturbed):
    assert "Slurm refused" in cold.run("spgd", "launch", "--slurm", "--partition=none", fails=True)
    cold.pace(0.3)
    command = [
        "spgd",
        "launch",
        "--slurm",
        "--partition=tests",
        "--time=0:30:00",
        "--cpus=1",
        "--jobs=2",
    ]
    cancelled = cold.start(*command)
    assert eventually(lambda: is_training(cold))
    os.killpg(cancelled.pid, signal.SIGINT)
    cancelled.communicate(timeout=60)
    assert eventually(lambda: not queue())

    is_training(cold)[0].unlink()
    launch = cold.start(*command)
    assert eventually(lambda: is_training(cold) and queue().count("\n") == 1)
    subprocess.run(["scancel", "--signal=USR2", job := queue().split()[0]], check=True)
    assert eventually(lambda: "PENDING" in queue())
    cold.pace(None)
    log = launch.communicate(timeout=240)[0]
    assert launch.returncode == 0, log
    (output,) = cold.root.glob(f"data/launches/*/{job}_0_log.out")
    assert re.search(r"has stopped.*Requeued.*moons goes on from step", output.read_text(), re.S)
    cold.assert_matches(undisturbed)
    assert cold.is_clean()
