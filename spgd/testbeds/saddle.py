"""A strict saddle: the positive control, which gradient descent leaves at a known step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from spgd.store.arrays import Arrays
from spgd.study.rules import Positive, Steps, integer, list_of, number
from spgd.testbeds.core.problem import LossAndGradient, Problem, stack_weights
from spgd.testbeds.core.testbed import Hyperparameters, Task, Testbed


class StrictSaddle(Problem):
    """A double well along the first coordinate, made of parabolas, and a bowl along the rest.

    The wells' floors lie at ±1. Within ±1/2 the function is exactly quadratic, so each step of
    gradient descent multiplies the first coordinate by `1 + lr * unstable`.
    """

    pure = dense_gradients = replayable = True

    def __init__(
        self,
        seeds: Sequence[int],
        data: Sequence[Arrays],
        device: torch.device,
        *,
        steps: int,
        dimension: int,
        unstable: float,
        stable: float,
        init_std: float,
    ) -> None:
        self.steps, self.unstable, self.stable = steps, unstable, stable
        rngs = (torch.Generator().manual_seed(seed) for seed in seeds)
        starts = ([init_std * torch.randn(dimension, generator=rng)] for rng in rngs)
        self.weights = stack_weights(starts, device)

    def loss(self, batch: None) -> Tensor:
        return self._value(self.weights[0])

    def loss_and_gradient(self, batch: None) -> LossAndGradient:
        x = self.weights[0]
        first, gradient = x[:, 0], self.stable * x
        gradient[:, 0] = self.unstable * torch.where(
            first.abs() < 0.5, -first, first - first.sign()
        )
        return LossAndGradient(value := self._value(x), value, [gradient])

    def objective_at(self, batch: None, points: Tensor) -> Tensor:
        return self._value(points)

    def scores(self) -> dict[str, Tensor]:
        return {"offset": self.weights[0][:, 0].abs()}

    def _value(self, x: Tensor) -> Tensor:
        offset, rest = x[..., 0].abs(), x[..., 1:]
        well = torch.where(offset < 0.5, 0.5 - offset.square(), (offset - 1).square())
        return self.unstable / 2 * well + self.stable / 2 * rest.square().sum(dim=-1)


@dataclass(frozen=True, kw_only=True)
class Settings(Testbed, Hyperparameters):
    problem = StrictSaddle
    compared = ("escape_step",)
    fresh_data = True
    starts_on_plateau = True
    tunable = False

    dimensions: Annotated[list[int], list_of(integer(2, 100_000))]
    unstable: Positive
    stable: Positive
    # Within these two limits, the closed form holds.
    init_std: Annotated[float, number("above 0 and at most 1e-5", lambda std: 0 < std <= 1e-5)]
    escape_drop: Annotated[float, number("from 0.01 to 0.4", lambda drop: 0.01 <= drop <= 0.4)]
    steps: Steps

    def tasks(self) -> list[Task]:
        setup = {name: getattr(self, name) for name in ("steps", "unstable", "stable", "init_std")}
        return [
            Task(name=f"saddle-{d}", data=f"saddle-{d}", hyper=self, setup=setup | {"dimension": d})
            for d in self.dimensions
        ]
