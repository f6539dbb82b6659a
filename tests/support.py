"""Helpers that several test modules share."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

from benchmarks.workspace import ROOT, changed_settings
from spgd.study.params import parse_params
from spgd.study.plan import make_plan
from spgd.training.stage import run_stage

REAL_DATA = Path(os.environ.get("SPGD_TEST_DATA", ROOT.parent / "shared/data"))
needs_real_data = pytest.mark.skipif(
    not REAL_DATA.is_dir(),
    reason="no copy of the published data sets; see SPGD_TEST_DATA in the docs",
)
OPTIMIZERS = ["sgd", "adam", "pgd", "rpgd", "spgd"]


def settings(changes=None):
    """The content of params.yaml on the CPU, with `{"moons.steps": 10}`-style changes."""
    return changed_settings({"device": "cpu"} | (changes or {}))


def plan(changes=None):
    return make_plan(parse_params(settings(changes)))


def prepared(name, changes=None, more_seeds=()):
    return parse_params(settings(changes)).blocks[name].prepare_all(more_seeds)


def trained(name, optimizer, changes=None, workers=1):
    """Each task's traces, from the same calls that the stages make."""
    job = plan(changes)[f"train/{name}-{optimizer}"]
    job.pop("tuning", None)
    return run_stage(job, prepared(name, changes), workers=workers)[0]


NO_CONTROLS = {"controls.noise_floor": "none", "controls.equal_compute": "none"}
TINY_IMAGES = NO_CONTROLS | {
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
