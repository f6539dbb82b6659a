"""A user's optimizer or `nn.Module` beside a plain loop, on 30 seeds of a small network."""

import argparse
from contextlib import chdir
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.optim.lr_scheduler import CosineAnnealingLR

from benchmarks.plain.models import mlp
from benchmarks.timing import HEADER, Timing, plain, print_header, print_pair, product, timed
from benchmarks.workspace import planned
from spgd.datasets.catalog import CATALOG
from spgd.datasets.sources import Access, fetch
from spgd.optim.streams import stream
from spgd.store.loading import resolve
from spgd.study.cell import Cell
from spgd.study.rounds import task_cells
from spgd.training.data import cell_data

HIDDEN = [32, 32]
WINE = {
    "device": "cpu",
    "testbeds": ["tabular"],
    "tuning.tasks": "none",
    "tabular.datasets": ["wine"],
    "tabular.hidden": HIDDEN,
    "tabular.seeds": 30,
    "tabular.max_seeds": None,
    "tabular.steps": 1000,
}
RECIPE = {"tabular.schedule": "cosine", "tabular.clip": 1, "tabular.batch_size": 32}


def built_in(*names: str) -> dict[str, Any]:
    return {"optimizers": [*names], "candidate": names[0]}


def own(path: str) -> dict[str, Any]:
    return built_in("mine") | {"own_optimizers": {"mine": {"path": path}}}


def module(inputs: int, outputs: int) -> nn.Module:
    return mlp([inputs, *HIDDEN, outputs])


def regularised(inputs: int, outputs: int) -> nn.Module:
    hidden = (nn.Linear(inputs, 48), nn.BatchNorm1d(48), nn.GELU(), nn.Dropout(0.1))
    return nn.Sequential(*hidden, nn.Linear(48, outputs))


class Normalised(torch.optim.Optimizer):
    """Momentum with steps of one length in each layer: light, but not element-wise."""

    def __init__(self, params: Any, lr: float = 0.01) -> None:
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for param in group["params"]:
                if not (state := self.state[param]):
                    state["momentum"] = torch.zeros_like(param)
                momentum = state["momentum"].lerp_(param.grad, 0.1)
                param.addcdiv_(momentum, momentum.norm() + 1e-8, value=-group["lr"])


NORMALISED = own("benchmarks.custom:Normalised")
MODULE = {"tabular.model": "benchmarks.custom:module"}
CASES = {
    "`adamw`": built_in("adamw"),
    "`muon`": built_in("muon"),
    "torch's RMSprop": own("torch.optim.RMSprop"),
    "pytorch_optimizer's Lamb": own("pytorch_optimizer.Lamb"),
    "A module, `adamw`": MODULE | built_in("adamw"),
    "With batch norm and dropout": {"tabular.model": "benchmarks.custom:regularised"}
    | built_in("adamw"),
}


def plain_cell(cell: Cell) -> float:
    data, recipe, steps = cell_data(cell), cell.recipe, cell.task.setup["steps"]
    x, y = torch.from_numpy(data["train_x"]), torch.from_numpy(data["train_y"])
    build = resolve(cell.task.models[0]) if cell.task.models else module
    torch.manual_seed(cell.seed)
    model = build(x.shape[1], int(data["classes"]))
    optimizer = resolve(cell.optimizer.path)(model.parameters(), **cell.optimizer.arguments)
    scheduler = recipe.is_scheduled and CosineAnnealingLR(optimizer, steps)
    orders = (torch.randperm(len(y), generator=stream(cell.seed, "order", n)) for n in range(steps))
    batches = (rows for order in orders for rows in order.split(recipe.batch_size or len(y)))
    for _ in range(steps):
        rows = next(batches) if recipe.batch_size else slice(None)
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(x[rows]), y[rows])
        loss.backward()
        if recipe.clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), recipe.clip)
        optimizer.step()
        if scheduler:
            scheduler.step()
    return loss.item()


def timings(changes: dict[str, Any]) -> tuple[Timing, Timing]:
    """The plain loop's, and ours."""
    with TemporaryDirectory() as folder, chdir(folder):
        fetch(wine := CATALOG["wine"], Access(), wine.path)
        study = planned("tabular", WINE | changes)
        (task,) = task_cells(study, study.testbeds["tabular"])
        cells = [cell for name in task.task.arguments for cell in task.cells(name)]
        return timed(plain, plain_cell, cells), timed(product, cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--recipe", action="store_true", help="minibatches, a schedule and clipping"
    )
    recipe = RECIPE if parser.parse_args().recipe else {}
    print_header(*HEADER)
    for name, changes in CASES.items():
        print_pair(name, *timings(changes | recipe))
