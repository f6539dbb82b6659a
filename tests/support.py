"""Helpers that several test modules share."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

from benchmarks.workspace import ROOT, changed_settings, planned
from spgd.errors import Stopped
from spgd.running.local import Local
from spgd.running.update import Update
from spgd.store.cells import Store
from spgd.store.checkpoints import Checkpoint
from spgd.store.loading import resolve
from spgd.store.results import join
from spgd.study.params import parse_params
from spgd.study.planner import plan_study
from spgd.study.rounds import task_cells
from spgd.training.stacks import arrange
from spgd.training.trainer import train_stack

REAL_DATA = Path(os.environ.get("SPGD_TEST_DATA", ROOT.parent / "shared/data"))
needs_real_data = pytest.mark.skipif(
    not REAL_DATA.is_dir(),
    reason="no copy of the published data sets; see SPGD_TEST_DATA in the docs",
)
OPTIMIZERS = ["sgd", "adam", "pgd", "rpgd", "spgd"]
_SEQUENTIAL = ("functions", "moons", "tabular", "completion", "saddle", "convex")
PLAIN = {"device": "cpu", "tuning.tasks": "none"} | {f"{n}.max_seeds": None for n in _SEQUENTIAL}


def settings(changes=None):
    """The content of params.yaml, with `{"moons.steps": 10}`-style changes to `PLAIN`."""
    return changed_settings(PLAIN | (changes or {}))


def plan(changes=None):
    return plan_study(parse_params(settings(changes)))


def prepared(name, changes=None, more_seeds=()):
    return parse_params(settings(changes)).blocks[name].testbed.prepare_all(more_seeds)


def cells_of(name, optimizer, changes=None, data=None):
    """Prepare a testbed in this folder, and return the optimizer's cells on each task."""
    study = planned("convex" if name == "solvers" else name, PLAIN | (changes or {}), data)
    tasks = (
        each for each in task_cells(study, study.testbeds[name]) if optimizer in each.task.arguments
    )
    return {each.task.name: each.cells(optimizer) for each in tasks}


def train_cells(cells):
    """In this process, and without the store. Return the traces with the seeds along axis 0."""
    traces = {}
    for stack in arrange(cells):
        task = stack.first.task
        trained, _ = resolve(task.trainer)(stack, task.device)
        traces |= {cell.seed: each for cell, each in zip(stack.cells, trained, strict=True)}
    return join(traces[cell.seed] for cell in cells)


def resumed(stack, after):
    """Stop a stack after that many reports of progress, and train it again. Return its traces."""
    reports = []
    with pytest.raises(Stopped):
        checkpoint = Checkpoint(stack.cells, "cpu", lambda: len(reports) >= after)
        train_stack(stack, "cpu", reports.append, checkpoint)
    return train_stack(stack, checkpoint=Checkpoint(stack.cells, "cpu", lambda: False))[0]


def trained(name, optimizer, changes=None, data=None):
    by_task = cells_of(name, optimizer, changes, data)
    return {task: train_cells(cells) for task, cells in by_task.items()}


def updated(name, changes, data=None, executor=Local):
    """What the stages up to `train` do, for a study of one testbed. Return it and the update."""
    alone = {"testbeds": [name], "images.seeds": []} if name != "images" else {"testbeds": []}
    study = planned(name, PLAIN | changes | alone, data)
    update = Update(study, Store())
    update.train_missing(executor)
    update.write_results()
    return study, update


NO_CONTROLS = {"controls.noise_floor": "none", "controls.equal_compute": "none"}
TINY_IMAGES = NO_CONTROLS | {
    "images.adam_lr": 1e-4,
    "images.batch_size": 8,
    "images.epochs": 2,
    "images.iter_p": 2,
    "images.n_p": 2,
    "images.padding": 2,
    "images.flip": True,
}


def tiny_images():
    rng = np.random.default_rng(0)
    pixels, labels = rng.integers(0, 256, (26, 8, 8, 3), dtype=np.uint8), np.arange(26) % 2
    return {
        "train_x": pixels[:20],
        "train_y": labels[:20],
        "test_x": pixels[20:],
        "test_y": labels[20:],
        "mean": np.full(3, 128, np.float32),
        "std": np.full(3, 64, np.float32),
    }


def examples(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
