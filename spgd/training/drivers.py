"""Handing a problem's weights and gradients to optimizers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from itertools import repeat
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from spgd.optim.perturbed import PerturbedDescent
from spgd.optim.scoring import PointScore, Score
from spgd.optim.stepping import Step, direct_step, is_identical, take_step
from spgd.optim.streams import stream_seed
from spgd.testbeds.core.problem import LossAndGradient, Problem
from spgd.training.averaging import evaluation_switch
from spgd.training.devices import seed_globally
from spgd.training.evaluator import EVERY_LANE, Evaluator
from spgd.training.second_order import attach_graph

Build = Callable[[list[Tensor], int | list[int]], Optimizer]
"""From the weights, and the seed or seeds that they belong to."""
Share = tuple[Tensor, Sequence[Tensor | None]]
"""One seed's loss and gradients, as copies that its optimizer may keep or change."""


class Driver(Protocol):
    problem: Problem
    flat: bool
    """Whether it takes a stack's gradient as one tensor."""
    optimizers: list[Optimizer]
    second_order: bool
    """Whether its optimizers differentiate the gradient."""

    def step(self, evaluator: Evaluator) -> None: ...

    def evaluation_weights(self) -> AbstractContextManager[bool]:
        """A context in which the weights are those to score. It yields whether they differ."""


class StackDriver:
    """One optimizer for all seeds. It is one that is known to couple no two numbers."""

    second_order = False

    def __init__(self, problem: Problem, build: Build, seeds: list[int], by_layer: bool) -> None:
        self.problem = problem
        self.flat = (
            problem.stacked
            and not by_layer
            and (problem.dense_gradients or len(problem.weights) == 1)
        )
        if self.flat:
            self.params = [problem.position]
        elif problem.stacked:
            self.params = [weight.detach().requires_grad_() for weight in problem.weights]
        else:
            self.params = problem.weights
        self.optimizers = [optimizer := build(self.params, seeds if problem.stacked else seeds[0])]
        self.optimizer_step: Step = direct_step(optimizer) or optimizer.step

    def step(self, evaluator: Evaluator) -> None:
        def closure() -> Tensor:
            measured = evaluator.gradient()
            for param, gradient in zip(self.params, measured.gradients, strict=True):
                param.grad = gradient
            evaluator.clip_gradients(self.params, evaluator.norm)
            return measured.objective

        for param in self.params:
            param.grad = None
        if isinstance(self.optimizers[0], PerturbedDescent):
            self.optimizer_step(closure, self._score(evaluator))
        else:
            closure()
            self.optimizer_step()

    @contextmanager
    def evaluation_weights(self) -> Iterator[bool]:
        yield False

    def _score(self, evaluator: Evaluator) -> Score:
        if self.flat and self.problem.pure:
            return PointScore(evaluator.losses)
        if not (self.problem.stacked and self.problem.pure and self.problem.dense_gradients):
            return evaluator.loss

        def losses(*points: Tensor) -> Tensor:
            grouped = (p for group in self.optimizers[0].param_groups for p in group["params"])
            own = dict(zip(grouped, points, strict=True))
            return evaluator.losses(
                torch.cat([own[p].reshape(*own[p].shape[:2], -1) for p in self.params], dim=2)
            )

        return PointScore(losses)


class SeedDriver:
    """For any optimizer. Each seed has its own, which sees that seed's weights layer by layer."""

    def __init__(self, problem: Problem, build: Build, seeds: dict[int, int], graph: bool) -> None:
        """`seeds` maps the lanes that hold a cell to their seeds. `graph` is `create_graph`."""
        self.problem, self.flat, self.second_order = problem, False, graph
        self.runs = [_SeedRun(problem, build, lane, seed, graph) for lane, seed in seeds.items()]
        self.optimizers = [run.optimizer for run in self.runs]

    def step(self, evaluator: Evaluator) -> None:
        # A phase moves the weights before the gradient is taken. Such a run is never stacked.
        perturbs = isinstance(self.optimizers[0], PerturbedDescent)
        # A replayed graph may overwrite this, but not in the lanes of seeds that have yet to move.
        measured = None if perturbs else evaluator.gradient()
        shares = _shares(measured, EVERY_LANE if self.problem.stacked else None) if measured else []
        # What it draws then depends neither on its neighbours nor on an interruption.
        draws = [stream_seed(run.seed, "optimizer", evaluator.step) for run in self.runs]
        for run, seed in zip(self.runs, draws, strict=True):
            seed_globally(seed, evaluator.recorder.device)
            run.step(evaluator, measured, shares[run.lane] if shares else None)

    @contextmanager
    def evaluation_weights(self) -> Iterator[bool]:
        with ExitStack() as stack:
            moved = [stack.enter_context(run.evaluation_weights()) for run in self.runs]
            yield any(moved)


def _shares(measured: LossAndGradient, lanes: slice | None) -> list[Share]:
    """For those lanes of a stack, or for a cell alone. Many at once take a third of the time."""

    def copies(each: Tensor | None) -> Any:
        if each is None:
            return repeat(None)
        return torch.unbind_copy(each[lanes]) if lanes else [each.clone()]

    losses = copies(measured.objective.reshape(-1 if lanes else ()))
    return list(zip(losses, zip(*map(copies, measured.gradients), strict=False), strict=False))


class _SeedRun:
    def __init__(self, problem: Problem, build: Build, lane: int, seed: int, graph: bool) -> None:
        self.lane, self.seed, self.stacked, self.graph = lane, seed, problem.stacked, graph
        self.params, self.failed = problem.weights, False
        if problem.stacked:
            self.params = [nn.Parameter(weight.detach()[lane]) for weight in problem.weights]
            self.position = problem.position.detach()[lane]
        self.storages = [param.detach() for param in self.params]
        seed_globally(stream_seed(seed, "optimizer"), self.params[0].device)
        self.optimizer = build(list(self.params), seed)
        self.switch = evaluation_switch(self.optimizer)
        getattr(self.optimizer, "train", lambda: None)()
        self._restore_storage()

    def step(
        self, evaluator: Evaluator, measured: LossAndGradient | None, own: Share | None
    ) -> None:
        try:
            if not self.failed:
                self._step(evaluator, measured, own)
        except Exception:
            # A factorisation or line search may give up on numbers that have overflowed.
            if not self._has_overflowed():
                raise
            self.failed = True
            for param in self.params:
                param.detach().fill_(torch.nan)
        self._restore_storage()
        if evaluator.step == evaluator.recorder.steps:  # Nothing has taken this step's gradient.
            evaluator.gradient()

    def _step(
        self, evaluator: Evaluator, measured: LossAndGradient | None, own: Share | None
    ) -> None:
        def evaluate() -> Tensor:
            self._restore_storage()
            return self._receive(evaluator, evaluator.gradient(self.lane))

        if measured:
            receive = partial(self._receive, evaluator, measured)
            watch = self._watch if self.stacked else None
            take_step(self.optimizer, self.params, receive(own), evaluate, receive, watch)
        else:
            self.optimizer.zero_grad()
            evaluate.score = evaluator.loss  # type: ignore[attr-defined]
            self.optimizer.step(evaluate)  # type: ignore[arg-type]

    def _receive(
        self, evaluator: Evaluator, measured: LossAndGradient, own: Share | None = None
    ) -> Tensor:
        """Take copies of this seed's gradients, and return its loss."""
        lanes = slice(self.lane, self.lane + 1) if self.stacked else None
        loss, gradients = own or _shares(measured, lanes)[0]
        for param, gradient in zip(self.params, gradients, strict=True):
            if self.stacked and not param.requires_grad:  # Its optimizer has frozen it.
                param.grad = None
            elif gradient is not None and self.stacked and may_have_hooks(param):
                param.grad = None
                param.backward(gradient)  # Autograd runs them, and is slower.
            else:
                param.grad = gradient
        evaluator.clip_gradients(self.params)
        if self.graph:
            attach_graph(self.params, evaluator.hessian_product)
        return loss

    def _watch(self) -> Callable[[], bool]:
        """In a stack, all of a seed's weights can be compared at once."""
        start = self.position.clone()

        def is_unmoved() -> bool:
            self._restore_storage()
            return is_identical(start, self.position)

        return is_unmoved

    @contextmanager
    def evaluation_weights(self) -> Iterator[bool]:
        if not self.switch or self._has_overflowed():
            yield False
            return
        before = [storage.clone() for storage in self.storages]
        with self.switch():
            self._restore_storage()
            yield not all(map(is_identical, before, self.storages))
        self._restore_storage()
        for storage, value in zip(self.storages, before, strict=True):
            storage.copy_(value)  # Switching back is exact only to rounding.

    def _has_overflowed(self) -> bool:
        tensors = (each for param in self.params for each in (param, param.grad))
        return not all(each.square().sum().isfinite() for each in tensors if each is not None)

    def _restore_storage(self) -> None:
        """`p.data = …` gives a weight new memory, where the problem would not see it."""
        for param, storage in zip(self.params, self.storages, strict=True):
            if param.data_ptr() != storage.data_ptr():
                param.data = storage.copy_(param.detach())


def may_have_hooks(param: Tensor) -> bool:
    return bool(
        getattr(param, "_backward_hooks", True)
        or getattr(param, "_post_accumulate_grad_hooks", True)
    )
