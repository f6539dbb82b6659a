"""A branch that runs on one step in four, so its gradient is None on the others."""

from dataclasses import dataclass

import torch
from torch import nn

from spgd.testbed import Hyperparameters, Problem, Task, Testbed


class Net(Problem):
    stacked = False

    def __init__(self, seeds, data, device, *, steps):
        self.steps = steps
        self.x = torch.randn(32, 4)
        self.y = self.x.sum(1, keepdim=True)
        self.main, self.branch = nn.Linear(4, 1), nn.Linear(4, 1)
        self.weights = [*self.main.parameters(), *self.branch.parameters()]

    def batches(self):
        return range(self.steps)

    def loss(self, batch):
        out = self.main(self.x) + (self.branch(self.x) if batch % 4 == 3 else 0)
        return (out - self.y).square().mean()

    def scores(self):
        return {"full_mse": self.loss(3)}


@dataclass(frozen=True, kw_only=True)
class Settings(Testbed, Hyperparameters):
    problem = Net
    compared = ("full_mse",)
    better = {"full_mse": "lower"}  # noqa: RUF012
    steps: int

    def tasks(self):
        return [Task(name="skipnet", data="skipnet", hyper=self, setup={"steps": self.steps})]
