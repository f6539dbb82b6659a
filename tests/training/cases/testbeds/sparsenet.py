"""An embedding with sparse gradients."""

from dataclasses import dataclass

import torch
from torch import nn

from spgd.testbed import Hyperparameters, Problem, Task, Testbed


class Net(Problem):
    stacked = False

    def __init__(self, seeds, data, device, *, steps):
        self.steps = steps
        self.table = nn.Embedding(20, 3, sparse=True)
        self.weights = list(self.table.parameters())

    def loss(self, batch):
        return self.table(torch.tensor([1, 1, 4, 7])).square().mean()


@dataclass(frozen=True, kw_only=True)
class Settings(Testbed, Hyperparameters):
    problem = Net
    compared = ("final_loss",)
    steps: int

    def tasks(self):
        return [Task(name="sparsenet", data="sparsenet", hyper=self, setup={"steps": self.steps})]
