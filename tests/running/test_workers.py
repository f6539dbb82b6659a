import os
import signal
import time
from functools import partial
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import pytest

from spgd.errors import Stopped, UserError
from spgd.running import progress, workers
from spgd.running.workers import Job, run_jobs


def hold(slot):
    """Fails if another job has this GPU."""
    if slot.device != "cpu":
        (mark := Path(slot.device.replace(":", ""))).mkdir()
        time.sleep(0.1)
        mark.rmdir()
    return slot.device, os.getpid()


def fail(error, slot):
    Path(f"started-{time.monotonic_ns()}").touch()
    if error is None:
        os.kill(os.getpid(), signal.SIGKILL)
    raise error


@pytest.mark.parametrize("forks", [True, False])
def test_each_gpu_runs_one_job_at_a_time_and_all_are_used(monkeypatch, forks):
    monkeypatch.setattr(workers, "_can_fork", lambda: forks)
    wanted = ["cuda"] * 5 + ["cuda:1", "cpu"]
    # A process that starts afresh cannot import this file.
    jobs = [Job("", hold if forks else attrgetter("device", "device"), each) for each in wanted]
    got = [device for _, (device, _) in sorted(run_jobs(jobs, ["cuda:0", "cuda:1", "cpu"]))]
    assert (set(got[:5]) | {"cuda:1"}, got[5:]) == ({"cuda:0", "cuda:1"}, ["cuda:1", "cpu"])


def test_no_more_jobs_run_at_once_than_allowed():
    jobs = [Job("", hold, "cuda")] * 3
    assert len(list(run_jobs(jobs, ["cuda:0", "cuda:0"], most=1))) == 3


def test_custom_code_shares_no_process_with_other_code():
    jobs = [Job(code, hold, code=code) for code in "abab"]
    pids = [pid for _, (_, pid) in sorted(run_jobs(jobs, ["cpu"]))]
    assert pids[0] == pids[2] != pids[1] == pids[3]


@pytest.mark.parametrize(
    ("error", "line"),
    [
        (UserError("no such score"), "^no such score$"),
        (
            ZeroDivisionError("oops"),
            r"^bad: ZeroDivisionError: oops \(test_workers.py, line \d+\)$",
        ),
        (None, "^bad: its process ended with status -9"),
    ],
)
def test_a_failure_is_named_once_and_the_other_jobs_finish(error, line):
    jobs, finished = [Job("bad", partial(fail, error), cost=2)] * 3 + [Job("good", hold)] * 2, []
    with pytest.raises(UserError, match=line):
        finished.extend(index for index, _ in run_jobs(jobs, ["cpu"]))
    assert (finished, len(list(Path().glob("started-*")))) == ([3, 4], 1)


def test_a_signal_reaches_the_running_job_and_starts_no_other():
    def wait_for_stop(slot):
        os.kill(os.getppid(), signal.SIGTERM)
        while not slot.stop.requested:
            time.sleep(0.01)

    finished, handler = [], signal.getsignal(signal.SIGTERM)
    with pytest.raises(Stopped):
        finished.extend(run_jobs([Job("", wait_for_stop)] * 2, ["cpu"]))
    assert (finished, signal.getsignal(signal.SIGTERM)) == ([(0, None)], handler)


def test_a_log_gets_progress_and_time_left(monkeypatch, capsys):
    clock = iter([0, 1, 30, 31])
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    with progress.progress_bar("Training") as report:
        for done in (0.01, 0.25, 0.26):
            report(done)
    assert capsys.readouterr().out == "Training: 25%, about 0:01:30 left\n"
