"""Running one training stage: train its stacks side by side, and join their traces."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing import RawArray

import numpy as np
import torch

from spgd import __version__
from spgd.errors import UserError
from spgd.optim import PerturbedDescent
from spgd.running.progress import Report
from spgd.running.workers import run_all, usable_workers
from spgd.store import results
from spgd.store.arrays import Arrays
from spgd.store.loading import resolve
from spgd.testbeds.core.problem import Problem
from spgd.training.checkpoints import Checkpoint, Checkpoints, State
from spgd.training.devices import describe_device, set_up
from spgd.training.drivers import CustomDriver, Driver
from spgd.training.loop import train
from spgd.training.stacks import Job, Stack, arrange

# The final weights of models this small are kept for every seed, since their Hessians cost nothing.
FEW_WEIGHTS = 64

_can_fork = True


def run_job(
    job: Job,
    prepared: dict[str, Arrays],
    report: Report = lambda done: None,
    workers: int | None = None,
    checkpoints: Checkpoints | None = None,
) -> tuple[dict[str, Arrays], dict[str, str]]:
    """Train a job of the plan. Return each task's traces, and a record of what produced them."""
    stacks, device = arrange(job, prepared)
    progress = RawArray("d", len(stacks))

    def show_progress() -> None:
        report(sum(progress) / len(stacks))

    def train_stack(index: int) -> tuple[Arrays, str, float]:
        def advance(done: float) -> None:
            progress[index] = done
            if workers == 1:
                show_progress()

        started = time.perf_counter()
        checkpoint = checkpoints.of(job, stacks[index], device) if checkpoints else None
        return *_train(
            job, stacks[index], device, advance, checkpoint
        ), time.perf_counter() - started

    with workers_on(device, stacks[0].kind, workers) as workers:
        started = time.perf_counter()
        pieces = [partial(train_stack, index) for index in range(len(stacks))]
        trained = run_all(pieces, workers, show_progress, [stack.size for stack in stacks])
    # Workers overlap, so their clocks add up to more than the stage took.
    overlap = max(1.0, sum(busy for *_, busy in trained) / (time.perf_counter() - started))

    by_task: dict[str, list[Arrays]] = {}
    for stack, (traces, *_) in zip(stacks, trained, strict=True):
        traces["seconds"] /= overlap
        by_task.setdefault(stack.task["name"], []).append(traces)
    provenance = {
        "spgd": __version__,
        "torch": str(torch.__version__),
        "device": describe_device(device),
        "precision": ", ".join(sorted({precision for _, precision, _ in trained})),
    }
    return {name: results.join(parts) for name, parts in by_task.items()}, provenance


@contextmanager
def workers_on(device: torch.device, kind: type[Problem], most: int | None = None) -> Iterator[int]:
    """Set this process up for training, and yield how many workers to fork from it."""
    global _can_fork
    set_up(device)
    # The first optimizer that a process builds imports a second's worth of torch.
    torch.optim.SGD([torch.zeros(1)])
    threads, small = torch.get_num_threads(), not kind.large and device.type == "cpu"
    # Small models gain nothing from threads, so each core trains a stack of its own.
    torch.set_num_threads(1 if small else threads)
    workers = (most or usable_workers()) if small and _can_fork else 1
    # Where there is a GPU, autograd and CUDA fail in the forks of a process that has trained.
    _can_fork &= workers > 1 or not torch.cuda.device_count()
    try:
        yield workers
    finally:
        torch.set_num_threads(threads)


def set_out(job: Job, stack: Stack, device: torch.device) -> Driver:
    """A stack's problem and optimizer, ready for the first step."""
    task, seeds, problem = stack.task, stack.seeds, stack.build(device)
    problem.steps = task.get("steps", problem.steps)
    if task.get("nudge"):
        for param in map(torch.detach, problem.weights):
            # The number after 0 is too small for a CPU's fast arithmetic.
            param.copy_(param.nextafter(torch.where(param == 0, param, torch.inf)))
    kind, arguments, traits = resolve(job["optimizer"]), dict(task["arguments"]), job.get("traits")
    if isinstance(kind, type) and issubclass(kind, PerturbedDescent):
        arguments["seed"] = seeds if problem.stacked and not traits else seeds[0]
    build = partial(kind, **arguments)
    return CustomDriver(problem, build, traits) if traits else Driver(problem, build)


def _train(
    job: Job, stack: Stack, device: torch.device, report: Report, checkpoint: Checkpoint | None
) -> tuple[Arrays, str]:
    saved = checkpoint.load() if checkpoint else None
    if saved and "traces" in saved:
        traces, precision = (
            {name: each.numpy() for name, each in saved["traces"].items()},
            saved["precision"],
        )
    else:
        traces, precision = _train_from(job, stack, device, report, checkpoint, saved)
        if checkpoint and checkpoint.worth_keeping:
            tensors = {name: torch.from_numpy(each) for name, each in traces.items()}
            checkpoint.save({"traces": tensors, "precision": precision})
    return traces | ({"live": np.array(checkpoint.live_names)} if checkpoint else {}), precision


def _train_from(
    job: Job,
    stack: Stack,
    device: torch.device,
    report: Report,
    checkpoint: Checkpoint | None,
    saved: State | None,
) -> tuple[Arrays, str]:
    if saved:
        print(f"{stack.task['name']} goes on from step {saved['recorder']['steps']:,}.", flush=True)
    task, seeds, driver = stack.task, stack.seeds, set_out(job, stack, device)
    problem = driver.problem
    path_every = task.get("path_every") if seeds[0] == job["seeds"][0] else None
    traces = train(driver, seeds, path_every, report, checkpoint=checkpoint, saved=saved)
    for name in job.get("scores", ()):
        if results.SCORE + name not in traces:
            raise UserError(f"{name} is compared, but {type(problem).__name__}.scores lacks it")
    size = sum(weight.numel() for weight in problem.weights) // len(seeds)
    facts = {
        "seed": seeds,
        "weights": [size] * len(seeds),
        "train_size": [len(arrays.get("train_y", ())) for arrays in stack.data],
        "test_size": [len(arrays.get("test_y", ())) for arrays in stack.data],
    }
    if kept := task.get("keep_weights"):
        rows = np.isin(seeds, kept) | (size <= FEW_WEIGHTS)
        traces["final_weights"] = problem.snapshot().cpu().numpy()[rows]
    return traces | {name: np.array(values) for name, values in facts.items()}, problem.precision
