"""Faster ways to a gradient, each held against the eager one before it is relied on."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from spgd.errors import explain, say_once
from spgd.optim.scoring import random_states
from spgd.testbeds.core.problem import LossAndGradient, Problem
from spgd.training import devices
from spgd.training.clock import clock
from spgd.training.cuda_graph import WARM_UP_CALLS, CudaGraph, batch_shapes

Gradient = Callable[[Any], LossAndGradient]
Measured = tuple[LossAndGradient, Tensor]
"""With the gradient's norm."""
Measure = Callable[[Any], Measured]

CHECKED_STEPS = 3
# The relative errors that are allowed. Other kernels may round as much again as the precision does.
SAME_KERNELS, OTHER_KERNELS, ROUNDINGS = 1e-3, 0.05, 3
COMPILING = "compiling"

dropped: list[tuple[type, str]] = []
"""Each time that a problem has had to do without a shortcut in this process."""


class Shortcut(NamedTuple):
    name: str
    measure: Measure
    same_kernels: bool


class Disagreement(Exception):
    """A shortcut's numbers are not the eager ones."""


class Shortcuts:
    """Stands in for the problem's gradient, and takes the fastest way that has not failed."""

    def __init__(self, problem: Problem, with_norm: Callable[[Gradient, Any], Measured]) -> None:
        self.problem, self.with_norm = problem, with_norm
        self.eager: Measure = partial(with_norm, problem.loss_and_gradient)
        self.left, self.checked = list[Shortcut](), Counter[tuple]()
        graphs = problem.replayable and devices.records_graphs(problem.weights[0].device)
        gradient = problem.compiled_gradient()
        if gradient and (failure := (type(problem), COMPILING)) in dropped:
            dropped.append(failure)  # Finding that out again would take as long as compiling.
        elif gradient:
            compiled = partial(with_norm, gradient)
            self.left += [Shortcut(COMPILING, CudaGraph(compiled) if graphs else compiled, False)]
        if graphs:
            self.left += [Shortcut("a CUDA graph", CudaGraph(self.eager), True)]

    def __call__(self, batch: Any) -> Measured:
        while self.left and self.checked[batch_shapes(batch)] < CHECKED_STEPS:
            if self._passes(self.left[0], batch):
                self.checked[batch_shapes(batch)] += 1
                break
            dropped.append((type(self.problem), self.left.pop(0).name))
            self.checked.clear()
        return (self.left[0].measure if self.left else self.eager)(batch)

    def _passes(self, shortcut: Shortcut, batch: Any) -> bool:
        if (device := self.problem.weights[0].device).type == "cuda":
            torch.cuda.synchronize(device)  # Or steps that are queued would run off the clock.
        with clock.paused():
            expected = self._trial(self.eager, batch)
            allowed = self._allowed_errors(shortcut, expected, batch)
            try:
                # So often that it is never a real step that compiles or records.
                for _ in range(WARM_UP_CALLS + 1):
                    _compare(self._trial(shortcut.measure, batch), expected, allowed)
            except Exception as error:
                # With fewer cells at once it may fit, and the eager kernels would round otherwise.
                if devices.is_out_of_memory(error) and not shortcut.same_kernels:
                    raise
                name = type(self.problem).__name__
                say_once(f"{name} goes on without {shortcut.name}, which gave {explain(error)}")
                return False
        return True

    def _allowed_errors(self, shortcut: Shortcut, eager: list[Tensor], batch: Any) -> list[Tensor]:
        if shortcut.same_kernels:
            return [SAME_KERNELS * each.norm() for each in eager]
        exact = eager
        if self.problem.precision != "float32":
            unrounded = partial(self.problem._differentiate, self.problem.objective)
            exact = self._trial(partial(self.with_norm, unrounded), batch)
        return [
            OTHER_KERNELS * ours.norm() + ROUNDINGS * (ours - theirs).norm()
            for ours, theirs in zip(eager, exact, strict=True)
        ]

    def _trial(self, measure: Measure, batch: Any) -> list[Tensor]:
        """All that an evaluation returns or changes, and then its changes are undone."""
        buffers = [each for module in self.problem.modules() for each in module.buffers()]
        before = [each.clone() for each in buffers]
        restorers = random_states({self.problem.weights[0].device})
        try:
            (objective, loss, gradients), norm = measure(batch)
            outputs = [objective, loss, norm, *(g for g in gradients if g is not None), *buffers]
            return [each.to_dense().to(torch.float64, copy=True) for each in outputs]
        finally:
            for buffer, value in zip(buffers, before, strict=True):
                if not torch.equal(buffer, value):  # A constant may not be writable.
                    buffer.copy_(value)
            for restore in restorers:
                restore()


def _compare(ours: Sequence[Tensor], eager: Sequence[Tensor], allowed: Sequence[Tensor]) -> None:
    errors = torch.stack([(a - b).norm() for a, b in zip(ours, eager, strict=True)])
    limits = torch.stack(list(allowed))
    # Once the eager numbers have overflowed, there is nothing to agree with.
    if (wrong := limits.isfinite() & ~(errors <= limits)).any():
        raise Disagreement(f"{int(wrong.sum())} of {len(wrong)} tensors differ from the eager ones")
