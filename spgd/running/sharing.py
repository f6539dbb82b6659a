"""Several cells on one GPU at once, since the kernels of one leave much of a large card idle.

Kernels overlap only if they come from one process, on different streams. So each cell has a thread
and a stream. The threads take turns, a step each, so that none disturbs what another has seeded.
"""

import gc
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import torch

from spgd.errors import Stopped, UserError, say_once
from spgd.running.workers import Slot
from spgd.training.clock import clock
from spgd.training.devices import is_out_of_memory

Work = Callable[[Slot], object]


@dataclass
class _Room:
    """What this process has learnt of its card."""

    cells: int | None = None


room = _Room()


def cells_per_gpu() -> int:
    text = os.environ.get("SPGD_CELLS_PER_GPU", "1")
    if text not in map(str, range(1, 9)):
        raise UserError("SPGD_CELLS_PER_GPU must be an integer from 1 to 8")
    return int(text)


def side_by_side(works: Sequence[Work], slot: Slot) -> None:
    """One that runs out of memory goes again with fewer beside it. Other failures come last."""
    waiting, done, failures = list(range(len(works))), [0.0] * len(works), list[Exception]()

    def report(index: int, share: float) -> None:
        done[index] = share
        slot.report(sum(done) / len(done))

    while waiting and not slot.stop.requested:
        now = waiting[: room.cells]
        errors = _Turns(slot).run({i: (works[i], partial(report, i)) for i in now})
        starved = [i for i, error in errors.items() if is_out_of_memory(error) and len(now) > 1]
        failures += [error for index, error in errors.items() if index not in starved]
        waiting = starved + waiting[len(now) :]
        if starved:
            room.cells = max(1, len(now) - len(starved))
            say_once(f"{slot.device} ran out of memory, and goes on with {room.cells} at once.")
        del errors  # Their tracebacks hold the models.
        gc.collect()
        torch.cuda.empty_cache()
    if failures or waiting:
        raise next(iter(failures), Stopped())


class _Turns:
    def __init__(self, slot: Slot) -> None:
        self.slot, self.errors = slot, dict[int, Exception]()
        self.queue: deque[threading.Semaphore] = deque()
        """The first one's thread is running."""

    def run(self, works: dict[int, tuple[Work, Callable[[float], None]]]) -> dict[int, Exception]:
        self.queue.extend(threading.Semaphore(0) for _ in works)
        threads = [
            threading.Thread(target=self._work, args=(turn, index, *work), daemon=True)
            for turn, (index, work) in zip(self.queue, works.items(), strict=True)
        ]
        for thread in threads:
            thread.start()
        self._hand_on()
        for thread in threads:
            thread.join()
        return self.errors

    def _work(
        self, turn: threading.Semaphore, index: int, work: Work, report: Callable[[float], None]
    ) -> None:
        def report_and_wait(share: float) -> None:
            report(share)
            self.queue.rotate(-1)
            self._hand_on()
            turn.acquire()

        turn.acquire()
        try:
            with _own_stream(self.slot.device):
                work(replace(self.slot, report=report_and_wait))
        except Exception as error:
            self.errors[index] = error
        finally:
            self.queue.popleft()
            self._hand_on()

    def _hand_on(self) -> None:
        clock.set_speed(1 / max(1, len(self.queue)))
        if self.queue:
            self.queue[0].release()


def _own_stream(device: str) -> AbstractContextManager:
    if device == "cpu":
        return nullcontext()
    torch.cuda.set_device(device)
    return torch.cuda.stream(torch.cuda.Stream(device))
