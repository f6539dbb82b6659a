"""The executor for this machine's cores and GPUs."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from spgd import __version__
from spgd.errors import UserError
from spgd.running import gpus
from spgd.running.memory import ALWAYS_FITS, check_memory, memory_of
from spgd.running.placement import choose_device
from spgd.running.progress import Report
from spgd.running.sharing import cells_per_gpu, side_by_side
from spgd.running.workers import Job, Slot, run_jobs, usable_cores
from spgd.store.cells import Origin, Result, Store
from spgd.store.checkpoints import Checkpoint, remove_abandoned
from spgd.store.loading import is_custom, recorder, resolve
from spgd.store.sources import changed_meanwhile, release
from spgd.study.cell import training_code
from spgd.training.clock import clock
from spgd.training.devices import describe_device
from spgd.training.stacks import Stack

CALL_OVERHEAD = 200_000
"""What calling PyTorch adds to any step, in the unit of a cell's size."""


@dataclass(frozen=True)
class Local:
    most: int | None = None
    """How many stacks may train at once."""

    def train(self, stacks: list[Stack], report: Report) -> Iterator[Stack]:
        """Yield each stack once its results are in the store."""
        # The first optimizer that a process builds imports a second's worth of torch.
        torch.optim.SGD([torch.zeros(1)])
        remove_abandoned()
        jobs = [job_for(stack, partial(_train, stack)) for stack in stacks]
        for stack, job in zip(stacks, jobs, strict=True):
            if job.memory > ALWAYS_FITS:
                check_memory(stack.first.task, job.memory, job.device)
        groups = self._groups(stacks, jobs)
        together = [_joined([jobs[index] for index in group]) for group in groups]
        for number, _ in self.run(together, stacks[0].first.takes_all_cores, report):
            yield from (stacks[index] for index in groups[number])

    def run(self, jobs: list[Job], large: bool, report: Report) -> Iterator[tuple[int, Any]]:
        """A worker for each GPU and core. On the CPU, a large model has all cores to itself."""
        cards = gpus.find_gpus().usable if any(job.device != "cpu" for job in jobs) else []
        needed = max((job.memory for job in jobs if job.device == "cpu"), default=0)
        cores = 1 if large else min(usable_cores(), max(1, memory_of("cpu") / (needed or 1)))
        return run_jobs(jobs, cards + ["cpu"] * int(cores), report, self.most)

    def _groups(self, stacks: list[Stack], jobs: list[Job]) -> list[list[int]]:
        """The indices of the jobs that share a GPU. No card idles while another has several."""
        groups, alike = [], defaultdict(list)
        for index, job in sorted(enumerate(jobs), key=lambda pair: -pair[1].cost):
            if job.device != "cpu" and stacks[index].first.task.shares_gpu:
                alike[job.device, job.code].append(index)
            else:
                groups.append([index])
        for (device, _), own in alike.items():
            cards = len(gpus.find_gpus().usable) if device == "cuda" else 1
            each = min(cells_per_gpu(), max(1, (self.most or sys.maxsize) // cards))
            count = min(len(own), cards * math.ceil(len(own) / (cards * each)))
            groups += [part.tolist() for part in np.array_split(own, count)]
        return groups


def _joined(jobs: list[Job]) -> Job:
    if len(jobs) == 1:
        return jobs[0]
    return replace(
        jobs[0],
        name="; ".join(dict.fromkeys(job.name for job in jobs)),
        work=partial(side_by_side, [job.work for job in jobs]),
        cost=sum(job.cost for job in jobs),
    )


def job_for(stack: Stack, work: Callable[[Slot], Any], device: str | None = None) -> Job:
    cell = stack.first
    code = (cell.task.problem, *cell.task.models, *cell.optimizer.paths)
    custom = [path for path in code if path and is_custom(path)]
    return Job(
        name=f"{cell.task.testbed}, {cell.optimizer.name}",
        work=partial(_with_threads, cell.takes_all_cores, work),
        device=device or choose_device(cell),
        cost=cost(stack),
        code=" ".join(custom),
        memory=cell.memory,
    )


def cost(stack: Stack) -> float:
    """A rough guess, to order jobs and to tell how much is left."""
    cell, setup = stack.first, stack.first.task.setup
    steps = cell.recipe.horizon or cell.recipe.budget * setup.get("steps", 100)
    arguments = cell.optimizer.arguments if {"n_p", "iter_p"} <= {*cell.optimizer.takes} else {}
    scored = (arguments["n_p"] + 1) / arguments["iter_p"] if arguments else 0
    return steps * (CALL_OVERHEAD + cell.width * cell.size) * (1 + scored / 3)


def _with_threads(large: bool, work: Callable[[Slot], Any], slot: Slot) -> Any:
    if not large:  # Small models gain nothing from threads.
        torch.set_num_threads(1)
        if slot.device == "cpu":
            clock.count_cpu_time()
    return work(slot)


def _train(stack: Stack, slot: Slot) -> None:
    first, device = stack.first, describe_device(torch.device(slot.device))
    if release(torch.__version__) != first.torch:
        raise UserError(
            f"the study was planned with torch {first.torch}, but would be trained with "
            f"{torch.__version__}; use the same environment for both"
        )
    checkpoint = Checkpoint(stack.cells, device, lambda: slot.stop.requested)
    trained, provenance = resolve(first.task.trainer)(stack, slot.device, slot.report, checkpoint)
    if training_code(first.task, first.optimizer) != first.code:
        checkpoint.remove()
        raise changed_meanwhile("spgd's training code")
    store, origin = Store(), Origin({"spgd": __version__} | provenance, recorder.sources)
    for cell, traces in zip(stack.cells, trained, strict=True):
        store.put(cell.key, Result(traces, origin))
    checkpoint.remove()
