"""The settings of the checks that a verdict is put through. params.yaml may leave any out."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated

from spgd.study.rules import NON_NEGATIVE, Rule, Share, integer
from spgd.study.validation import refusal

_WORDS = ("all", "full-batch", "none")
_SELECTION = Rule(
    f"{', '.join(_WORDS)}, or the names of testbeds and tasks",
    lambda value: (
        isinstance(value, bool | str)
        or (isinstance(value, list) and all(isinstance(name, str) for name in value))
    ),
    lambda value: (
        tuple(value)
        if isinstance(value, list)
        else ({True: "all", False: "none"}.get(value, value),)
    ),
)
Selection = Annotated[tuple[str, ...], _SELECTION]


@dataclass(frozen=True, kw_only=True)
class Margins:
    accuracy: Annotated[float, NON_NEGATIVE] = 0.01
    success: Annotated[float, NON_NEGATIVE] = 0.1
    relative: Annotated[float, NON_NEGATIVE] = 0.01


@dataclass(frozen=True, kw_only=True)
class Controls:
    noise_floor: Selection = ("full-batch",)
    equal_compute: Selection = ("full-batch",)


@dataclass(frozen=True, kw_only=True)
class Tuning:
    tasks: Selection = ("none",)
    trials: Annotated[int, integer(5, 1_000)] = 16
    seeds: Annotated[int, integer(1, 100)] = 3
    validation_share: Share = 0.2


@dataclass(frozen=True, kw_only=True)
class Curvature:
    tasks: Selection = ("full-batch",)
    seeds: Annotated[int, integer(1, 1_000)] = 1


def selected(selection: Collection[str], testbed: str, task: str, large: bool) -> bool:
    return bool({"all", testbed, task, *([] if large else ["full-batch"])} & {*selection})


def check_selection(selection: Collection[str], key: str, names: Collection[str]) -> None:
    """A name may belong to a task that is switched off, but it must exist."""
    for name in selection:
        if name not in (*_WORDS, *names):
            raise refusal(key, name, _SELECTION.allowed)
