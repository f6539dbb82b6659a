"""The one training loop, for every testbed and optimizer."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spgd.optim import PerturbedDescent
from spgd.results import SCORE
from spgd.storage import Arrays
from spgd.testbeds.core.problem import Problem

SCORE_POINTS = 50


def train(
    problem: Problem,
    optimizer: torch.optim.Optimizer,
    cells: int,
    path_every: int | None = None,
    report: Callable[[float], None] = lambda done: None,
) -> Arrays:
    """Train all of a problem's cells, and return their traces with the cells along axis 0.

    `report` is told from time to time what share of the steps is done.
    """
    recorder = _Recorder(problem, cells)
    epochs = problem.steps // problem.steps_per_epoch
    score_every = math.ceil(epochs / SCORE_POINTS) * problem.steps_per_epoch

    def closure(step: int, batch: Any) -> Tensor:
        optimizer.zero_grad()
        objective, loss = problem.objective(batch)
        # Cells share no weights, so the gradient of the sum is each cell's own.
        objective.sum().backward()
        recorder.record_gradient(step, objective, loss)
        return objective

    def score(batch: Any) -> Tensor:
        return problem.objective(batch)[0]

    recorder.record_scores(0)
    for step, batch in enumerate(problem.batches()):
        if path_every and step % path_every == 0:
            recorder.record_position()
        if isinstance(optimizer, PerturbedDescent):
            optimizer.step(partial(closure, step, batch), partial(score, batch))
        else:
            optimizer.step(partial(closure, step, batch))  # type: ignore[arg-type]
        if (done := step + 1) % score_every == 0 or done == problem.steps:
            recorder.record_scores(done)
        report(done / problem.steps)
    if path_every:
        recorder.record_position()
    return recorder.traces() | _counters(optimizer, cells)


def _counters(optimizer: torch.optim.Optimizer, cells: int) -> Arrays:
    return {
        name: np.full(cells, getattr(optimizer, name, 0))
        for name in ("phases", "accepted", "forward_evals")
    }


class _Recorder:
    """Gathers traces on the training device, so that no step waits for the host."""

    def __init__(self, problem: Problem, cells: int) -> None:
        self.problem, self.cells = problem, cells
        self.device = problem.weights[0].device
        names = ["loss", "grad_norm"] + ([] if problem.penalty() is None else ["data_loss"])
        self.curves = {name: problem.weights[0].new_empty(problem.steps, cells) for name in names}
        self.scores: dict[int, dict[str, Tensor]] = {}
        self.path: list[Tensor] = []
        self.seconds, self.started = 0.0, self._now()

    @torch.no_grad()
    def record_gradient(self, step: int, objective: Tensor, loss: Tensor) -> None:
        self.curves["loss"][step] = objective
        if "data_loss" in self.curves:
            self.curves["data_loss"][step] = loss
        grads = [weight.grad for weight in self.problem.weights if weight.grad is not None]
        if self.problem.stacked:
            flat = torch.cat([grad.flatten(1) for grad in grads], dim=1)
            self.curves["grad_norm"][step] = torch.linalg.vector_norm(flat, dim=1)
        else:
            self.curves["grad_norm"][step] = torch.nn.utils.get_total_norm(grads)

    @torch.no_grad()
    def record_scores(self, step: int) -> None:
        self.seconds += self._now() - self.started
        self.scores[step] = self.problem.scores()
        self.started = self._now()

    @torch.no_grad()
    def record_position(self) -> None:
        self.path.append(torch.cat([weight[0].flatten() for weight in self.problem.weights]))

    def traces(self) -> Arrays:
        problem = self.problem
        finite = [weight.isfinite().view(self.cells, -1).all(dim=1) for weight in problem.weights]
        tensors = {name: curve.T.contiguous() for name, curve in self.curves.items()}
        tensors["finite"] = torch.stack(finite).all(dim=0)
        for name in self.scores[problem.steps]:
            tensors[SCORE + name] = torch.stack([at[name] for at in self.scores.values()], dim=1)
        if self.path:
            tensors["path"] = torch.stack(self.path)[None]
        return {name: tensor.cpu().numpy() for name, tensor in tensors.items()} | {
            "score_steps": np.tile(list(self.scores), (self.cells, 1)),
            "steps_per_epoch": np.full(self.cells, problem.steps_per_epoch),
            "seconds": np.full(self.cells, self.seconds / self.cells),
        }

    def _now(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return time.perf_counter()
