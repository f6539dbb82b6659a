"""Training a stack of cells: build its problem and optimizer, run the loop, split the traces."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spgd.errors import Stopped, UserError, explain, own_frames
from spgd.store.arrays import Arrays
from spgd.store.checkpoints import Checkpoint
from spgd.store.loading import resolve
from spgd.store.results import SCORE
from spgd.study.cell import TRIAL, Cell
from spgd.testbeds.core.problem import Problem
from spgd.training.data import cell_data
from spgd.training.devices import describe_device, is_out_of_memory, seed_globally, set_up
from spgd.training.drivers import Driver, SeedDriver, StackDriver
from spgd.training.loop import train
from spgd.training.optimizers import ADVICE, build_optimizer
from spgd.training.resuming import CannotResume
from spgd.training.stacks import Stack

SPARE_NUMBERS = 250_000
"""A path or final weights up to this size are kept unasked, so that asking later trains nothing."""

LONG_STEP = 2_000_000
"""From this size on, how an optimizer is driven adds only a few percent to its time."""

Trained = tuple[list[Arrays], dict[str, str]]
"""Each cell's traces, and the provenance of all."""


def train_stack(
    stack: Stack,
    device: str = "cpu",
    report: Callable[[float], None] = lambda done: None,
    checkpoint: Checkpoint | None = None,
) -> Trained:
    cell = stack.first
    try:
        try:
            return _train_stack(stack, device, report, checkpoint)
        except CannotResume:
            assert checkpoint
            name = cell.optimizer.name
            print(f"{cell.task.name} starts anew, because {name}'s state_dict is incomplete.")
            checkpoint.remove()
            return _train_stack(stack, device, report, checkpoint)
    except (Stopped, UserError, OSError):
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise UserError(
                f"{cell.optimizer.name} on {cell.task.name} needs more memory than {device} has; "
                "free some, or choose a smaller model or batch"
            ) from error
        # Where none of the user's own code is at fault, a library's may need other weights.
        custom = (cell.optimizer.base or cell.optimizer).custom
        advice = f"; {ADVICE}" if custom and not own_frames(error) else ""
        run = f", in its run {cell.variant} with {cell.optimizer.arguments}" * bool(cell.variant)
        raise UserError(
            f"{cell.optimizer.name} failed on {cell.task.name}{run}: {explain(error)}{advice}"
        ) from error


def _train_stack(
    stack: Stack, device: str, report: Callable[[float], None], checkpoint: Checkpoint | None
) -> Trained:
    task, data = stack.first.task, list(map(cell_data, stack.cells))
    driver = build_driver(stack, data, torch.device(device))
    problem = driver.problem
    size = sum(weight.numel() for weight in problem.weights) // stack.first.width
    path_every = task.path_every if not stack.first.variant else None
    if path_every and size * problem.steps / path_every > SPARE_NUMBERS:
        path_every = path_every if any(cell.keep_path for cell in stack.cells) else None

    seeds = [cell.seed for cell in stack.lanes]
    traces = train(driver, stack.first.recipe, seeds, path_every, report, checkpoint)
    if isinstance(driver, SeedDriver):  # Empty lanes have no optimizer, and take little time.
        traces["seconds"] *= len(seeds) / len(stack.cells)
    for name in task.scores:
        if SCORE + name not in traces:
            raise UserError(f"{name} is compared, but {type(problem).__name__}.scores lacks it")
    if size <= SPARE_NUMBERS or any(cell.keep_weights for cell in stack.cells):
        traces["final_weights"] = problem.snapshot().cpu().numpy()

    def traces_of(cell: Cell, arrays: Arrays) -> Arrays:
        facts: dict[str, Any] = {
            "seed": cell.seed,
            "weights": size,
            "timing": _timing(cell, driver),
        }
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


def _timing(cell: Cell, driver: Driver) -> str:
    """Seconds can be compared only between cells for which this is the same."""
    if cell.width == 1 and cell.size >= LONG_STEP:
        return "alone"
    stepped = "custom" if isinstance(driver, SeedDriver) else "built-in"
    return f"{stepped} step, " + (f"stack of {cell.width}" if cell.width > 1 else "alone")


def build_driver(stack: Stack, data: list[Arrays], device: torch.device) -> Driver:
    """The problem and optimizer, ready for the first step. `data` is that of `stack.cells`."""
    cell, seeds = stack.first, [each.seed for each in stack.lanes]
    by_seed = {each.seed: arrays for each, arrays in zip(stack.cells, data, strict=True)}
    kind = resolve(str(cell.task.problem))
    problem = build_problem(kind, cell.task.setup, seeds, [by_seed[s] for s in seeds], device)
    problem.steps = cell.recipe.horizon or max(1, round(cell.recipe.budget * problem.steps))
    problem.steps_per_epoch = min(problem.steps_per_epoch, problem.steps)
    if cell.recipe.nudge:
        for param in map(torch.detach, problem.weights):
            # The number after 0 is too small for a CPU's fast arithmetic.
            param.copy_(param.nextafter(torch.where(param == 0, param, torch.inf)))

    def build(params: list[Tensor], seed: int | list[int]) -> torch.optim.Optimizer:
        try:
            return build_optimizer(cell.optimizer, params, seed)
        except (ValueError, AssertionError):
            if not cell.variant.startswith(TRIAL):
                raise
            # The search has gone where the optimizer refuses to go. That trial diverges.
            return torch.optim.SGD(params, lr=math.nan)

    if cell.optimizer.stacking in ("flat", "layers"):
        return StackDriver(problem, build, seeds, by_layer=cell.optimizer.stacking == "layers")
    by_lane = {each.lane: each.seed for each in stack.cells}
    return SeedDriver(problem, build, by_lane, (cell.optimizer.base or cell.optimizer).create_graph)


def build_problem(
    kind: type[Problem],
    setup: dict[str, Any],
    seeds: list[int],
    data: list[Arrays],
    device: torch.device,
    global_seed: int | None = None,
) -> Problem:
    if len(seeds) > 1 and not kind.stacked:
        each_seed = dict(zip(seeds, data, strict=True)).items()
        alone = {seed: build_problem(kind, setup, [seed], [own], device) for seed, own in each_seed}
        return kind.stack_of(seeds, [alone[seed] for seed in seeds])
    set_up(device)
    # So that a model built the ordinary way starts alike under every optimizer.
    seed_globally(seeds[0] if global_seed is None else global_seed, device)
    # Copies, because the same arrays serve several lanes, and a problem may change them in place.
    data = [{name: array.copy("K") for name, array in arrays.items()} for arrays in data]
    problem = kind(seeds, data, device, **setup)  # type: ignore[call-arg]
    problem.check()
    if "train_y" in data[0] and not hasattr(problem, "train_size"):
        problem.train_size = len(data[0]["train_y"])
    return problem
