"""A run as it is handed to the store, and as it comes back."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from spgd.study.cell import TUNED

KEY_TAG = "spgd.key"
LIVE_TAG = "spgd.live"
SHOWN_TAG = "spgd.shown"
"""When a live run last got new points."""
CONTROLS, REPORTS = "spgd/controls", "spgd/reports"
ENDED = ("FINISHED", "FAILED")
MAX_KEY, MAX_VALUE = 240, 6000

Point = tuple[str, int, float]
"""Metric, step and value, which is finite."""


@dataclass
class Record:
    """A run to be logged. Records with the same key are the same run."""

    key: str
    name: str
    params: dict[str, Any]
    points: Iterable[Point]
    """They are read only if the run is new."""
    tags: dict[str, str]
    artifacts: dict[Path, str | None] = field(default_factory=dict)
    """Files, each with the folder of the run that it goes into."""
    live: str | None = None
    """Names the run that showed this cell while it trained, if it trained for long."""
    seconds: float = 0
    """How long it trained."""
    failed: bool = False

    def __post_init__(self) -> None:
        keys = mlflow_keys(self.params)
        self.params = {keys[name]: str(y)[:MAX_VALUE] for name, y in self.params.items()}

    @cached_property
    def metrics(self) -> list[Point]:
        """Its points, under names that MLflow accepts."""
        points = list(self.points)
        keys = mlflow_keys({name for name, _, _ in points})
        return [(keys[name], step, y) for name, step, y in points]

    @property
    def status(self) -> str:
        return "FAILED" if self.failed else "FINISHED"

    @property
    def milliseconds(self) -> int:
        return math.ceil(1000 * self.seconds)


class Logged(NamedTuple):
    """A run as it is read back, with the last value of each metric."""

    name: str
    status: str
    params: dict[str, str]
    tags: dict[str, str]
    metrics: dict[str, float]


def mlflow_keys(names: Iterable[str]) -> dict[str, str]:
    """For each name, one that MLflow accepts and that no other gets, such as recall_at_5."""
    keys = {name: _accepted(name) for name in names}
    taken = {name for name, key in keys.items() if name == key}
    for name in sorted(keys.keys() - taken):
        while keys[name] in taken:
            keys[name] += "_"
        taken.add(keys[name])
    return keys


def experiment_name(testbed: str, variant: str, task: str, data: str) -> str:
    """An experiment holds the cells that can share a chart: a task's, or those of a whole grid."""
    if variant not in ("", TUNED):
        return CONTROLS
    return "/".join(filter(None, ["spgd", variant, task if task == data else testbed]))


def cell_name(task: str, variant: str, optimizer: str, seed: int) -> str:
    return " ".join(filter(None, [task, variant, optimizer, f"seed {seed}"]))


@cache
def _accepted(name: str) -> str:
    """MLflow also refuses a key that, as a path, is not in its normal form."""
    parts = re.sub(r"[^/\w.\- ]", "_", name.replace("@", "_at_"))[:MAX_KEY].split("/")
    return "/".join(re.sub(r"^\.+|^$", "_", part) for part in parts)
