"""A run as it is handed to the store."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

KEY_TAG = "spgd.key"
LIVE_TAG = "spgd.live"


@dataclass(frozen=True)
class Record:
    """A run to be logged. Records with the same key are the same run."""

    key: str
    name: str
    params: dict[str, Any]
    points: list[tuple[str, int, float]]
    """Metric, step and value, which is finite."""
    tags: dict[str, str]
    artifacts: dict[Path, str | None] = field(default_factory=dict)
    """Files, each with the folder of the run that it goes into."""
    live: str | None = None
    """Names the run that showed this cell while it trained, if it trained for long."""


def experiment_name(testbed: str, variant: str, task: str, data: str) -> str:
    """An experiment holds the cells that can share a chart: a task's, or those of a whole grid."""
    return "/".join(filter(None, ["spgd", variant, task if task == data else testbed]))


def cell_name(task: str, optimizer: str, seed: int) -> str:
    return f"{task} {optimizer} seed {seed}"
