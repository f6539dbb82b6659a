"""Search spaces: the values that tuning may give an optimizer's arguments."""

import copy
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from spgd.study.cell import Arguments
from spgd.study.rules import Rule

# From a value to its coordinate, and back.
SCALES: dict[str, tuple[Callable[[float], float], Callable[[float], float]]] = {
    "linear": (float, float),
    "log": (math.log10, lambda u: 10**u),
    "1-x": (lambda x: -math.log10(1 - x), lambda u: 1 - 10**-u),
}
_AVERAGING = re.compile("momentum|beta|alpha|rho|gamma|dampening|ema|(?<!weight_)decay")


@dataclass(frozen=True)
class Range:
    """Its ends are coordinates. The search may leave them, but not the limits, which are values."""

    low: float
    high: float
    scale: str
    limits: tuple[float, float] = (-math.inf, math.inf)
    integer: bool = False

    def coordinate(self, value: float) -> float:
        try:
            return SCALES[self.scale][0](value)
        except ValueError:  # A configured value such as 0, which the scale never reaches.
            return self.low if value <= 0 else self.high

    def value(self, coordinate: float) -> float:
        value = min(max(SCALES[self.scale][1](coordinate), self.limits[0]), self.limits[1])
        if self.integer:
            return round(value)
        if self.scale == "1-x":
            return round(1 - float(f"{1 - value:.3g}"), 12)
        return float(f"{value:.3g}")


@dataclass(frozen=True)
class Choices:
    values: list[Any]


def dimension(name: str, entry: Any, configured: Any) -> Range | Choices:
    """What an entry of `tune` means: a list of choices, a range, or a factor."""
    if isinstance(entry, list):
        return Choices(entry)
    if isinstance(entry, dict):
        ends, scale = (entry["min"], entry["max"]), entry.get("scale", "linear")
        integer = all(type(each) is int for each in (*ends, configured)) and ends != (0, 1)
    else:
        ends, scale = (configured / entry, configured * entry), "log"
        integer = type(configured) is int
    lowest = -math.inf if ends[0] < 0 else 1 if integer and ends[0] > 0 else 0
    highest = math.inf
    if isinstance(entry, dict):
        if scale == "linear" and ends[0] >= 0 and ends[1] <= 1 and not integer:
            highest = max(ends[1], _short_of_one(ends[1]))
    elif configured < 1 and name != "lr" and (configured >= 0.8 or _AVERAGING.search(name)):
        highest = _short_of_one(configured)
    low, high = (SCALES[scale][0](min(end, highest)) for end in ends)
    return Range(low, high, scale, (lowest, highest), integer)


def value_at(arguments: Arguments, name: str) -> Any:
    """`betas.0` is the first member of `betas`."""
    found: Any = arguments
    for part in name.split("."):
        found = found[int(part) if isinstance(found, list) else part]
    return found


def with_values(arguments: Arguments, values: dict[str, Any]) -> Arguments:
    changed = copy.deepcopy(arguments)
    for name, value in values.items():
        parent, _, part = name.rpartition(".")
        holder: Any = value_at(changed, parent) if parent else changed
        holder[int(part) if isinstance(holder, list) else part] = value
    return changed


def flattened(arguments: Any, prefix: str = "") -> dict[str, Any]:
    """Every single value, by the name that `value_at` takes."""
    if not isinstance(arguments, dict | list):
        return {prefix[:-1]: arguments}
    items: Any = arguments.items() if isinstance(arguments, dict) else enumerate(arguments)
    return {k: v for name, each in items for k, v in flattened(each, f"{prefix}{name}.").items()}


def _short_of_one(share: float) -> float:
    """A share such as a momentum must not reach 1."""
    return 1 - (1 - share) / 10


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _is_entry(entry: Any) -> bool:
    if isinstance(entry, list):
        return len(entry) > 1
    if not isinstance(entry, dict):
        return _is_number(entry) and 1 < entry < 1e6
    low, high, scale = entry.get("min", ""), entry.get("max", ""), entry.get("scale", "linear")
    if entry.keys() - {"min", "max", "scale"} or not all(map(_is_number, (low, high))):
        return False
    return low < high and {"linear": True, "log": low > 0, "1-x": high < 1}.get(str(scale), False)


ENTRY = Rule(
    "a factor above 1, a list of choices, or {min: …, max: …, scale: …} with min below max and "
    "the scale linear, log (above 0) or 1-x (below 1)",
    _is_entry,
)
