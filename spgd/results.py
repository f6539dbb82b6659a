"""The file that a training stage leaves: raw traces, from which all metrics are derived."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from spgd.errors import UserError
from spgd.storage import Arrays, read_groups, write_groups

FORMAT = 1
SCORE = "score."
_HEADER = ".header"


def join(parts: Iterable[Arrays]) -> Arrays:
    """Put the traces of several groups of seeds together. Axis 0 of every array is the seed."""
    columns: dict[str, list[np.ndarray]] = {}
    for part in parts:
        for name, array in part.items():
            columns.setdefault(name, []).append(array)
    return {name: np.concatenate(arrays) for name, arrays in columns.items()}


def write_results(path: Path, traces: dict[str, Arrays], provenance: dict[str, str]) -> None:
    """Save the traces of each task, with a record of what produced them."""
    header = json.dumps({"format": FORMAT, "provenance": provenance})
    write_groups(path, {_HEADER: {"json": np.array(header)}, **traces})


def read_results(path: Path) -> tuple[dict[str, Arrays], dict[str, Any]]:
    traces = read_groups(path)
    header = json.loads(traces.pop(_HEADER)["json"].item())
    if header["format"] > FORMAT:
        raise UserError(f"{path} has result format {header['format']}; upgrade spgd to read it")
    return traces, header["provenance"]
