"""Custom optimizers and the recipe beside a plain loop, on 30 seeds of a small network."""

import argparse
from contextlib import chdir
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.optim.lr_scheduler import CosineAnnealingLR

from benchmarks.plain.models import mlp
from benchmarks.timing import HEADER, print_header, print_pair, product, timed
from benchmarks.workspace import planned
from spgd.optim.streams import stream
from spgd.store.loading import resolve
from spgd.study.cell import Cell
from spgd.study.rounds import task_cells
from spgd.training.data import cell_data

CHANGES = {
    "device": "cpu",
    "optimizers": ["mine"],
    "candidate": "mine",
    "moons.samples": 250,
    "moons.seeds": 30,
    "moons.steps": 500,
}
RECIPE = {"moons.schedule": "cosine", "moons.clip": 1, "moons.batch_size": 32}


def plain(cells: list[Cell]) -> list[float]:
    return list(map(_plain_cell, cells))


def _plain_cell(cell: Cell) -> float:
    data, recipe, steps = cell_data(cell), cell.recipe, cell.task.setup["steps"]
    x, y = torch.from_numpy(data["train_x"]), torch.from_numpy(data["train_y"]).float()
    torch.manual_seed(cell.seed)
    model = mlp([2, *cell.task.setup["hidden"], 1])
    optimizer = resolve(cell.optimizer.path)(model.parameters(), **cell.optimizer.arguments)
    scheduler = recipe.is_scheduled and CosineAnnealingLR(optimizer, steps)
    orders = (torch.randperm(len(y), generator=stream(cell.seed, "order", n)) for n in range(steps))
    batches = (rows for order in orders for rows in order.split(recipe.batch_size or len(y)))
    for _ in range(steps):
        rows = next(batches) if recipe.batch_size else slice(None)
        optimizer.zero_grad()
        loss = functional.binary_cross_entropy_with_logits(model(x[rows])[:, 0], y[rows])
        loss.backward()
        if recipe.clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), recipe.clip)
        optimizer.step()
        if scheduler:
            scheduler.step()
    return loss.item()


def compare(title: str, changes: dict[str, Any]) -> None:
    with TemporaryDirectory() as folder, chdir(folder):
        study = planned("moons", CHANGES | changes)
        (task,) = task_cells(study, study.testbeds["moons"])
        cells = task.cells(study.candidate)
        theirs, ours = timed(plain, cells), timed(product, cells)
    same = np.isclose(theirs.final_losses, ours.final_losses, 1e-3, 1e-5)
    print_pair(title, theirs, ours, f"{same.sum()}/{same.size}")


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    print_header(*HEADER)
    optimizers: dict[str, dict[str, Any]] = {
        "adamw": {"optimizers": ["adamw"], "candidate": "adamw"},
        "muon": {"optimizers": ["muon"], "candidate": "muon"},
        "torch's RMSprop": {"own_optimizers": {"mine": {"path": "torch.optim.RMSprop"}}},
        "Lamb": {"own_optimizers": {"mine": {"path": "pytorch_optimizer.Lamb"}}},
    }
    for name, changes in optimizers.items():
        compare(name, changes)
        compare(f"{name}, with the recipe", changes | RECIPE)
