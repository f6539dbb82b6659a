"""A copy of this project with other settings, to run DVC in."""

import shutil
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from spgd.store.arrays import Arrays
from spgd.study.cell import Cell
from spgd.study.params import parse_params
from spgd.study.plan import Study
from spgd.study.planner import plan_study
from spgd.study.prepared import write_prepared

ROOT = Path(__file__).parent.parent
PAPER = {"profile": "paper", "images.seeds": []}
SOURCES = [
    "spgd",
    "stages",
    "plots/templates",
    "dvc.yaml",
    ".dvc/config",
    ".dvc/.gitignore",
]
SOURCES += [".dvcignore", ".gitignore", "Makefile"]


def changed_settings(changes: dict[str, Any], root: Path = ROOT) -> dict[str, Any]:
    """The content of params.yaml, with `{"moons.steps": 10}`-style changes."""
    content = YAML(typ="safe").load(root / "params.yaml")
    for path, value in changes.items():
        *parents, key = path.split(".")
        block = content
        for parent in parents:
            block = block[parent]
        block[key] = value
    return content


def change_params(root: Path, changes: dict[str, Any]) -> None:
    YAML().dump(changed_settings(changes, root), root / "params.yaml")


def copy_sources(root: Path) -> None:
    for name in SOURCES:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if (ROOT / name).is_dir():
            skipped = shutil.ignore_patterns("__pycache__")
            shutil.copytree(
                ROOT / name, root / name, symlinks=True, ignore=skipped, dirs_exist_ok=True
            )
        else:
            shutil.copy(ROOT / name, root / name)


def planned(name: str, changes: dict[str, Any], groups: dict[str, Arrays] | None = None) -> Study:
    """Do in this folder what the stages before training do for a testbed, or with those arrays."""
    params = parse_params(changed_settings(changes))
    study, block = plan_study(params), params.blocks[name]
    others = study.testbeds[name].other_seeds
    groups = groups or block.testbed.prepare_all(others)
    write_prepared(name, block.testbed, groups, block.recipe.batch_size, others)
    return study


def plain_task(cell: Cell) -> dict[str, Any]:
    """What the plain loop needs to know of a cell."""
    return {"setup": cell.task.setup, "arguments": cell.optimizer.arguments}
