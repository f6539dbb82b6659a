"""Running stages as a Slurm job array, through submitit."""

import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError

from spgd.errors import UserError
from spgd.running.pipeline import Stage
from spgd.unfinished import STOPPED

# The time that a stage gets to save, of the 90 seconds' notice that submitit asks for.
SAVING = 60
MOST_TIME_LIMITS = 20


@dataclass(frozen=True)
class Resources:
    partition: str | None
    minutes: int
    gpus: int
    cpus: int
    memory: str | None
    account: str | None


class Training:
    """What a job runs. On Slurm's notice, submitit calls `checkpoint` and then requeues the job."""

    def __call__(self, command: list[str], folder: str) -> None:
        self.process = subprocess.Popen(command, cwd=folder)
        while (status := self.process.poll()) is None:
            time.sleep(0.2)
        if status:
            # Not an exception, whose record would outlast a requeue.
            sys.exit(STOPPED if status < 0 else status)

    def checkpoint(self, *arguments: object) -> submitit.helpers.DelayedSubmission:
        self.process.send_signal(signal.SIGUSR2)
        deadline = time.monotonic() + SAVING
        while self.process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.2)
        return submitit.helpers.DelayedSubmission(Training(), *arguments)


def check_slurm() -> None:
    if not all(map(shutil.which, ("sbatch", "squeue", "scancel"))):
        raise UserError("--slurm: Slurm's commands are not on this machine's PATH")


class Slurm:
    def __init__(
        self, stages: list[Stage], logs: Path, parallel: int | None, wanted: Resources
    ) -> None:
        executor = submitit.SlurmExecutor(logs, max_num_timeout=MOST_TIME_LIMITS)
        executor.update_parameters(
            job_name="spgd",
            partition=wanted.partition,
            account=wanted.account,
            time=wanted.minutes,
            cpus_per_task=wanted.cpus,
            mem=wanted.memory,
            gres=f"gpu:{wanted.gpus}" if wanted.gpus else None,
            array_parallelism=parallel or len(stages),
            stderr_to_stdout=True,
            srun_args=[f"--cpus-per-task={wanted.cpus}"],
        )
        commands = [stage.command for stage in stages]
        try:
            jobs = executor.map_array(Training(), commands, [str(Path.cwd())] * len(stages))
        except FailedJobError as error:
            raise UserError(
                f"Slurm refused the jobs: {' '.join(str(error).split())[-300:]}"
            ) from None
        self.jobs = {stage.name: job for stage, job in zip(stages, jobs, strict=True)}
        self.array = jobs[0].job_id.partition("_")[0]
        self.queued, self.started = set(self.jobs), time.monotonic()
        self.asked = 0.0
        print(f"Submitted as Slurm job {self.array}.")

    def unfinished(self) -> set[str]:
        """From the queue, since submitit would ask the accounting service, which may not exist."""
        now = time.monotonic()
        if now - self.asked >= min(30, (now - self.started) / 20):
            self.asked = now
            command = ["squeue", "--noheader", "--array", "--format=%i", f"--jobs={self.array}"]
            answer = subprocess.run(command, capture_output=True, text=True)
            # Any other failure is the controller's, and says nothing about the jobs.
            if not answer.returncode or "Invalid job id" in answer.stderr:
                listed = set(answer.stdout.split())
                self.queued = {name for name, job in self.jobs.items() if job.job_id in listed}
        return self.queued

    def log(self, stage: Stage) -> Path:
        return self.jobs[stage.name].paths.stdout

    def cancel(self) -> None:
        subprocess.run(["scancel", self.array], check=False)
