"""Helpers that several test modules share."""

import os
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from spgd.planning.params import parse_params
from spgd.planning.plan import make_plan
from spgd.training.job import run_job

ROOT = Path(__file__).parent.parent
REAL_DATA = Path(os.environ.get("SPGD_TEST_DATA", ROOT.parent / "shared/data"))
needs_real_data = pytest.mark.skipif(
    not REAL_DATA.is_dir(),
    reason="no copy of the published data sets; see SPGD_TEST_DATA in the docs",
)
OPTIMIZERS = ["sgd", "adam", "pgd", "rpgd", "spgd"]


def settings(changes=None):
    """The content of params.yaml on the CPU, with `{"moons.steps": 10}`-style changes."""
    content = YAML(typ="safe").load(ROOT / "params.yaml") | {"device": "cpu"}
    for path, value in (changes or {}).items():
        *parents, key = path.split(".")
        block = content
        for parent in parents:
            block = block[parent]
        block[key] = value
    return content


def plan(changes=None):
    return make_plan(parse_params(settings(changes)))


def prepared(name, changes=None):
    return parse_params(settings(changes)).blocks[name].prepare_all()


def trained(name, optimizer, changes=None, workers=1):
    """Each task's traces, from the same calls that the stages make."""
    job = plan(changes)[f"train/{name}-{optimizer}"]
    return run_job(job, prepared(name, changes), workers=workers)[0]
