"""`spgd launch`, on this machine and on a real Slurm."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from project import eventually, trained, working_in

needs_slurm = pytest.mark.skipif(
    "SLURM_CONF" not in os.environ, reason="no Slurm for tests; .ci/slurm starts one"
)


def is_training(project):
    return list(project.root.glob("data/checkpoints/*.live"))


@pytest.mark.slow
def test_failures_are_named_and_the_next_launch_runs_only_those(cold, undisturbed):
    log = cold.run("spgd", "launch", "--dry-run")
    assert "Would train:\n  moons: 6 cells (nudged sgd 2, paced 2, sgd 2)\n  saddle: 6 cells" in log
    assert not list(cold.root.glob("data/store/*"))

    cold.pace("fail")
    log = cold.run("spgd", "launch", fails=True)
    assert re.search(
        r"^error: paced failed on moons: RuntimeError: told to fail \(paced.py, line", log, re.M
    )

    cold.pace(None)
    assert trained(cold.run("spgd", "launch", "--jobs=1")) == {("moons", "paced"): 2}
    cold.assert_matches(undisturbed)
    assert cold.is_clean()
    assert "Would train:\n  nothing" in cold.run("spgd", "launch", "--dry-run")


@pytest.mark.slow
def test_ctrl_c_stops_the_jobs_and_the_live_run_ends_up_with_the_result(cold, undisturbed):
    cold.pace(0.3)
    launch = cold.start("spgd", "launch", SPGD_CHECKPOINT_SECONDS="1")
    assert eventually(lambda: (cold.root / "mlruns/mlflow.db").exists() and cold.live_runs())
    assert "is busy" in cold.run("spgd", "launch", fails=True)
    os.killpg(launch.pid, signal.SIGINT)
    assert "Stopped." in launch.communicate(timeout=60)[0]
    assert eventually(lambda: not working_in(cold.root))
    assert not cold.live_runs()
    live = {run.info.run_id for run in cold.runs() if run.info.status == "KILLED"}
    assert live

    cold.pace(None)
    assert "moons goes on from step" in cold.run("dvc", "repro")
    cold.assert_matches(undisturbed)
    assert live <= {run.info.run_id for run in cold.runs() if "test_accuracy" in run.data.metrics}


@pytest.mark.slow
def test_killing_only_the_launch_stops_the_training_too(cold):
    cold.pace(0.3)
    launch = cold.start("spgd", "launch", SPGD_CHECKPOINT_SECONDS="0.5")
    assert eventually(lambda: is_training(cold))
    launch.terminate()
    assert "Stopped." in launch.communicate(timeout=60)[0]
    assert eventually(lambda: not working_in(cold.root))


def queue():
    return subprocess.check_output(["squeue", "--noheader", "--array", "--format=%i %T"], text=True)


@needs_slurm
@pytest.mark.parametrize("notice", ["TERM", pytest.param("USR2", marks=pytest.mark.slow)])
def test_slurm_gives_the_same_metrics_although_a_job_is_requeued(cold, undisturbed, notice):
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
        "--sbatch=comment=my study",
    ]
    # As from inside an allocation, whose variables would break the jobs.
    cold.env |= {
        "SLURM_JOB_ID": "1",
        "SLURM_MEM_PER_CPU": "999999",
        "SLURM_CPU_BIND": "mask_cpu:0x40",
    }
    cancelled = cold.start(*command, SPGD_CHECKPOINT_SECONDS="1")
    assert eventually(lambda: is_training(cold))
    os.killpg(cancelled.pid, signal.SIGINT)
    cancelled.communicate(timeout=60)
    assert eventually(lambda: not queue())

    is_training(cold)[0].unlink()
    launch = cold.start(*command, SPGD_CHECKPOINT_SECONDS="1")
    assert eventually(lambda: is_training(cold) and queue().count("\n") == 1)
    job = queue().split()[0]
    details = subprocess.check_output(["scontrol", "show", "job", job], text=True)
    assert "Comment=my study" in details
    assert "wckey" not in "".join(map(Path.read_text, cold.root.glob("data/launches/*/*.sh")))
    subprocess.run(["scancel", f"--signal={notice}", job], check=True)
    assert eventually(lambda: "PENDING" in queue())
    cold.pace(None)
    log = launch.communicate(timeout=240)[0]
    assert launch.returncode == 0, log
    (output,) = cold.root.glob(f"data/launches/*/{job}_0_log.out")
    assert re.search(r"Stopped.*Requeued.*moons goes on from step", output.read_text(), re.S)
    cold.assert_matches(undisturbed)
    assert cold.is_clean()
