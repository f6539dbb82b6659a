"""Classic test functions. The minimum of each is 0."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from spgd.storage import Arrays
from spgd.testbeds.core.problem import Problem, stack_weights
from spgd.testbeds.core.rules import (
    Candidates,
    NonNegative,
    Positive,
    Steps,
    list_of,
    one_of,
    whole,
)
from spgd.testbeds.core.testbed import Hyperparameters, Task, Testbed


def rastrigin(x: Tensor) -> Tensor:
    return 10 * x.shape[-1] + (x.square() - 10 * torch.cos(2 * math.pi * x)).sum(dim=-1)


def ackley(x: Tensor) -> Tensor:
    # The norm's gradient at the origin is 0, where that of a square root is NaN.
    radius = torch.linalg.vector_norm(x, dim=-1) / math.sqrt(x.shape[-1])
    ripple = torch.cos(2 * math.pi * x).mean(dim=-1)
    return 20 * (1 - torch.exp(-0.2 * radius)) + (math.e - torch.exp(ripple))


def rosenbrock(x: Tensor) -> Tensor:
    head, tail = x[..., :-1], x[..., 1:]
    return (100 * (tail - head.square()).square() + (1 - head).square()).sum(dim=-1)


FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    function.__name__: function for function in (rastrigin, ackley, rosenbrock)
}


class Minimisation(Problem):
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
        return self.function(self.weights[0])


@dataclass(frozen=True, kw_only=True)
class FunctionSettings:
    box: Positive
    lr: Positive
    adam_lr: Positive
    amp: NonNegative


@dataclass(frozen=True, kw_only=True)
class Settings(Testbed):
    problem = Minimisation
    compared = ("best_loss",)

    names: Annotated[list[str], list_of(one_of(*FUNCTIONS))]
    dimensions: Annotated[list[int], list_of(whole(2, 100_000))]
    steps: Steps
    n_p: Candidates
    iter_p: Steps
    success_below: Positive
    rastrigin: FunctionSettings
    ackley: FunctionSettings
    rosenbrock: FunctionSettings

    def tasks(self) -> list[Task]:
        return [self._task(name, dimension) for name in self.names for dimension in self.dimensions]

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
