"""nanoGPT's recipe for a CPU, on Tiny Shakespeare: the test loss, and the time of a cell.

It downloads the text, unless it is given a folder that holds shakespeare/input.txt.
"""

import argparse
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch.nn import functional

from benchmarks.timing import plain, print_header, print_row, timed
from benchmarks.workspace import planned
from spgd.datasets.catalog import CATALOG
from spgd.datasets.sources import Access, fetch
from spgd.optim.baselines import adamw
from spgd.running.local import Local
from spgd.running.process import tune_process
from spgd.running.workers import usable_cores
from spgd.store.cells import Store
from spgd.study.cell import Cell
from spgd.study.rounds import task_cells
from spgd.testbeds.core.gpt import GPT
from spgd.training.data import cell_data
from spgd.training.schedule import rate_share
from spgd.training.stacks import arrange

CHANGES = {
    "profile": "paper",
    "device": "cpu",
    "testbeds": ["language"],
    "images.seeds": [],
    "optimizers": ["adamw"],
    "language.dataset": "tiny-shakespeare",
    "language.seeds": usable_cores(),
}
TEST_BATCHES = 200


def plain_cell(cell: Cell) -> float:
    """In float32, and scored once, on random batches."""
    setup, data = cell.task.setup, cell_data(cell)
    train, test = (torch.from_numpy(data[part]).long() for part in ("train_y", "test_y"))
    context, shape = setup["context"], {name: setup[name] for name in ("layers", "heads", "width")}
    torch.manual_seed(cell.seed)
    model = GPT(int(data["vocabulary"]), context, **shape)
    optimizer = adamw(model.parameters(), peak := cell.optimizer.arguments["lr"])

    def loss(text: torch.Tensor) -> torch.Tensor:
        starts = torch.randint(len(text) - context, (setup["batch_size"],))
        tokens = torch.stack([text[start : start + context + 1] for start in starts])
        return functional.cross_entropy(
            model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten()
        )

    for step in range(setup["steps"]):
        for group in optimizer.param_groups:
            group["lr"] = peak * rate_share(cell.recipe, step, setup["steps"])
        optimizer.zero_grad()
        loss(train).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    with torch.no_grad():
        return float(np.mean([loss(test) for _ in range(TEST_BATCHES)]))


def product(cells: list[Cell]) -> list[float]:
    tune_process()
    list(Local().train(arrange(cells), lambda done: None))
    return [Store().results(cell)[0].traces["score.test_loss"][-1] for cell in cells]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("local_dir", nargs="?", type=lambda name: str(Path(name).resolve()))
    access = Access(parser.parse_args().local_dir)
    with TemporaryDirectory() as folder, chdir(folder):
        fetch(text := CATALOG["tiny-shakespeare"], access, text.path)
        study = planned("language", CHANGES)
        cells = task_cells(study, study.testbeds["language"])[0].cells("adamw")
        print_header("Training", "Cells", "For each", "Test loss")
        for name, (seconds, losses) in (
            ("Plain loop", timed(plain, plain_cell, cells)),
            ("spgd", timed(product, cells)),
        ):
            each = f"{seconds / len(losses):.1f} s"
            print_row(name, str(len(losses)), each, ", ".join(f"{y:.3f}" for y in losses))
