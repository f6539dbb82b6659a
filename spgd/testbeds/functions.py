"""Classic test functions. The minimum of each is 0."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from spgd.store.arrays import Arrays
from spgd.study.rules import (
    Amplitude,
    Candidates,
    Interval,
    Positive,
    Rate,
    Steps,
    integer,
    list_of,
    one_of,
)
from spgd.testbeds.core.formulas import FUNCTIONS
from spgd.testbeds.core.problem import LossAndGradient, Problem, stack_weights
from spgd.testbeds.core.testbed import Hyperparameters, Task, Testbed

# Scoring takes about this many coordinates at a time, which stay in the CPU's cache.
BLOCK = 100_000


class Minimisation(Problem):
    pure = dense_gradients = replayable = True

    def __init__(
        self,
        seeds: Sequence[int],
        data: Sequence[Arrays],
        device: torch.device,
        *,
        steps: int,
        function: str,
        dimension: int,
        box: float,
    ) -> None:
        self.steps, self.function = steps, FUNCTIONS[function]
        draws = (torch.rand(dimension, generator=torch.Generator().manual_seed(s)) for s in seeds)
        self.weights = stack_weights(([draw * 2 * box - box] for draw in draws), device)

    def loss(self, batch: None) -> Tensor:
        return self.function.value(self.weights[0])

    def loss_and_gradient(self, batch: None) -> LossAndGradient:
        value, gradient = self.function.value_and_gradient(self.weights[0])
        return LossAndGradient(value, value, [gradient])

    def objective_at(self, batch: None, points: Tensor) -> Tensor:
        if points.numel() <= BLOCK:
            return self.function.value(points)
        blocks = points.split(math.ceil(BLOCK / points[0].numel()))
        return torch.cat([self.function.value(block) for block in blocks])


@dataclass(frozen=True, kw_only=True)
class FunctionSettings:
    box: Positive
    lr: Rate = None
    adam_lr: Rate = None
    amp: Amplitude = None


@dataclass(frozen=True, kw_only=True)
class Settings(Testbed):
    problem = Minimisation
    compared = ("best_loss", "success")
    fresh_data = True

    names: Annotated[list[str], list_of(one_of(*FUNCTIONS))]
    dimensions: Annotated[list[int], list_of(integer(2, 100_000))]
    steps: Steps
    n_p: Candidates = None
    iter_p: Interval = None
    success_below: Positive
    rastrigin: FunctionSettings
    ackley: FunctionSettings
    rosenbrock: FunctionSettings
    peaks: FunctionSettings = FunctionSettings(box=3.0, lr=0.01, adam_lr=0.1, amp=2.5)
    easom: FunctionSettings = FunctionSettings(box=10.0, lr=0.1, adam_lr=0.1, amp=5.0)
    levi13: FunctionSettings = FunctionSettings(box=10.0, lr=0.001, adam_lr=0.05, amp=2.5)
    dropwave: FunctionSettings = FunctionSettings(box=5.12, lr=0.005, adam_lr=0.05, amp=1.0)

    def tasks(self) -> list[Task]:
        return [
            self._task(name, dimension)
            for name in self.names
            for dimension in ([2] if FUNCTIONS[name].planar else self.dimensions)
        ]

    def _task(self, name: str, dimension: int) -> Task:
        own: FunctionSettings = getattr(self, name)
        return Task(
            name=f"{name}-{dimension}",
            data=f"{name}-{dimension}",
            hyper=Hyperparameters(
                lr=own.lr, adam_lr=own.adam_lr, amp=own.amp, n_p=self.n_p, iter_p=self.iter_p
            ),
            setup={"steps": self.steps, "function": name, "dimension": dimension, "box": own.box},
            path_every=1 if dimension == 2 else None,
        )
