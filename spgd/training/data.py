"""The arrays that a cell trains on."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from spgd import paths
from spgd.store.arrays import Arrays
from spgd.store.sources import changed_meanwhile
from spgd.study.cell import Cell

SPLIT = {"train_x", "train_y", "test_x", "test_y"}


def cell_data(cell: Cell) -> Arrays:
    path = (paths.PREPARED / f"{cell.task.prepared.file}.npz").absolute()
    prepared = _open(path, path.stat().st_mtime_ns)
    arrays = {name: prepared[f"{cell.data.group}/{name}"] for name in cell.data.shapes}
    if describe_arrays(arrays)["digest"] != cell.data.digest:
        raise changed_meanwhile(f"the data of {cell.task.name}")
    share = cell.recipe.validation_share
    return validation_split(arrays, share) if share else arrays


def describe_arrays(arrays: Arrays) -> dict[str, Any]:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(repr((name, array.dtype.str, array.shape)).encode())
        digest.update(array.tobytes())
    shapes = {name: array.shape for name, array in arrays.items()}
    return {"digest": digest.hexdigest()[:32], "shapes": shapes}


def validation_split(arrays: Arrays, share: float) -> Arrays:
    """Drop the test part, and put a share of the training part in its place."""
    if not arrays.keys() >= SPLIT:
        return arrays
    order = np.random.default_rng(0).permutation(len(arrays["train_y"]))
    held_out, kept = np.split(order, [max(1, int(share * len(order)))])
    parts = {"train": kept, "test": held_out}
    return arrays | {
        f"{part}_{axis}": arrays[f"train_{axis}"][rows]
        for part, rows in parts.items()
        for axis in "xy"
    }


@lru_cache(maxsize=8)  # With many seeds, the list of a file's members takes long to read.
def _open(path: Path, version: int) -> NpzFile:
    return np.load(path)
