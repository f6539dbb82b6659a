"""Handing a problem's weights and gradients to an optimizer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from spgd.errors import UserError
from spgd.optim.perturbed import PerturbedDescent
from spgd.optim.scoring import PointScore
from spgd.study.cell import Traits
from spgd.testbeds.core.problem import LossAndGradient, Problem

Build = Callable[[list[Tensor]], torch.optim.Optimizer]


class Driver:
    """For the built-in optimizers, which call the closure once, first, and step in place."""

    def __init__(self, problem: Problem, build: Build) -> None:
        self.problem = problem
        self.params = self._params()
        self.optimizer = build(self.params)
        self.take_step = self._step_method()

    def step(self, evaluate: Callable[[], LossAndGradient], batch: Any) -> None:
        def closure() -> Tensor:
            measured = evaluate()
            for param, gradient in zip(self.params, measured.gradients, strict=True):
                param.grad = gradient
            return measured.objective

        self._call(closure, batch)

    @contextmanager
    def eval_mode(self) -> Iterator[None]:
        """While the weights are measured."""
        modes = {each: each.training for root in self.problem.modules() for each in root.modules()}
        for module in self.problem.modules():
            module.eval()
        yield
        for module, training in modes.items():
            module.training = training

    @property
    def resumable(self) -> bool:
        return self.problem.pure or self.problem.resumable

    def state(self) -> dict[str, Any]:
        return {
            "tensors": [tensor.detach().clone() for tensor in self._tensors()],
            "optimizer": self.optimizer.state_dict(),
            "random": torch.get_rng_state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        for tensor, saved in zip(self._tensors(), state["tensors"], strict=True):
            tensor.detach().copy_(saved)
        self.optimizer.load_state_dict(state["optimizer"])
        torch.set_rng_state(state["random"])

    def _tensors(self) -> list[Tensor]:
        buffers = (buffer for module in self.problem.modules() for buffer in module.buffers())
        return [*self.problem.weights, *buffers]

    def _step_method(self) -> Callable[..., object]:
        """Without torch's wrapper for hooks and profiling, which is a fifth of a small step."""
        step = type(self.optimizer).step
        return partial(getattr(step, "__wrapped__", step), self.optimizer)

    def _params(self) -> list[Tensor]:
        return [self.problem.position] if self.problem.stacked else self.problem.weights

    def _call(self, closure: Callable[[], Any], batch: Any) -> None:
        for param in self.params:
            param.grad = None
        if not isinstance(self.optimizer, PerturbedDescent):
            self.take_step(closure)
        elif self.problem.pure and self.problem.stacked and self.params[0] is self.problem.position:
            self.take_step(closure, PointScore(partial(self.problem.objective_at, batch)))
        else:
            self.take_step(closure, lambda: self.problem.objective(batch)[0])


class CustomDriver(Driver):
    """For any optimizer. Unless element-wise, it sees one model's weights, layer by layer."""

    def __init__(self, problem: Problem, build: Build, name: str, traits: Traits) -> None:
        self.traits, self.failed = traits, False
        try:
            super().__init__(problem, build)
        except (TypeError, ValueError) as error:
            raise UserError(f"own_optimizers: {name} cannot be built here: {error}") from None
        self.storages = [param.detach() for param in self.params]
        self._switch("train")

    def step(self, evaluate: Callable[[], LossAndGradient], batch: Any) -> None:
        last: list[LossAndGradient] = []

        def closure() -> Tensor:
            self._restore_storage()
            last[:] = [measured := evaluate()]
            for param, gradient in zip(self.params, self._split(measured), strict=True):
                # A copy, since a replayed graph would overwrite what the optimizer keeps.
                param.grad = torch.empty_like(param).copy_(gradient.view_as(param))
            return measured.objective.sum()

        if self.failed or self.traits.closure != "first":
            closure()
        try:
            if not self.failed:
                self._call(closure, batch)
        except Exception:
            # A factorisation or line search may give up on numbers that have overflowed.
            if not last or all(each.square().sum().isfinite() for each in last[0].gradients):
                raise
            self.failed = True
            for param in self.params:
                param.detach().fill_(torch.nan)
        self._restore_storage()

    @contextmanager
    def eval_mode(self) -> Iterator[None]:
        self._switch("eval")
        with super().eval_mode():
            yield
        self._switch("train")

    @property
    def resumable(self) -> bool:
        return super().resumable and self.traits.resumable and not self.failed

    def _step_method(self) -> Callable[..., object]:
        return lambda *closures: self.optimizer.step(*closures)

    def _params(self) -> list[Tensor]:
        if self.traits.elementwise or not self.problem.stacked:
            return super()._params()
        return [nn.Parameter(weight[0]) for weight in self.problem.weights]

    def _split(self, measured: LossAndGradient) -> Any:
        if not self.problem.stacked or len(self.params) == 1:
            return measured.gradients
        return measured.gradients[0][0].split([param.numel() for param in self.params])

    def _call(self, closure: Callable[[], Any], batch: Any) -> None:
        if self.traits.closure == "first":
            super()._call(closure, batch)
        elif self.traits.closure == "later":
            self.take_step(closure)
        else:
            self.take_step()

    def _restore_storage(self) -> None:
        """`p.data = …` gives a weight new memory, where the problem would not see it."""
        for param, storage in zip(self.params, self.storages, strict=True):
            if param.data_ptr() != storage.data_ptr():
                param.data = storage.copy_(param.detach())

    def _switch(self, mode: str) -> None:
        """Schedule-free optimizers keep one point for gradients and another for use."""
        if callable(switch := getattr(self.optimizer, mode, None)):
            switch()
            self._restore_storage()
