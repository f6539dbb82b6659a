"""The executor for Slurm: a job array, through submitit."""

import os
import re
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp
from typing import Any
from unittest.mock import patch

import submitit
from submitit.core.utils import FailedJobError

from spgd import paths
from spgd.errors import Stopped, UserError
from spgd.running.executors import asks_for_gpus
from spgd.running.local import cost
from spgd.running.node import Batch
from spgd.running.placement import say_too_small, suits_a_gpu
from spgd.running.progress import Report
from spgd.running.stopping import stop_requests
from spgd.training.stacks import Stack

# The time that a job gets to save, of the 90 seconds' notice that submitit asks for.
SAVING = 60
MOST_TIME_LIMITS = 20


@dataclass(frozen=True, kw_only=True)
class Slurm:
    most: int | None = None
    """How many jobs may run at once."""
    partition: str | None = None
    account: str | None = None
    minutes: int = 240
    gpus: int = 0
    cpus: int = 4
    memory: str | None = None
    sbatch: dict[str, str | bool] = field(default_factory=dict)
    """Any other options of `sbatch`, with _ for - in their names."""

    def train(self, stacks: list[Stack], report: Report) -> Iterator[Stack]:
        """Yield each stack whose results are in the store, once all jobs have ended."""
        for cell in (stack.first for stack in stacks if self.gpus):
            if cell.task.device == "auto" and not suits_a_gpu(cell):
                say_too_small(cell)
        paths.LAUNCHES.mkdir(parents=True, exist_ok=True)
        logs = Path(
            mkdtemp(prefix=time.strftime("%Y-%m-%d-%H%M%S-"), dir=paths.LAUNCHES.absolute())
        )
        batches = {Batch(logs / f"{name}.batch"): own for name, own in _bundled(stacks).items()}
        for batch, own in batches.items():
            batch.write(own)
        costs = {batch: sum(map(cost, own)) for batch, own in batches.items()}
        with stop_requests() as stop:
            jobs = self._submit(list(batches), logs)
            array = _Array(jobs[0].job_id.partition("_")[0])
            print(f"Submitted as Slurm job {array.id}; the logs are in {logs}.", flush=True)
            try:
                while array.is_queued():
                    if stop.requested:
                        raise Stopped
                    report(
                        sum(b.progress() * each for b, each in costs.items()) / sum(costs.values())
                    )
                    time.sleep(0.5)
            except BaseException:
                subprocess.run(["scancel", array.id], check=False)
                raise
        list(logs.iterdir())  # Refreshes a network file system's view of the folder.
        failures = []
        for (batch, own), job in zip(batches.items(), jobs, strict=True):
            finished = batch.finished()
            yield from (stack for stack in own if stack.first.key in finished)
            if len(finished) < len(own):
                failures.append(f"{_last_words(job.paths.stdout)} (log: {job.paths.stdout})")
        if failures:
            raise UserError("\n".join(failures))

    def _submit(self, batches: list[Batch], logs: Path) -> list[Any]:
        executor = submitit.SlurmExecutor(logs, max_num_timeout=MOST_TIME_LIMITS)
        executor.update_parameters(
            job_name="spgd",
            partition=self.partition,
            account=self.account,
            time=self.minutes,
            cpus_per_task=self.cpus,
            mem=self.memory,
            gres=f"gpu:{self.gpus}" if self.gpus and not asks_for_gpus(self.sbatch) else None,
            array_parallelism=self.most or len(batches),
            stderr_to_stdout=True,
            wckey=None,  # submitit's own is unknown to clusters that check them.
            # Without asking, some sites never requeue.
            additional_parameters={"requeue": True} | self.sbatch,
            srun_args=[f"--cpus-per-task={self.cpus}"],
        )
        commands = [[sys.executable, "-m", "spgd.running.node", str(b.path)] for b in batches]
        try:
            with patch.dict(os.environ, _outside_any_job(), clear=True):
                return executor.map_array(_Requeued(), commands, [Path.cwd()] * len(batches))
        except FailedJobError as error:
            cause = " ".join(str(error).split())[-300:]
            raise UserError(f"Slurm refused the jobs: {cause}") from None


class _Requeued:
    """What a job runs. On Slurm's notice, submitit calls `checkpoint` and then requeues the job."""

    def __call__(self, command: list[str], folder: Path) -> None:
        self.process = subprocess.Popen(command, cwd=folder, env=os.environ | {"DVC_STAGE": ""})
        signal.signal(signal.SIGTERM, _requeue_unless_cancelled)
        while (status := self.process.poll()) is None:
            time.sleep(0.2)
        if status:
            # Not an exception, whose record would outlast a requeue.
            sys.exit(abs(status))

    def checkpoint(self, *arguments: object) -> submitit.helpers.DelayedSubmission:
        self.process.send_signal(signal.SIGUSR2)
        deadline = time.monotonic() + SAVING
        while self.process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.2)
        return submitit.helpers.DelayedSubmission(_Requeued(), *arguments)


def _requeue_unless_cancelled(*_: object) -> None:
    """At most sites, pre-emption sends only SIGTERM, which submitit ignores. So does `scancel`."""
    command = ["scontrol", "show", "job", submitit.JobEnvironment().job_id]
    job = subprocess.run(command, capture_output=True, text=True).stdout
    if re.search(r"\bJobState=(RUNNING|PREEMPTED)|\bPreemptTime=\d", job):
        signal.raise_signal(signal.SIGUSR2)


def _outside_any_job() -> dict[str, str]:
    """The environment, without what describes an allocation that we are launched from."""
    if "SLURM_JOB_ID" not in os.environ:
        return dict(os.environ)
    inherited = r"(SLURM_(?!CONF|CLUSTERS|JWT)|SLURMD_|SRUN_|SUBMITIT_|CUDA_VISIBLE_DEVICES)"
    return {name: value for name, value in os.environ.items() if not re.match(inherited, name)}


class _Array:
    def __init__(self, job_id: str) -> None:
        self.id, self.started = job_id, time.monotonic()
        self.asked, self.queued = self.started, True

    def is_queued(self) -> bool:
        """From the queue, since submitit would ask the accounting service, which may not exist."""
        now = time.monotonic()
        if now - self.asked >= min(30, (now - self.started) / 20):
            self.asked = now
            command = ["squeue", "--noheader", "--format=%i", f"--jobs={self.id}"]
            answer = subprocess.run(command, capture_output=True, text=True)
            # Any other failure is the controller's, and says nothing about the jobs.
            if not answer.returncode or "Invalid job id" in answer.stderr:
                self.queued = bool(answer.stdout.strip())
        return self.queued


def _bundled(stacks: list[Stack]) -> dict[str, list[Stack]]:
    """A job for each large cell, and one for all the small ones of a testbed and optimizer."""
    bundles = defaultdict(list)
    for number, stack in enumerate(stacks):
        task, optimizer = stack.first.task, stack.first.optimizer
        bundles[f"{task.testbed}-{optimizer.name}" + f"-{number}" * task.large].append(stack)
    return bundles


def _last_words(log: Path) -> str:
    lines = log.read_text(encoding="utf-8", errors="replace").splitlines() if log.exists() else []
    own = [line for line in lines if line.strip() and not line.startswith(("submitit", "srun"))]
    return own[-1].removeprefix("error: ")[:200] if own else "a job ended without a word"
