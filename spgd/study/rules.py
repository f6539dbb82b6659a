"""Types for the settings in params.yaml, each carrying a rule that can describe itself."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from spgd.datasets import entries
from spgd.datasets.catalog import Kind

MAX_SEEDS = 10_000


@dataclass(frozen=True)
class Rule:
    allowed: str
    holds: Callable[[Any], bool]
    normalise: Callable[[Any], Any] = lambda value: value


def integer(low: int, high: int) -> Rule:
    # Not isinstance: to Python, True is an int.
    return Rule(
        f"an integer from {low:,} to {high:,}",
        lambda value: type(value) is int and low <= value <= high,
    )


def number(allowed: str, holds: Callable[[float], bool]) -> Rule:
    # Training is in float32, where nothing larger exists.
    largest = math.ldexp(1, 127)
    return Rule(
        f"a number {allowed}",
        lambda value: type(value) in (int, float) and abs(value) < largest and holds(value),
        float,
    )


def one_of(*choices: str) -> Rule:
    return Rule(f"one of {', '.join(choices)}", lambda value: value in choices)


def list_of(item: Rule, *, empty: bool = False, repeats: bool = False) -> Rule:
    return Rule(
        f"a {'' if empty else 'non-empty '}list{'' if repeats else ' without repeats'}, "
        f"each item {item.allowed}",
        lambda value: (
            isinstance(value, list)
            and (empty or len(value) > 0)
            and all(map(item.holds, value))
            and (repeats or len(set(map(repr, value))) == len(value))
        ),
    )


def point(dimension: int) -> Rule:
    coordinate = number("", lambda value: True)
    return Rule(
        f"a list of {dimension} numbers",
        lambda value: list_of(coordinate, repeats=True).holds(value) and len(value) == dimension,
        lambda value: list(map(float, value)),
    )


def text(allowed: str, pattern: str) -> Rule:
    return Rule(
        allowed, lambda value: isinstance(value, str) and bool(re.fullmatch(pattern, value))
    )


def data_entry(kind: Kind) -> Rule:
    return Rule(entries.allowed(kind), lambda value: entries.is_entry(value, kind))


def seed_list(*, empty: bool = False) -> Rule:
    count, listed = integer(1, MAX_SEEDS), list_of(integer(0, 2**32 - 1), empty=empty)
    return Rule(
        f"how many seeds ({count.allowed}), or {listed.allowed}",
        lambda value: count.holds(value) or listed.holds(value),
        lambda value: list(range(value)) if isinstance(value, int) else value,
    )


def or_null(rule: Rule) -> Rule:
    return Rule(
        f"null or {rule.allowed}",
        lambda value: value is None or rule.holds(value),
        lambda value: None if value is None else rule.normalise(value),
    )


STEPS = integer(1, 1_000_000)
CANDIDATES = integer(1, 1_000)
POSITIVE = number("above 0", lambda value: value > 0)
NON_NEGATIVE = number("of at least 0", lambda value: value >= 0)

NAME = text("a name of letters, digits, - and _", r"[A-Za-z][A-Za-z0-9_-]{0,39}")
LABEL = Rule(
    "one line of text",
    lambda value: isinstance(value, str) and value.isprintable() and 0 < len(value.strip()) <= 60,
)

Seeds = Annotated[list[int], seed_list()]
MaxSeeds = Annotated[int | None, or_null(integer(1, MAX_SEEDS))]
Steps = Annotated[int, STEPS]
Rate = Annotated[float | None, or_null(POSITIVE)]
Amplitude = Annotated[float | None, or_null(NON_NEGATIVE)]
Candidates = Annotated[int | None, or_null(CANDIDATES)]
Interval = Annotated[int | None, or_null(STEPS)]
Positive = Annotated[float, POSITIVE]
NonNegative = Annotated[float, NON_NEGATIVE]
Share = Annotated[float, number("from 0.05 to 0.95", lambda value: 0.05 <= value <= 0.95)]
Widths = Annotated[list[int], list_of(integer(1, 4096), empty=True, repeats=True)]
Switch = Annotated[bool, Rule("true or false", lambda value: isinstance(value, bool))]

# For the fields of a user's testbed, which need not carry a rule.
BY_TYPE: dict[Any, Rule] = {
    int: integer(0, 10**12),
    float: number("of any sign", lambda value: True),
    bool: Switch.__metadata__[0],  # type: ignore[attr-defined]
    str: Rule("text", lambda value: isinstance(value, str)),
    list: Rule("a list", lambda value: isinstance(value, list)),
}
