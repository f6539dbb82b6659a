"""How numbers and lists are spelt in the report."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from spgd.study.metric import metric_of

NO_VALUE = "—"
DIGITS = 3


def measured(value: float, column: str, delta: bool = False, like: float | None = None) -> str:
    """A value of a metric, in the unit that readers see. A delta carries its sign.

    Numbers that stand together get the same decimals by being spelt `like` one of them.
    """
    if math.isnan(value):
        return NO_VALUE
    if math.isinf(value):
        return "+∞" if value > 0 else "−∞"
    metric = metric_of(column)
    value *= metric.scale
    size = abs(value if like is None else like * metric.scale)
    if abs(value) >= 1e6 or (metric.decimals is None and value and 0 < size < 1e-4):
        mantissa, exponent = f"{value:.1e}".split("e")
        text = f"{mantissa}e{int(exponent)}"
    elif metric.decimals is None:
        decimals = DIGITS - 1 - math.floor(math.log10(size)) if size >= 1e-4 else 0
        text = f"{value:z,.{max(decimals, 0)}f}"
    else:
        text = f"{value:z,.{metric.decimals + (delta and metric.scale != 1)}f}"
    return ("+" if delta and value > 0 else "") + text.replace("-", "−")


def paired_delta(value: float, row: Any) -> str:
    """A delta of a row of paired.csv, with decimals enough to tell its interval from 0."""
    near, far = sorted([abs(row.ci_low), abs(row.ci_high)])
    like = max(min(far, 100 * near), min(far, 1e-4)) if row.test == "t" else None
    return measured(value, row.metric, delta=True, like=like)


def significant(value: float, digits: int) -> str:
    """A positive number of any size, with at least that many digits."""
    if not 1e-4 <= value < 1e6:
        return measured(value, "")
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(value)))}f}"


def gain(share: float, scale: str, signed: bool = True, unit: bool = True) -> str:
    """A value of verdicts.csv: in points on the scale of a rate, and else in per cent."""
    if not math.isfinite(share):
        return measured(share, "")
    value = round(100 * share, 3) or 0
    decimals = sum(abs(value) < size for size in (10, 1, 0.01)) if value else 0
    text = f"{value:{'+' if signed and value else ''},.{decimals}f}".replace("-", "−")
    return text + ("" if not unit else " points" if scale == "rate" else "%")


def interval(low: float, high: float, spell: Callable[[float], str]) -> str:
    return (
        f"[{spell(low)}, {spell(high)}]" if math.isfinite(low) or math.isfinite(high) else NO_VALUE
    )


def setting(value: float | None) -> str:
    """A number from params.yaml, without losing any of its digits."""
    if value is None:
        return NO_VALUE
    return f"{value:,.12f}".rstrip("0").rstrip(".") if not 0 < abs(value) < 1e-6 else f"{value:g}"


def p_value(value: float) -> str:
    return "< 0.001" if value < 0.001 else f"{value:.3f}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Iterable[object]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last
