"""Scoring at the weights that an optimizer's authors prescribe, with statistics to match."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim import ASGD, Optimizer

from spgd.optim.perturbed import PerturbedDescent
from spgd.testbeds.core.problem import Problem

REFRESH_BATCHES = 50
"""As the authors of the schedule-free optimizers advise."""

# The methods that put the averaged weights in place and take them out again.
_SWITCHES = (
    ("eval", "train"),
    ("backup_and_load_cache", "clear_and_load_backup"),  # Lookahead's slow weights.
    ("_backup_and_load_cache", "_clear_and_load_backup"),
)


def evaluation_switch(optimizer: Optimizer) -> Callable[[], AbstractContextManager[None]] | None:
    """Makes a context in which its averaged weights are in place, if it has such."""
    if isinstance(optimizer, PerturbedDescent) and optimizer.base:
        return evaluation_switch(optimizer.base)
    if isinstance(optimizer, ASGD):
        return partial(_between, partial(_load_average, optimizer), lambda: None)
    for names in _SWITCHES:
        if all(callable(getattr(optimizer, name, None)) for name in names):
            return partial(_between, *(getattr(optimizer, name) for name in names))
    return None


def running_norms(problem: Problem) -> list[Any]:
    modules = dict.fromkeys(each for root in problem.modules() for each in root.modules())
    return [m for m in modules if m.training and getattr(m, "track_running_stats", False)]


def refresh_statistics(problem: Problem, batches: Sequence[Any]) -> None:
    """Replace the batch-norm statistics by their mean over those batches."""
    norms: list[nn.BatchNorm2d] = running_norms(problem)
    for seen, batch in enumerate({id(each): each for each in batches if norms}.values()):
        for norm in norms:
            norm.momentum = 1 / (seen + 1)
        problem.objective(batch)


@contextmanager
def _between(enter: Callable[[], object], leave: Callable[[], object]) -> Iterator[None]:
    enter()
    yield
    leave()


@torch.no_grad()
def _load_average(optimizer: ASGD) -> None:
    for param, state in optimizer.state.items():
        param.copy_(state.get("ax", param))
