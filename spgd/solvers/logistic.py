"""Logistic regression: minimise Σ log(1 + exp(-y wᵀx)) + λ‖w‖²."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

MAX_HALVINGS = 60


@dataclass(frozen=True)
class Logistic:
    signed_points: np.ndarray
    """A row y·x for each point."""
    ridge: float

    def loss(self, w: np.ndarray) -> float:
        return np.logaddexp(0, -self.signed_points @ w).sum() + self.ridge * w @ w

    def gradient(self, w: np.ndarray) -> np.ndarray:
        return 2 * self.ridge * w - _sigmoid(-self.signed_points @ w) @ self.signed_points

    def hessian(self, w: np.ndarray) -> np.ndarray:
        margins = self.signed_points @ w
        weighted = self.signed_points.T * (_sigmoid(margins) * _sigmoid(-margins))
        return weighted @ self.signed_points + 2 * self.ridge * np.eye(len(w))

    def batch(self, rows: np.ndarray) -> Self:
        """These rows with their share of the penalty, so that an epoch's batches add up to all."""
        share = len(rows) / len(self.signed_points)
        return type(self)(self.signed_points[rows], share * self.ridge)


# From a batch, the weights, the step size and the batch's share of the points, to new weights.
Update = Callable[[Logistic, np.ndarray, float, float], np.ndarray]


def steepest_descent(batch: Logistic, w: np.ndarray, step: float, share: float) -> np.ndarray:
    return w - step * batch.gradient(w)


def newton(batch: Logistic, w: np.ndarray, step: float, share: float) -> np.ndarray:
    """Newton's step, halved while it overshoots. A minibatch takes only its share of it."""
    direction = np.linalg.solve(batch.hessian(w), batch.gradient(w))
    # Near the optimum a step changes the loss by less than its rounding, and is still right.
    ceiling = batch.loss(w) * (1 + 1e-12)
    for _ in range(MAX_HALVINGS):
        if batch.loss(w - direction) <= ceiling:
            break
        direction /= 2
    return w - share * direction


def minimise(
    problem: Logistic,
    update: Update,
    start: np.ndarray,
    step: float,
    epochs: int,
    batch_size: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the weights at the start and after each epoch."""
    count = len(problem.signed_points)
    w, path = start, [start]
    for _ in range(epochs):
        for rows in np.split(rng.permutation(count), range(batch_size, count, batch_size)):
            w = update(problem.batch(rows), w, step, len(rows) / count)
        path.append(w)
    return np.array(path)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    """Without SciPy, which a node may lack, and without overflow."""
    return np.exp(-np.logaddexp(0, -x))
