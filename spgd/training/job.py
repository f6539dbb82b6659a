"""Running one training stage: group its cells into stacks, train them, join their traces."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from multiprocessing import RawArray
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch

from spgd import results
from spgd.optim import PerturbedDescent
from spgd.optim.streams import stream_seed
from spgd.storage import Arrays
from spgd.testbeds.core.problem import Problem, data_key
from spgd.training.devices import describe_device, resolve_device
from spgd.training.loop import train
from spgd.workers import run_all, usable_workers

# Beyond these, a stack outgrows the processor's cache and only costs memory.
MAX_STACK_CELLS = 256
MAX_STACK_ROWS = 8_000

Job = dict[str, Any]


@dataclass(frozen=True)
class Stack:
    """Cells of one task that train together."""

    task: dict[str, Any]
    seeds: list[int]
    data: list[Arrays]


def run_job(
    job: Job,
    prepared: dict[str, Arrays],
    report: Callable[[float], None] = lambda done: None,
    workers: int | None = None,
) -> tuple[dict[str, Arrays], dict[str, str]]:
    """Train a job of the plan. Return each task's traces, and a record of what produced them."""
    device = resolve_device(job["device"])
    problem: type[Problem] = resolve_name(job["problem"])
    stacks = [stack for task in job["tasks"] for stack in _stacks(problem, job, task, prepared)]
    # By default, convolutions on a GPU drop to TF32 and differ from run to run.
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic = False, True
    threads = torch.get_num_threads()
    if problem.stacked and device.type == "cpu":
        # Small models gain nothing from threads, so each core trains a stack of its own.
        torch.set_num_threads(1)
        workers = workers or usable_workers()
    else:
        workers = 1
    # The first optimizer that a process builds imports a second's worth of torch.
    torch.optim.SGD([torch.zeros(1)])

    progress = RawArray("d", len(stacks))

    def show_progress() -> None:
        report(sum(progress) / len(stacks))

    def train_stack(index: int) -> tuple[Arrays, float]:
        def advance(done: float) -> None:
            progress[index] = done
            if min(workers, len(stacks)) == 1:
                show_progress()

        started = time.perf_counter()
        traces = _train(job, stacks[index], device, advance)
        return traces, time.perf_counter() - started

    started = time.perf_counter()
    try:
        pieces = [partial(train_stack, index) for index in range(len(stacks))]
        trained = run_all(pieces, workers, show_progress)
    finally:
        torch.set_num_threads(threads)
    # Workers overlap, so their clocks add up to more than the stage took.
    overlap = max(1.0, sum(busy for _, busy in trained) / (time.perf_counter() - started))

    by_task: dict[str, list[Arrays]] = {}
    for stack, (traces, _) in zip(stacks, trained, strict=True):
        traces["seconds"] /= overlap
        by_task.setdefault(stack.task["name"], []).append(traces)
    provenance = {
        "torch": str(torch.__version__),
        "device": describe_device(device),
        "precision": "float32",
    }
    return {name: results.join(parts) for name, parts in by_task.items()}, provenance


def _stacks(
    problem: type[Problem], job: Job, task: dict[str, Any], prepared: dict[str, Arrays]
) -> Iterator[Stack]:
    """Cut a task's seeds into runs whose data is small enough, and of equal shape, to stack."""
    stack = Stack(task, [], [])
    for seed in job["seeds"]:
        arrays = prepared.get(data_key(problem, task["data"], seed), {})
        rows = len(arrays.get("train_y", ()))
        room = min(MAX_STACK_CELLS, MAX_STACK_ROWS // max(rows, 1)) if problem.stacked else 1
        if stack.seeds and (len(stack.seeds) >= room or _shapes(arrays) != _shapes(stack.data[0])):
            yield stack
            stack = Stack(task, [], [])
        stack.seeds.append(seed)
        stack.data.append(arrays)
    yield stack


def _shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items()}


def _train(job: Job, stack: Stack, device: torch.device, report: Callable[[float], None]) -> Arrays:
    task, seeds = stack.task, stack.seeds
    problem: Problem = resolve_name(job["problem"])(seeds, stack.data, device, **task["setup"])
    optimizer_class, arguments = resolve_name(job["optimizer"]), dict(task["arguments"])
    if issubclass(optimizer_class, PerturbedDescent):
        arguments["seed"] = seeds if problem.stacked else seeds[0]
    optimizer = optimizer_class(problem.weights, **arguments)
    # Dropout can only draw from the global generator, which nothing else here uses.
    torch.manual_seed(stream_seed(seeds[0], "dropout"))
    path_every = task["path_every"] if seeds[0] == job["seeds"][0] else None
    facts = {
        "seed": seeds,
        "weights": [sum(weight.numel() for weight in problem.weights) // len(seeds)] * len(seeds),
        "train_size": [len(arrays.get("train_y", ())) for arrays in stack.data],
        "test_size": [len(arrays.get("test_y", ())) for arrays in stack.data],
    }
    traces = train(problem, optimizer, len(seeds), path_every, report)
    return traces | {name: np.array(values) for name, values in facts.items()}
