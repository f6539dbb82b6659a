"""Running the solvers, and recording them in the same traces as the optimizers."""

import math
import time
from typing import Any

import numpy as np

from spgd.solvers import logistic, svm
from spgd.store.arrays import Arrays
from spgd.store.loading import resolve
from spgd.store.results import SCORE
from spgd.study.cell import Cell
from spgd.training.data import cell_data
from spgd.training.stacks import Stack


def solve_stack(stack: Stack, *_: object) -> tuple[list[Arrays], dict[str, str]]:
    """The trainer of the solvers' cells. They are quick, and always run on the CPU."""
    provenance = {"numpy": np.__version__, "device": "CPU", "precision": "float64"}
    return list(map(_solve, stack.cells)), provenance


def _solve(cell: Cell) -> Arrays:
    """A step is an epoch, or an iteration on the dual."""
    data, task, method = cell_data(cell), cell.task, cell.optimizer
    signed_points = data["train_y"][:, None] * data["train_x"]
    rng = np.random.default_rng([cell.seed, 1])  # A stream apart from the one that made the data.
    run = _svm if task.name == "svm" else _logistic
    with np.errstate(over="ignore", invalid="ignore"):
        own = run(method.path, signed_points, rng, **task.setup, **method.arguments)
        traces = own | _describe(own.pop("path"), data, signed_points, task.name)
    return {name: np.array(value) for name, value in (traces | {"seed": cell.seed}).items()}


def _logistic(
    method: str,
    signed_points: np.ndarray,
    rng: np.random.Generator,
    *,
    ridge: float,
    start: list[float],
    epochs: int,
    batch_size: int,
    step: float = 1,
) -> dict[str, Any]:
    problem, update = logistic.Logistic(signed_points, ridge), resolve(method)
    started = time.perf_counter()
    path = logistic.minimise(problem, update, np.array(start), step, epochs, batch_size, rng)
    return {
        "seconds": time.perf_counter() - started,
        "path": path,
        "loss": [problem.loss(w) for w in path],
        "grad_norm": [np.linalg.norm(problem.gradient(w)) for w in path],
        "gradient_evals": epochs * math.ceil(len(signed_points) / batch_size),
    }


def _svm(
    method: str,
    signed_points: np.ndarray,
    rng: np.random.Generator,
    *,
    ridge: float,
    step: float,
    iterations: int,
) -> dict[str, Any]:
    started = time.perf_counter()
    run = svm.projected_gradient(signed_points, ridge, step, iterations, rng)
    return {
        "seconds": time.perf_counter() - started,
        "path": run["path"],
        "loss": run["primal"],
        "grad_norm": run["grad_norm"],
        "gradient_evals": iterations,
        SCORE + "dual_objective": run["dual"],
        SCORE + "duality_gap": 1 - run["dual"] / run["primal"],
    }


def _describe(
    path: np.ndarray, data: Arrays, signed_points: np.ndarray, task: str
) -> dict[str, Any]:
    return {
        SCORE + "train_accuracy": [(signed_points @ w > 0).mean() for w in path],
        SCORE + "distance": np.linalg.norm(path - data[f"{task}_optimum"], axis=1),
        "score_steps": np.arange(len(path)),
        "ends": path[[0, -1]],
        "points": data["train_x"],
        "labels": data["train_y"],
        "finite": np.isfinite(path[-1]).all(),
        "steps_per_epoch": 1,
        "weights": path.shape[1],
        "train_size": len(signed_points),
        **dict.fromkeys(["test_size", "phases", "accepted", "forward_evals"], 0),
    }
