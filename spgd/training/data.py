"""The arrays that a cell trains on."""

import hashlib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from spgd import paths
from spgd.store.arrays import Arrays
from spgd.store.sources import changed_meanwhile
from spgd.study.cell import Cell


def cell_data(cell: Cell) -> Arrays:
    """Other cells may get the same arrays, so they must not be changed."""
    path = (paths.PREPARED / f"{cell.task.prepared.file}.npz").absolute()
    wanted = (cell.data.group, tuple(cell.data.shapes))
    arrays, digest = _read(path, path.stat().st_mtime_ns, *wanted)
    if digest != cell.data.digest:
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
    """Drop the test part. The testbed's validation part takes its place, or else training rows."""
    kept = {name: each for name, each in arrays.items() if not name.startswith("test_")}
    if given := parts(arrays, "val"):
        return kept | {f"test_{name}": arrays[f"val_{name}"] for name in given}
    names = sorted(parts(arrays, "test"))
    held_out, rest = _held_out(arrays, len(arrays[f"train_{names[0]}"]), share)
    return kept | {
        f"{part}_{name}": arrays[f"train_{name}"][rows]
        for part, rows in {"train": rest, "test": held_out}.items()
        for name in names
    }


def _held_out(arrays: Arrays, rows: int, share: float) -> tuple[Any, Any]:
    """The rows to validate on and the others, split as the test part was."""
    count = max(1, int(share * rows))
    if "is_sequence" in arrays:
        return slice(-count, None), slice(-count)
    _, groups = np.unique(arrays.get("row_groups", np.arange(rows)), return_inverse=True)
    ranks = np.argsort(np.random.default_rng(0).permutation(groups.max() + 1))[groups]
    order = np.argsort(ranks, kind="stable")
    # Up to the end of a group, but never the last.
    last = min(ranks[order[count - 1]], ranks.max() - 1)
    cut = np.count_nonzero(ranks <= last)
    return order[:cut], order[cut:]


def parts(names: Iterable[str], part: str) -> set[str]:
    """Such as x and y, for the arrays train_x and train_y."""
    return {name.removeprefix(f"{part}_") for name in names if name.startswith(f"{part}_")}


@lru_cache(maxsize=1)  # All cells of a long text or of images read the same.
def _read(path: Path, version: int, group: str, names: tuple[str, ...]) -> tuple[Arrays, str]:
    arrays = {name: _open(path, version)[f"{group}/{name}"] for name in names}
    return arrays, describe_arrays(arrays)["digest"]


@lru_cache(maxsize=8)  # With many seeds, the list of a file's members takes long to read.
def _open(path: Path, version: int) -> NpzFile:
    return np.load(path)
