"""Helpers that several test modules share."""

from pathlib import Path

import torch
from ruamel.yaml import YAML

from spgd.planning.params import parse_params
from spgd.planning.plan import make_plan
from spgd.testbeds.core.problem import data_key
from spgd.training.job import run_job

ROOT = Path(__file__).parent.parent
OPTIMIZERS = ["sgd", "adam", "pgd", "rpgd", "spgd"]
CPU = torch.device("cpu")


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
    testbed = parse_params(settings(changes)).blocks[name]
    return {
        data_key(testbed.problem, task.data, seed): testbed.prepare(task.data, seed)
        for task in testbed.tasks()
        for seed in testbed.seeds
    }


def trained(name, optimizer, changes=None, workers=1):
    """Each task's traces, from the same calls that the stages make."""
    job = plan(changes)[f"train/{name}-{optimizer}"]
    return run_job(job, prepared(name, changes), workers=workers)[0]
