"""Training a stack of cells: build its problem and optimizer, run the loop, split the traces."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from spgd.errors import UserError
from spgd.optim.perturbed import PerturbedDescent
from spgd.store.arrays import Arrays
from spgd.store.checkpoints import Checkpoint
from spgd.store.loading import resolve
from spgd.store.results import SCORE
from spgd.study.cell import Cell
from spgd.testbeds.core.problem import Problem
from spgd.training.data import cell_data
from spgd.training.devices import describe_device, seed_globally, set_up
from spgd.training.drivers import CustomDriver, Driver
from spgd.training.loop import train
from spgd.training.stacks import Stack

SPARE_NUMBERS = 250_000
"""A path or final weights up to this size are kept unasked, so that asking later trains nothing."""

Trained = tuple[list[Arrays], dict[str, str]]
"""Each cell's traces, and the provenance of all."""


def train_stack(
    stack: Stack,
    device: str = "cpu",
    report: Callable[[float], None] = lambda done: None,
    checkpoint: Checkpoint | None = None,
) -> Trained:
    task, data = stack.first.task, list(map(cell_data, stack.cells))
    driver = build_driver(stack, data, torch.device(device))
    problem = driver.problem
    size = sum(weight.numel() for weight in problem.weights) // stack.first.width
    path_every = task.path_every if not stack.first.variant else None
    if path_every and size * problem.steps / path_every > SPARE_NUMBERS:
        path_every = path_every if any(cell.keep_path for cell in stack.cells) else None

    traces = train(driver, [cell.seed for cell in stack.lanes], path_every, report, checkpoint)
    for name in task.scores:
        if SCORE + name not in traces:
            raise UserError(f"{name} is compared, but {type(problem).__name__}.scores lacks it")
    if size <= SPARE_NUMBERS or any(cell.keep_weights for cell in stack.cells):
        traces["final_weights"] = problem.snapshot().cpu().numpy()

    def traces_of(cell: Cell, arrays: Arrays) -> Arrays:
        facts = {"seed": cell.seed, "weights": size}
        facts |= {f"{part}_size": len(arrays.get(f"{part}_y", ())) for part in ("train", "test")}
        facts |= {"path_every": path_every} if path_every else {}
        own = {name: trace[cell.lane, ...] for name, trace in traces.items()}
        return own | {name: np.array(value) for name, value in facts.items()}

    provenance = {
        "torch": str(torch.__version__),
        "device": describe_device(torch.device(device)),
        "precision": problem.precision,
    }
    return list(map(traces_of, stack.cells, data)), provenance


def build_driver(stack: Stack, data: list[Arrays], device: torch.device) -> Driver:
    """The problem and optimizer, ready for the first step. `data` is that of `stack.cells`."""
    cell, seeds = stack.first, [each.seed for each in stack.lanes]
    by_seed = {each.seed: arrays for each, arrays in zip(stack.cells, data, strict=True)}
    kind = resolve(str(cell.task.problem))
    problem = build_problem(kind, cell.task.setup, seeds, [by_seed[s] for s in seeds], device)
    problem.steps = cell.recipe.horizon or problem.steps
    if cell.recipe.nudge:
        for param in map(torch.detach, problem.weights):
            # The number after 0 is too small for a CPU's fast arithmetic.
            param.copy_(param.nextafter(torch.where(param == 0, param, torch.inf)))

    optimizer, traits = resolve(cell.optimizer.path), cell.optimizer.traits
    arguments = dict(cell.optimizer.arguments)
    if isinstance(optimizer, type) and issubclass(optimizer, PerturbedDescent):
        arguments["seed"] = seeds if problem.stacked and not traits else seeds[0]
    build = partial(optimizer, **arguments)
    if traits:
        return CustomDriver(problem, build, cell.optimizer.name, traits)
    return Driver(problem, build)


def build_problem(
    kind: type[Problem],
    setup: dict[str, Any],
    seeds: list[int],
    data: list[Arrays],
    device: torch.device,
    global_seed: int | None = None,
) -> Problem:
    set_up(device)
    # So that a model built the ordinary way starts alike under every optimizer.
    seed_globally(seeds[0] if global_seed is None else global_seed, device)
    # Copies, because the same arrays serve several lanes, and a problem may change them in place.
    data = [{name: array.copy("K") for name, array in arrays.items()} for arrays in data]
    problem = kind(seeds, data, device, **setup)  # type: ignore[call-arg]
    problem.check()
    return problem
