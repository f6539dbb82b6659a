"""Finding the weights at a run's start, stagnation and end, and measuring the curvature there."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from spgd import paths
from spgd.analysis.diagnostics import deepest_stagnation
from spgd.analysis.outcome import has_diverged
from spgd.curvature.hessian import curvature_at, label
from spgd.running.workers import run_all
from spgd.store import results
from spgd.store.arrays import Arrays, read_groups, read_json
from spgd.training.job import FEW_WEIGHTS, set_out, workers_on
from spgd.training.loop import train
from spgd.training.stacks import Job, Stack, arrange

Row = dict[str, Any]


class Point(NamedTuple):
    cell: int
    """Its place in the stack."""
    name: str
    step: int
    weights: Tensor


def measure(name: str, entry: dict[str, Any]) -> list[Row]:
    """The rows of curvature.csv for a testbed's entry in the plan."""
    prepared = read_groups(paths.PREPARED / f"{name}.npz")
    pieces: list[Callable[[], list[Row]]] = []
    costs: list[float] = []
    for order, (optimizer, stages) in enumerate(entry["stages"].items()):
        for stage in stages:
            job = read_json(paths.PLAN / "train" / f"{stage}.json")
            by_task = results.read_results(paths.RUNS / f"{stage}.npz", entry["tasks"])[0]
            if job["device"].startswith("cuda") and not torch.cuda.device_count():
                job["device"] = "cpu"  # It was trained on a cluster's node.
            stacks, device = arrange(job, prepared)
            for stack in (each for each in stacks if each.task.get("keep_weights")):
                traces = by_task[stack.task["name"]]
                # All optimizers start from the same point, so the first one measures it.
                points = partial(_points, job, stack, device, traces, entry["eps"], order == 0)
                identity = {"testbed": name, "task": stack.task["name"], "optimizer": optimizer}
                pieces.append(partial(_rows, identity, stack, device, points, entry["eps"]))
                costs.append(stack.cell_size)
    # SciPy's idle threads spin, and would take the cores from the other workers and from torch.
    with workers_on(device, stacks[0].kind) as workers, threadpool_limits(1, "blas"):
        return [row for rows in run_all(pieces, workers, costs=costs) for row in rows]


def _points(
    job: Job, stack: Stack, device: torch.device, traces: Arrays, eps: float, with_start: bool
) -> list[Point]:
    final_weights = dict(zip(traces["seed"].tolist(), traces["final_weights"], strict=False))
    wanted = {cell: seed for cell, seed in enumerate(stack.seeds) if seed in final_weights}
    if not wanted:
        return []
    runs = dict(zip(traces["seed"].tolist(), results.cells(traces), strict=False))
    driver = set_out(job, stack, device)
    problem = driver.problem
    start, points = problem.snapshot(), []
    stalls: dict[int, list[int]] = {}
    for cell, seed in wanted.items():
        if with_start:
            points.append(Point(cell, "start", 0, start[cell]))
        if (step := deepest_stagnation(runs[seed]["grad_norm"], eps)) is not None:
            stalls[step] = [*stalls.get(step, []), cell]
        if not has_diverged(runs[seed]):
            points.append(Point(cell, "end", problem.steps, torch.from_numpy(final_weights[seed])))

    def watch(step: int) -> None:
        for cell in stalls.get(step, ()):
            points.append(Point(cell, "stagnation", step, problem.snapshot()[cell].clone()))

    if stalls:
        # Training knows nothing of eps, so the same stack is trained again up to those steps.
        problem.steps = max(stalls) + 1
        train(driver, stack.seeds, watch=watch)
    return sorted(points, key=lambda point: (point.cell, point.step))


def _rows(
    identity: Row, stack: Stack, device: torch.device, find: Callable[[], list[Point]], eps: float
) -> list[Row]:
    points, rows = find(), []
    few = points and stack.kind.stacked and len(points[0].weights) <= FEW_WEIGHTS
    for group in [points] if few else ([point] for point in points):
        seeds, data = [stack.seeds[p.cell] for p in group], [stack.data[p.cell] for p in group]
        problem = replace(stack, seeds=seeds, data=data).build(device)
        weights = torch.stack([point.weights.cpu() for point in group])
        measured = curvature_at(problem, weights, next(iter(problem.batches())), eps)
        for point, seed, norm, smallest, largest in zip(group, seeds, *measured, strict=True):
            rows.append(
                identity
                | ({"optimizer": "all"} if point.name == "start" else {})
                | {"seed": seed, "point": point.name, "step": point.step, "grad_norm": norm}
                | {"smallest": smallest, "largest": largest, "label": label(smallest, norm, eps)}
                | {"stationary": int(norm < eps or point.name == "stagnation")}
            )
    return rows
