"""The file that a training stage leaves: raw traces, from which all metrics are derived."""

import json
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from spgd.errors import UserError
from spgd.store.arrays import Arrays, read_groups, write_groups

FORMAT = 1
SCORE = "score."
_HEADER = ".header"

# Besides a task's own traces, a file may hold these under the name `variant:task`.
NUDGED = "nudged"
"""SGD from weights one rounding unit away."""
LONGER = "longer"
"""SGD with a step for each of the candidate's evaluations."""
TUNED = "tuned"
TUNED_NUDGED = "tuned-nudged"
TRIALS = "trials"
"""The search behind `TUNED`, with the trials along axis 0."""
VARIANTS = (NUDGED, LONGER, TUNED, TUNED_NUDGED)

_FIRST_SEEDS_ONLY = ("path", "final_weights")


def group(variant: str, task: str) -> str:
    return f"{variant}:{task}" if variant else task


def ungroup(name: str) -> tuple[str, str]:
    variant, _, task = name.partition(":")
    return (variant, task) if variant in VARIANTS else ("", name)


def cells(traces: Arrays) -> Iterator[Arrays]:
    """The traces of each seed, without those that only the first seeds have."""
    for cell in range(len(traces["seed"])):
        yield {name: each[cell] for name, each in traces.items() if name not in _FIRST_SEEDS_ONLY}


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


def read_results(path: Path, groups: Collection[str]) -> tuple[dict[str, Arrays], dict[str, Any]]:
    traces = read_groups(path, {_HEADER, *groups})
    header = json.loads(traces.pop(_HEADER)["json"].item())
    if header["format"] > FORMAT:
        raise UserError(f"{path} has result format {header['format']}; upgrade spgd to read it")
    return traces, header["provenance"]
