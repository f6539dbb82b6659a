"""Logistic regression: the negative control, with no saddle to escape and a known optimum."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spgd.store.arrays import Arrays
from spgd.study.rules import NonNegative, Positive, Steps, integer, number, point
from spgd.testbeds.core.problem import LossAndGradient, Problem, stack, stack_weights
from spgd.testbeds.core.testbed import Hyperparameters, Task, Testbed


class LogisticRegression(Problem):
    pure = dense_gradients = replayable = True

    def __init__(
        self,
        seeds: Sequence[int],
        data: Sequence[Arrays],
        device: torch.device,
        *,
        steps: int,
        ridge: float,
        start: list[float],
    ) -> None:
        self.steps, self.ridge = steps, ridge
        points, labels = stack(data, "train_x", device), stack(data, "train_y", device)
        self.signed_points = (labels[..., None] * points).float().mT.contiguous()
        """[seed, coordinate, point]"""
        self.optimum = stack(data, "logistic_optimum", device)
        self.weights = stack_weights(([torch.tensor(start)] for _ in seeds), device)

    def minibatch(self, rows: Tensor) -> tuple[Tensor]:
        return (self.signed_points.take_along_dim(rows[:, None], dim=2),)

    def loss(self, batch: tuple[Tensor] | None) -> Tensor:
        (points,) = batch or (self.signed_points,)
        return self._loss_at(self._margins(points))

    def loss_and_gradient(self, batch: tuple[Tensor] | None) -> LossAndGradient:
        (points,), (weight,) = batch or (self.signed_points,), self.weights
        margins = self._margins(points)
        loss, misfits = self._loss_at(margins), (-margins).sigmoid()
        gradient = 2 * self.ridge * weight - self._total(points * misfits[:, None])
        return LossAndGradient(loss + self.penalty(), loss, [gradient])

    def penalty(self) -> Tensor:
        return self.ridge * self.weights[0].square().sum(dim=1)

    def scores(self) -> dict[str, Tensor]:
        return {
            "train_accuracy": (self._margins(self.signed_points) > 0).double().mean(dim=1),
            "distance": torch.linalg.vector_norm(self.weights[0] - self.optimum, dim=1),
        }

    def _margins(self, points: Tensor) -> Tensor:
        return (points * self.weights[0][..., None]).sum(dim=1)

    def _loss_at(self, margins: Tensor) -> Tensor:
        return self._total(-functional.logsigmoid(margins))

    def _total(self, terms: Tensor) -> Tensor:
        """The sum over all points, which a minibatch estimates."""
        return terms.sum(dim=-1) * (self.train_size / terms.shape[-1])


@dataclass(frozen=True, kw_only=True)
class SolverSettings:
    step: Positive
    epochs: Annotated[int, integer(1, 10_000)]
    batch_size: Annotated[int, integer(1, 100_000)]
    svm_iterations: Annotated[int, integer(1, 100_000)]


@dataclass(frozen=True, kw_only=True)
class Settings(Testbed, Hyperparameters):
    problem = LogisticRegression
    compared = ("final_loss",)
    fresh_data = True

    samples: Annotated[int, integer(20, 100_000)]
    noise: NonNegative
    ridge: Annotated[float, number("of at least 1e-6", lambda ridge: ridge >= 1e-6)]
    start: Annotated[list[float], point(2)]
    steps: Steps
    solvers: SolverSettings

    def tasks(self) -> list[Task]:
        setup = {"steps": self.steps, "ridge": self.ridge, "start": self.start}
        return [Task(name="logistic", data="logistic", hyper=self, setup=setup)]

    def prepare(self, data: str, seed: int) -> Arrays:
        from sklearn import linear_model, svm

        rng = np.random.default_rng(seed)
        points, slope = rng.standard_normal((self.samples, 2)), rng.standard_normal()
        noise = self.noise * rng.standard_normal(self.samples)
        labels = np.where(points @ [slope, 1] + noise > 0, 1, -1)
        # The optima come from scikit-learn, so that no method here is judged against itself.
        same = {"C": 1 / (2 * self.ridge), "fit_intercept": False}
        logistic = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12, **same)
        hinge = svm.LinearSVC(loss="hinge", tol=1e-9, max_iter=10**7, random_state=0, **same)
        return {
            "train_x": points,
            "train_y": labels,
            "logistic_optimum": logistic.fit(points, labels).coef_[0],
            "svm_optimum": hinge.fit(points, labels).coef_[0],
        }
