"""Running independent jobs side by side, in a worker process for each core or GPU."""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any

from spgd.errors import Stopped, UserError, explain, one_line
from spgd.running.process import tune_process
from spgd.running.progress import Report
from spgd.running.stopping import Stop, stop_requests


@dataclass(frozen=True)
class Slot:
    """What a job gets from the worker that runs it."""

    device: str
    stop: Stop
    report: Report


@dataclass(frozen=True)
class Job:
    name: str
    """Once a job fails, the others of that name are not started."""
    work: Callable[[Slot], Any]
    device: str = "cpu"
    """`cpu`, `cuda` for any GPU, or `cuda:N`."""
    cost: float = 1
    code: str = ""
    """Jobs with different custom code never share a process, so each knows what it imported."""
    memory: int = 0
    """An estimate in bytes, or 0."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def run_jobs(
    jobs: Sequence[Job],
    devices: Sequence[str],
    report: Report = lambda done: None,
    most: int | None = None,
) -> Iterator[tuple[int, Any]]:
    """Yield each job's index and result as it finishes. Failures are raised after all the others.

    There is a worker for each of `devices`, and at `most` that many run at once.
    """
    queue, failures = _Queue(jobs), dict[str, str]()
    total, finished = sum(job.cost for job in jobs), 0.0
    with stop_requests() as stop, ExitStack() as cleanup:
        workers = [cleanup.enter_context(closing(_Worker(jobs, each, stop))) for each in devices]
        busy: dict[Any, _Worker] = {}
        while True:
            for worker in workers:
                ready = worker.index is None and len(busy) != most and not stop.requested
                if ready and (index := queue.take(worker, failures)) is not None:
                    busy[worker.start(index)] = worker
            if not busy:
                break
            for connection in wait(list(busy), timeout=0.2):
                index, result, failure = busy.pop(connection).finish()
                finished += jobs[index].cost
                if failure:
                    failures.setdefault(jobs[index].name, failure)
                else:
                    yield index, result
            report((finished + sum(worker.work_done for worker in busy.values())) / total)
        if stop.requested:
            raise Stopped
    if failures:
        raise UserError("\n".join(dict.fromkeys(failures.values())))


class _Queue:
    """The costliest jobs go first, so that the workers finish together."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.jobs = jobs
        self.waiting: dict[tuple[str, str, str], deque[int]] = defaultdict(deque)
        for index, job in sorted(enumerate(jobs), key=lambda pair: -pair[1].cost):
            self.waiting[job.device, job.code, job.name].append(index)

    def take(self, worker: "_Worker", failed: dict[str, str]) -> int | None:
        """A job for its device; if possible, one whose code it has already loaded."""
        devices = (worker.slot.device, worker.slot.device.partition(":")[0])
        suitable = [
            (code == worker.code, self.jobs[indices[0]].cost, indices)
            for (device, code, name), indices in self.waiting.items()
            if indices and device in devices and name not in failed
        ]
        return max(suitable, key=lambda each: each[:2])[2].popleft() if suitable else None


class _Worker:
    """Runs jobs on one device, in a process that it starts anew for other custom code."""

    def __init__(self, jobs: Sequence[Job], device: str, stop: Stop) -> None:
        self.done: Any = multiprocessing.RawValue("d")
        """Shared with its process: the share of the current job that is done."""
        self.jobs, self.slot = jobs, Slot(device, stop, partial(setattr, self.done, "value"))
        self.code: str | None = None
        """None while it has no process."""
        self.index: int | None = None
        """None while it is idle."""

    @property
    def work_done(self) -> float:
        return 0 if self.index is None else self.jobs[self.index].cost * self.done.value

    def start(self, index: int) -> Connection:
        if self.code != self.jobs[index].code:
            self.close()
            context: Any = multiprocessing.get_context("fork" if _can_fork() else "spawn")
            self.connection, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=(self.jobs, self.slot, theirs))
            self.process.start()
            theirs.close()
        self.index, self.code = index, self.jobs[index].code
        self.slot.report(0)
        with suppress(OSError):  # It has died, as `finish` will find.
            self.connection.send(index)
        return self.connection

    def finish(self) -> tuple[int, Any, str | None]:
        """The job's index, and its result or why it failed."""
        index, self.index = self.index, None
        assert index is not None
        try:
            result, failure = self.connection.recv()
        except (EOFError, OSError):
            self.process.join()
            cause = f"its process ended with status {self.process.exitcode}"
            result, failure = None, f"{self.jobs[index].name}: {cause}, perhaps for lack of memory"
        if failure:
            self.close()
        return index, result, failure

    def close(self) -> None:
        if self.code is not None:
            if self.index is not None:
                self.process.kill()
            with suppress(OSError):
                self.connection.send(None)
            self.process.join()
            self.code = None


def _can_fork() -> bool:
    """A fork starts with the libraries loaded. It is unsafe on macOS, and once CUDA may be up."""
    torch = sys.modules.get("torch")
    return sys.platform == "linux" and not (torch and torch.cuda.device_count())


def _serve(jobs: Sequence[Job], slot: Slot, connection: Connection) -> None:
    tune_process()
    slot.stop.listen()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError):
        while (index := connection.recv()) is not None:
            connection.send(_attempt(jobs[index], slot))


def _attempt(job: Job, slot: Slot) -> tuple[Any, str | None]:
    try:
        return job.work(slot), None
    except Stopped:
        return None, "stopped"
    except Exception as error:
        if not (line := one_line(error)):
            traceback.print_exc()
        return None, line or f"{job.name}: {explain(error)}"


def _end_with_parent() -> None:
    """After a SIGKILL, nobody else would end this process."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
