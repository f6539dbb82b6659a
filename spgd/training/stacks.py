"""Which cells train together, and on which device. The number of cores plays no part in either."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import torch

from spgd.store.arrays import Arrays
from spgd.store.loading import resolve
from spgd.testbeds.core.problem import Problem, data_key
from spgd.training.devices import resolve_device, seed_globally

# Sizes count the weights and activations of a step. A core gets through about one in a nanosecond.
SMALLEST_STACK = 100_000
"""Below this, the time goes on calling PyTorch, so splitting a stack gains nothing."""
LARGEST_STACK = {"cpu": 400_000, "cuda": 50_000_000}
"""Beyond this, a stack outgrows a CPU's cache, and is enough to keep a GPU busy."""
GPU_PAYS_FROM = 2_000_000
"""Below this, a few cores finish a task's step in the time that a GPU takes to be given it."""
MOST_CELLS = 256
STACKS_WANTED = 16

Job = dict[str, Any]


@dataclass(frozen=True)
class Stack:
    """Cells of one task that train together."""

    kind: type[Problem]
    task: dict[str, Any]
    seeds: list[int]
    data: list[Arrays]
    cell_size: int = 0

    def build(self, device: torch.device) -> Problem:
        # So that a model built the ordinary way starts alike under every optimizer.
        seed_globally(self.seeds[0], device)
        problem = self.kind(self.seeds, self.data, device, **self.task["setup"])  # type: ignore[call-arg]
        problem.check()
        return problem

    def part(self, cells: slice, cell_size: int) -> "Stack":
        return Stack(self.kind, self.task, self.seeds[cells], self.data[cells], cell_size)

    @property
    def size(self) -> int:
        return self.cell_size * len(self.seeds)


def arrange(job: Job, prepared: dict[str, Arrays]) -> tuple[list[Stack], torch.device]:
    """A job's stacks, in the order of its tasks and seeds, and the device for all of them."""
    kind: type[Problem] = resolve(job["problem"])
    together = kind.stacked and (job.get("traits") or {}).get("elementwise", True)
    groups = [g for task in job["tasks"] for g in _groups(kind, task, job["seeds"], prepared)]
    task_size = sum(group.size if together else group.cell_size for group in groups) / len(
        job["tasks"]
    )
    device = resolve_device(job["device"], not kind.stacked or task_size >= GPU_PAYS_FROM)
    wanted = math.ceil(STACKS_WANTED / len(groups)) if device.type == "cpu" else 1
    largest = LARGEST_STACK[device.type] if together else 0
    return [stack for group in groups for stack in _split(group, wanted, largest)], device


def _groups(
    kind: type[Problem], task: dict[str, Any], all_seeds: list[int], prepared: dict[str, Arrays]
) -> Iterator[Stack]:
    """Runs of seeds whose data has the same shape."""

    def arrays(seed: int) -> Arrays:
        return prepared.get(data_key(kind, task["data"], seed), {})

    def shapes(seed: int) -> object:
        return [array.shape for array in arrays(seed).values()] if kind.stacked else seed

    for _, run in groupby(all_seeds, shapes):
        group = Stack(kind, task, seeds := list(run), list(map(arrays, seeds)))
        if kind.stacked:
            cell = group.part(slice(1), 0).build(torch.device("cpu"))
            group = group.part(slice(None), cell.activations + cell.position.numel())
        yield group


def _split(group: Stack, wanted: int, largest: int) -> Iterator[Stack]:
    cells = len(group.seeds)
    room = int(np.clip(largest // max(group.cell_size, 1), 1, MOST_CELLS))
    count = max(math.ceil(cells / room), min(wanted, cells, group.size // SMALLEST_STACK))
    for part in np.array_split(range(cells), count):
        yield group.part(slice(part[0], part[-1] + 1), group.cell_size)
