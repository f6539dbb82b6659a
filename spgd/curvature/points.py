"""Finding the weights at a run's start, stagnation and end, and measuring the curvature there."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from spgd.analysis.diagnostics import deepest_stagnation
from spgd.curvature.hessian import curvature_at, label
from spgd.running.workers import Slot
from spgd.store.arrays import Arrays
from spgd.store.cells import FEW_WEIGHTS, Origin, Result
from spgd.store.loading import recorder, resolve
from spgd.study.outcome import has_diverged
from spgd.training.data import cell_data
from spgd.training.devices import describe_device, without_atomics
from spgd.training.drivers import Driver
from spgd.training.loop import train
from spgd.training.stacks import Stack
from spgd.training.trainer import build_driver, build_problem

if TYPE_CHECKING:
    from spgd.curvature.table import Subject

_COLUMNS = ("point", "step", "grad_norm", "smallest", "largest", "label", "stationary")


class Point(NamedTuple):
    subject: "Subject"
    step: int
    weights: Tensor


def measure(stack: Stack, subjects: list["Subject"], slot: Slot) -> dict[str, Result]:
    """For each of a stack's cells, a result with a row for each of its points."""
    device, data = torch.device(slot.device), {c.seed: cell_data(c) for c in stack.cells}
    driver = build_driver(stack, list(data.values()), device)
    rows: dict[str, list[tuple]] = {each.key: [] for each in subjects}
    # SciPy's idle threads spin, and would take the cores from the other workers and from torch.
    with threadpool_limits(1, "blas"):
        for name, points in _points(stack, driver, subjects).items():
            for (subject, step, _), (norm, low, high) in _measured(stack, points, data, device):
                stationary = int(norm < subject.eps or name == "stagnation")
                kind = label(low, norm, subject.eps)
                rows[subject.key].append((name, step, norm, low, high, kind, stationary))
    provenance = {"device": describe_device(device), "precision": "float32"}
    origin = Origin(provenance, recorder.sources)
    return {
        key: Result(
            {name: np.array([row[n] for row in own]) for n, name in enumerate(_COLUMNS)}, origin
        )
        for key, own in rows.items()
    }


def _points(stack: Stack, driver: Driver, subjects: list["Subject"]) -> dict[str, list[Point]]:
    problem, stalls = driver.problem, defaultdict(list)
    points: dict[str, list[Point]] = {"start": [], "stagnation": [], "end": []}
    for each in subjects:
        if each.with_start:
            points["start"].append(Point(each, 0, problem.snapshot()[each.cell.lane]))
        if (step := deepest_stagnation(each.traces["grad_norm"], each.eps)) is not None:
            stalls[step].append(each)
        if not has_diverged(each.traces):
            final = torch.from_numpy(each.traces["final_weights"])
            points["end"].append(Point(each, problem.steps, final))

    def watch(step: int) -> None:
        for each in stalls.get(step, ()):
            points["stagnation"].append(Point(each, step, problem.snapshot()[each.cell.lane]))

    if stalls:
        # Training knows nothing of eps, so the same steps are taken again up to there.
        seeds = [cell.seed for cell in stack.lanes]
        train(driver, stack.first.recipe, seeds, watch=watch, stop=max(stalls) + 1)
    return {name: found for name, found in points.items() if found}


def _measured(
    stack: Stack, points: list[Point], data: dict[int, Arrays], device: torch.device
) -> Iterator[tuple[Point, tuple[float, ...]]]:
    """Small Hessians are taken together, each in its cell's lane so that no neighbour matters."""
    task, together = stack.first.task, len(points[0].weights) <= FEW_WEIGHTS
    width = stack.first.width if together else 1
    for group in [points] if together else ([point] for point in points):
        by_lane = {point.subject.cell.lane % width: point for point in group}
        lanes = [by_lane.get(lane, group[0]) for lane in range(width)]
        seeds = [point.subject.cell.seed for point in lanes]
        kind = resolve(str(task.problem))
        problem = build_problem(kind, task.setup, seeds, [data[seed] for seed in seeds], device)
        weights = torch.stack([point.weights.cpu() for point in lanes])
        batch = next(iter(problem.batches()))
        with without_atomics(device):
            found = curvature_at(problem, weights, batch, group[0].subject.eps)
        for lane, point in by_lane.items():
            yield point, tuple(float(column[lane]) for column in found)
