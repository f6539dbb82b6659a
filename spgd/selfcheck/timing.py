"""How fast a device trains. Each figure is from a few seconds of steps, after a start-up."""

import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

import torch

from spgd.errors import Stopped
from spgd.running.placement import suits_a_gpu
from spgd.running.sharing import side_by_side
from spgd.running.workers import Slot
from spgd.selfcheck import samples
from spgd.selfcheck.plain_images import plain_image_cell
from spgd.training.devices import GRAPHS
from spgd.training.stacks import Stack
from spgd.training.trainer import train_stack

CIFAR_COLUMNS = ("A CIFAR-10 cell of SPGD", "Start-up", "A step", "50 epochs")
STACK_COLUMNS = ("A stack of SPGD", "Size", "A step on a core", "On the device", "auto takes")
CIFAR_IMAGES = 50_000


class Way(NamedTuple):
    name: str
    graphs: bool = True
    compile: bool = False
    cells: int = 1


def ways(on_gpu: bool) -> list[Way]:
    if not on_gpu:
        return [Way("spgd")]
    return [
        Way("eager", graphs=False),
        Way("graph"),
        Way("graph, 3 at once", cells=3),
        Way("compiled graph", compile=True),
        *(Way(f"compiled graph, {n} at once", compile=True, cells=n) for n in (3, 6)),
    ]


def stacked_samples() -> list[samples.Sample]:
    return [
        *map(samples.function, (50, 1000, 30_000)),
        *map(samples.table, (200, 1000, 4000, 16_000)),
        *map(samples.matrix, (5000, 80_000, 400_000)),
    ]


class Stopwatch:
    """Stops a run once it has been timed. Start-up lasts until `warm_up` of the work is done."""

    def __init__(self, seconds: float, warm_up: float, device: str) -> None:
        self.seconds, self.warm_up, self.device = seconds, warm_up, device
        self.began, self.marks = time.perf_counter(), list[tuple[float, float]]()

    def report(self, done: float) -> None:
        if not self.marks and done >= self.warm_up:
            self._mark(done)
        elif len(self.marks) == 1:
            late = time.perf_counter() - self.marks[0][0] > self.seconds
            if late or done >= 1:
                self._mark(done)
        if len(self.marks) == 2:
            raise Stopped

    def run(self, work: Callable[[Callable[[float], None]], object]) -> tuple[float, float]:
        """The seconds of the start-up, and of the whole work at the pace that followed."""
        with suppress(Stopped):
            work(self.report)
        (start, first), (end, last) = self.marks
        return start - self.began, (end - start) / (last - first)

    def _mark(self, done: float) -> None:
        if self.device != "cpu":
            torch.cuda.synchronize(self.device)
        self.marks.append((time.perf_counter(), done))


def cifar_row(way: Way | None, seconds: float, slot: Slot) -> list[str]:
    """Without a way, the plain loop."""
    # A CPU would take minutes over the first test of all images.
    count = CIFAR_IMAGES if slot.device != "cpu" else 1280
    sample = samples.images(count).changed({"compile": bool(way and way.compile)})
    epoch, whole = (math.ceil(each / sample.setup["batch_size"]) for each in (count, CIFAR_IMAGES))
    steps, stacks = sample.setup["epochs"] * epoch, sample.stacks("spgd")

    def plain(report: Callable[[float], None]) -> None:
        arguments = stacks[0].first.optimizer.arguments
        plain_image_cell(sample.setup, sample.arrays, arguments, slot.device, report)

    def ours(report: Callable[[float], None]) -> None:
        assert way
        with patch.dict(os.environ, {} if way.graphs else {GRAPHS: "0"}):
            works = [partial(_train, stacks[0])] * way.cells
            side_by_side(works, Slot(slot.device, slot.stop, report))

    # A GPU has set everything up once it has met an epoch's last batch three times.
    warm_up = 2 if slot.device == "cpu" else 3 * epoch if way else 20
    start, total = Stopwatch(seconds, warm_up / steps, slot.device).run(ours if way else plain)
    name, total = (way.name, total / way.cells) if way else ("plain loop", total)
    return [
        name,
        f"{start:.1f} s",
        f"{1000 * total / steps:,.2f} ms",
        f"{total * whole / epoch:,.1f} s",
    ]


def stack_row(sample: samples.Sample, seconds: float, slot: Slot) -> list[str]:
    def step_time(device: str) -> str:
        watch = Stopwatch(seconds, 0.02, device)
        _, total = watch.run(lambda report: train_stack(stack, device, report))
        return f"{1000 * total / sample.setup['steps']:.2f} ms"

    torch.set_num_threads(1)
    (stack,) = sample.stacks("spgd")
    size, choice = f"{stack.first.width} × {stack.first.size:,}", suits_a_gpu(stack.first)
    return [sample.name, size, step_time("cpu"), step_time(slot.device), "GPU" if choice else "CPU"]


def _train(stack: Stack, slot: Slot) -> None:
    train_stack(stack, slot.device, slot.report)
