"""The weights and the loss of one cell of each full-batch testbed."""

import math
from itertools import pairwise, repeat
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.workspace import plain_task
from spgd.selfcheck.plain_loop import History, Loss, plain_loop
from spgd.store.arrays import Arrays
from spgd.study.cell import Cell
from spgd.training.data import cell_data

Model = tuple[list[Tensor], Loss]
Data = dict[str, Tensor]

FORMULAS = {
    "rastrigin": lambda x: 10 * len(x) + (x**2 - 10 * torch.cos(2 * math.pi * x)).sum(),
    "ackley": lambda x: (
        -20 * torch.exp(-0.2 * (x**2).mean().sqrt())
        - torch.exp(torch.cos(2 * math.pi * x).mean())
        + (20 + math.e)
    ),
    "rosenbrock": lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum(),
}


def function(data: Data, function: str, dimension: int, box: float) -> Model:
    x = (torch.rand(dimension) * 2 * box - box).requires_grad_()
    return [x], lambda: FORMULAS[function](x)


def mlp(widths: list[int]) -> nn.Module:
    layers = [(nn.Linear(inputs, outputs), nn.ReLU()) for inputs, outputs in pairwise(widths)]
    return nn.Sequential(*[layer for pair in layers for layer in pair][:-1])


def classifier(data: Data, hidden: list[int], binary: bool) -> Model:
    x, y = data["train_x"], data["train_y"]
    model = mlp([x.shape[1], *hidden, 1 if binary else int(data["classes"])])
    criterion = nn.BCEWithLogitsLoss() if binary else nn.CrossEntropyLoss()
    target = y.to(x.dtype)[:, None] if binary else y
    return list(model.parameters()), lambda: criterion(model(x), target)


def factorisation(data: Data, rank: int, init_std: float, ridge: float) -> Model:
    rows, columns = data["train_x"].T.contiguous()
    u, v = ((init_std * torch.randn(int(size), rank)).requires_grad_() for size in data["shape"])

    def loss() -> Tensor:
        mse = functional.mse_loss((u[rows] * v[columns]).sum(dim=1), data["train_y"])
        return mse + ridge * (u.square().mean() + v.square().mean())

    return [u, v], loss


def logistic(data: Data, ridge: float, start: list[float]) -> Model:
    x, y, w = data["train_x"], data["train_y"], torch.tensor(start, requires_grad=True)
    x = x.to(w.dtype)
    return [w], lambda: torch.log(1 + torch.exp(-y * (x @ w))).sum() + ridge * w @ w


MODELS: dict[str, Any] = {
    "functions": function,
    "moons": classifier,
    "ablation": classifier,
    "tabular": classifier,
    "completion": factorisation,
    "convex": logistic,
}


def plain_model(testbed: str, setup: dict[str, Any], arrays: Arrays, seed: int) -> Model:
    torch.manual_seed(seed)
    data = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return MODELS[testbed](data, **{name: setup[name] for name in setup if name != "steps"})


def plain_cell(
    testbed: str, task: dict[str, Any], arrays: Arrays, optimizer: str, seed: int
) -> History:
    """Train one cell of a task in the plan."""
    params, loss = plain_model(testbed, task["setup"], arrays, seed)
    steps = repeat(loss, task["setup"]["steps"])
    return plain_loop(params, steps, optimizer, seed, **task["arguments"])


def last_loss(cell: Cell) -> float:
    """Its data must be prepared in this folder."""
    task, name = plain_task(cell), cell.optimizer.name
    return plain_cell(cell.task.testbed, task, cell_data(cell), name, cell.seed).losses[-1]
