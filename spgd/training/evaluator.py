"""The loss on a step's batch, whenever an optimizer asks for it. Every evaluation is counted."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from spgd.errors import UserError
from spgd.optim.gradients import total_norm
from spgd.optim.scoring import restoring
from spgd.optim.streams import stream_seed
from spgd.testbeds.core.problem import LossAndGradient, flatten
from spgd.training import devices
from spgd.training.recorder import Recorder
from spgd.training.second_order import hessian_product
from spgd.training.shortcuts import Gradient, Measured, Shortcuts

EVERY_LANE = slice(None)
Value = TypeVar("Value")


class Evaluator:
    """With `flat`, a stack's gradient is one tensor. `watch` is called with each step's first."""

    def __init__(
        self,
        recorder: Recorder,
        seed: int,
        flat: bool,
        clip: float | None,
        watch: Callable[[int], None],
    ) -> None:
        self.recorder, self.problem = recorder, recorder.problem
        self.seed, self.clip, self.watch = seed, clip, watch
        self.measure = Shortcuts(self.problem, partial(_with_norm, self.problem.stacked, flat))

    def begin(self, step: int, batch: Any) -> None:
        self.step, self.batch = step, batch
        self.problem.seed_step(step)

    def gradient(self, lanes: int | slice = EVERY_LANE) -> LossAndGradient:
        """For the whole stack. A step's first is recorded, and `lanes` pay for any other."""
        if self.step < self.recorder.steps:
            return self._again(lanes, lambda: self.measure(self.batch)[0])
        self._seed_dropout()
        measured, self.norm = self.measure(self.batch)
        if self.step == 0 and measured.objective.numel() != self.recorder.cells:
            raise UserError(
                f"{type(self.problem).__name__}.loss must return a value for each of its "
                f"{self.recorder.cells} seeds, not a tensor of shape {(*measured.objective.shape,)}"
            )
        self.recorder.record_step(measured, self.norm)
        self.watch(self.step)
        return measured

    def clip_gradients(self, params: Sequence[Tensor], norm: Tensor | None = None) -> None:
        """As `clip_grad_norm_` does. For a stack, `norm` is that of each cell."""
        if self.clip:
            norm = total_norm([param.grad for param in params]) if norm is None else norm
            factor = (self.clip / (norm + 1e-6)).clamp(max=1)
            for param in params:
                param.grad = None if param.grad is None else param.grad * _per_cell(factor, param)

    def loss(self) -> Tensor:
        self.recorder.count_forward(self.step, 1)
        self._seed_dropout()
        return self.problem.objective(self.batch)[0]

    def losses(self, points: Tensor) -> Tensor:
        """At other positions of a stack, [point, cell, coordinate]."""
        self.recorder.count_forward(self.step, len(points))
        return self.problem.objective_at(self.batch, points)

    def hessian_product(self, vector: Sequence[Tensor]) -> list[Tensor]:
        return self._again(EVERY_LANE, lambda: hessian_product(self.problem, self.batch, vector))

    def _again(self, lanes: int | slice, evaluate: Callable[[], Value]) -> Value:
        """With the same dropout masks, and no second update of batch-norm statistics."""
        self.recorder.evaluations[self.step, lanes] += 1
        if self.problem.pure:
            return evaluate()
        with restoring(self.problem.weights, self.problem.modules()):
            self._seed_dropout()
            return evaluate()

    def _seed_dropout(self) -> None:
        if not self.problem.pure:
            seed = stream_seed(self.seed, "dropout", self.step)
            devices.seed_globally(seed, self.recorder.device)


def _with_norm(stacked: bool, flat: bool, gradient: Gradient, batch: Any) -> Measured:
    """The norm is that of each cell."""
    objective, loss, gradients = gradient(batch)
    if stacked:
        joined = flatten([each for each in gradients if each is not None])
        norm = torch.linalg.vector_norm(joined, dim=1)
        gradients = [joined] if flat else gradients
    else:
        norm = total_norm(gradients)
    return LossAndGradient(objective, loss, gradients), norm


def _per_cell(factor: Tensor, like: Tensor) -> Tensor:
    return factor.view(-1, *[1] * (like.ndim - 1)) if factor.ndim else factor
