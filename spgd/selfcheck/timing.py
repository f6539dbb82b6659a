"""How fast a device trains. Each figure is from a few seconds of steps, after a start-up."""

import gc
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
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
from spgd.selfcheck.trials import bare_sgd
from spgd.training.clock import clock
from spgd.training.data import cell_data
from spgd.training.devices import GRAPHS
from spgd.training.stacks import Stack
from spgd.training.trainer import train_stack

CIFAR_COLUMNS = ("A CIFAR-10 cell of SPGD", "Start-up", "A step", "50 epochs")
STACK_COLUMNS = ("A stack of SPGD", "Size", "A step on a core", "On the device", "auto takes")
CIFAR_IMAGES = 50_000


def _train(stack: Stack, slot: Slot) -> None:
    train_stack(stack, slot.device, slot.report)


def _plain(stack: Stack, slot: Slot) -> None:
    cell = stack.first
    arguments = cell.optimizer.arguments
    plain_image_cell(cell.task.setup, cell_data(cell), arguments, slot.device, slot.report)


class Way(NamedTuple):
    name: str
    train: Callable[[Stack, Slot], object] = _train
    graphs: bool = True
    compile: bool = False
    cells: int = 1
    problem: str = "testbeds.images:ImageClassifier"


def ways(on_gpu: bool) -> list[Way]:
    usual = [Way("plain loop", _plain), Way("spgd, by default")]
    others = [
        Way("without graphs", graphs=False),
        Way("3 at once", cells=3),
        Way("compiled", compile=True),
        *(Way(f"compiled, {n} at once", compile=True, cells=n) for n in (3, 6)),
        Way("trial: first filters padded to 8", problem="selfcheck.trials:PaddedClassifier"),
        Way("trial: bare SGD", partial(bare_sgd, False)),
        Way("trial: bare SGD, all in the graph", partial(bare_sgd, True)),
    ]
    return usual + others * on_gpu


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
        self.marks = list[_Mark]()

    def report(self, done: float) -> None:
        if not self.marks and done >= self.warm_up:
            self._mark(done)
        elif len(self.marks) == 1:
            late = time.perf_counter() - self.marks[0].time > self.seconds
            if late or done >= 1:
                self._mark(done)
        if len(self.marks) == 2:
            raise Stopped

    def run(self, work: Callable[[Callable[[float], None]], object]) -> tuple[float, float]:
        """The seconds of the start-up, and of one whole cell at the pace that followed."""
        began = time.perf_counter()
        with suppress(Stopped):
            work(self.report)
        gc.collect()  # The traceback of the stop holds the models.
        first, last = self.marks
        return first.time - began, (last.charged - first.charged) / (last.done - first.done)

    def _mark(self, done: float) -> None:
        if self.device != "cpu":
            torch.cuda.synchronize(self.device)
        self.marks.append(_Mark(time.perf_counter(), clock.now(), done))


class _Mark(NamedTuple):
    time: float
    charged: float
    done: float


def cifar_row(way: Way, seconds: float, slot: Slot) -> list[str]:
    # A CPU would take minutes over the first test of all images.
    count, warm_up = (1280, 2) if slot.device == "cpu" else (CIFAR_IMAGES, 20)
    sample = replace(samples.images(count), problem=way.problem).changed({"compile": way.compile})
    (stack,), size = sample.stacks("spgd"), sample.setup["batch_size"]
    steps, whole = (sample.setup["epochs"] * math.ceil(n / size) for n in (count, CIFAR_IMAGES))

    def work(report: Callable[[float], None]) -> None:
        with patch.dict(os.environ, {} if way.graphs else {GRAPHS: "0"}):
            side_by_side([partial(way.train, stack)] * way.cells, replace(slot, report=report))

    start, total = Stopwatch(seconds, warm_up / steps, slot.device).run(work)
    step = total / steps
    return [way.name, f"{start:.1f} s", f"{1000 * step:,.2f} ms", f"{step * whole:,.1f} s"]


def stack_row(sample: samples.Sample, seconds: float, slot: Slot) -> list[str]:
    def step_time(device: str) -> str:
        watch = Stopwatch(seconds, 0.02, device)
        _, total = watch.run(lambda report: train_stack(stack, device, report))
        return f"{1000 * total / sample.setup['steps']:.2f} ms"

    torch.set_num_threads(1)
    (stack,) = sample.stacks("spgd")
    size, choice = f"{stack.first.width} × {stack.first.size:,}", suits_a_gpu(stack.first)
    return [sample.name, size, step_time("cpu"), step_time(slot.device), "GPU" if choice else "CPU"]
