"""Running the solvers, and recording them in the same traces as the optimizers."""

import math
import time
from typing import Any

import numpy as np

from spgd import __version__
from spgd.solvers import logistic, svm
from spgd.store import results
from spgd.store.arrays import Arrays

PROVENANCE = {"spgd": __version__, "numpy": np.__version__, "device": "CPU", "precision": "float64"}
_UPDATES: dict[str, logistic.Update] = {
    "descent": logistic.steepest_descent,
    "newton": logistic.newton,
}


def solve(
    task: dict[str, Any], method: str, seeds: list[int], prepared: dict[str, Arrays]
) -> Arrays:
    """The traces of one method, where a step is an epoch or an iteration on the dual."""
    run = _svm if task["name"] == "svm" else _logistic
    cells = []
    for seed in seeds:
        data = prepared[f"logistic/{seed}"]
        signed_points = data["train_y"][:, None] * data["train_x"]
        settings = task["setup"] | task["arguments"][method]
        # A stream apart from the one that made the data.
        with np.errstate(over="ignore", invalid="ignore"):
            own = run(method, signed_points, np.random.default_rng([seed, 1]), **settings)
            cell = own | _describe(own.pop("path"), data, signed_points, task["name"])
        cells.append({name: np.array([value]) for name, value in (cell | {"seed": seed}).items()})
    return results.join(cells)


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
    problem, update = logistic.Logistic(signed_points, ridge), _UPDATES[method.partition("-")[0]]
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
        results.SCORE + "dual_objective": run["dual"],
        results.SCORE + "duality_gap": 1 - run["dual"] / run["primal"],
    }


def _describe(
    path: np.ndarray, data: Arrays, signed_points: np.ndarray, task: str
) -> dict[str, Any]:
    return {
        results.SCORE + "train_accuracy": [(signed_points @ w > 0).mean() for w in path],
        results.SCORE + "distance": np.linalg.norm(path - data[f"{task}_optimum"], axis=1),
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
