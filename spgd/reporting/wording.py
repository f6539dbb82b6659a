"""A row of paired.csv or verdicts.csv in words, for the report and the terminal alike."""

import re
from typing import Any

from spgd.reporting.numbers import count, gain, interval, paired_delta, significant

MAX_FACTOR = 1000
"""Ruling out no more than this says nothing."""


def columns(row: Any) -> dict[str, str]:
    return {
        "Verdict": row.verdict,
        "Effect": effect(row),
        "Interval": bounds(row),
        "Over": count(row.n, "task" if _is_pooled(row) else "seed"),
        "Failed": failures(row),
    }


def effect(row: Any) -> str:
    """The candidate's value as a multiple of the baseline's, or minus the baseline's."""
    if row.scale == "ratio":
        return f"{_ratio(row.ratio, row)}×"
    if _has_own_unit(row):
        return paired_delta(row.effect, row)
    return gain(_sign(row) * row.gain, row.scale)


def bounds(row: Any) -> str:
    if row.scale == "ratio":
        return interval(row.ratio_low, row.ratio_high, lambda each: _ratio(each, row))
    if _has_own_unit(row):
        return interval(row.ci_low, row.ci_high, lambda each: paired_delta(each, row))
    ends = (_sign(row) * each for each in (row.gain_low, row.gain_high)[:: _sign(row)])
    return interval(next(ends), next(ends), lambda each: gain(each, row.scale, unit=False))


def amount(row: Any) -> str:
    """The effect as the end of a sentence: "its loss is …"."""
    size = effect(row).lstrip("+−")
    if row.scale == "ratio" and not 0.5 < row.ratio < 2:
        return f"{size.removesuffix('×')} times as high"
    if row.scale == "ratio":
        size = gain(abs(row.ratio - 1), row.scale, signed=False)
    direction = "higher" if _sign(row) * row.gain > 0 else "lower"
    return f"{size} {direction}" if re.search("[1-9]", size) else "the same"


def failures(row: Any) -> str:
    """The candidate's, and then the baseline's."""
    counts = {how: _failed(row, how) for how in ("diverged", "censored")}
    shown = (f"{own[0]} : {own[1]} {how}" for how, own in counts.items() if any(own))
    return ", ".join(shown) or "none"


def remark(row: Any, candidate: str, baseline: str) -> str:
    """What the verdict alone does not say: who failed, and what it lacks if it is undecided."""
    runs, sentences = getattr(row, "runs", row.n), []
    for how, verb in (("diverged", "diverged"), ("censored", "missed the target")):
        ours, theirs = _failed(row, how)
        if ours or theirs:
            sentences.append(
                f"{candidate} {verb} in {ours or 'none'} of {count(runs, 'run')}, "
                f"and {baseline} in {theirs or 'none'}."
            )
    if row.verdict == "undecided":
        sentences += filter(None, [_ruled_out(row), _remedy(row)])
    return " ".join(sentences)


def _ruled_out(row: Any) -> str:
    limits = {"gain": row.gain_high, "loss": -row.gain_low}
    sizes = {name: _size(limit, row.scale) for name, limit in limits.items()}
    if _has_own_unit(row):
        ends = zip(limits, (row.ci_high, -row.ci_low)[:: _sign(row)], strict=True)
        sizes = {name: sizes[name] and paired_delta(max(y, 0), row).lstrip("+") for name, y in ends}
    found = " and ".join(f"no {name} above {size}" for name, size in sizes.items() if size)
    return f"There is {found}." if found else "Nothing is ruled out yet."


def _size(share: float, scale: str) -> str | None:
    if not share < {"ratio": 1 - 1 / MAX_FACTOR, "rate": 1}.get(scale, MAX_FACTOR):
        return None
    if scale != "ratio":
        return gain(max(share, 0), scale, signed=False)
    factor = 1 / (1 - max(share, 0))
    return gain(factor - 1, scale, signed=False) if factor < 1.5 else f"a factor of {factor:,.1f}"


def _remedy(row: Any) -> str:
    if row.n_needed > 0:
        return f"About {row.n_needed:,.0f} {row.needs} would settle it."
    return {
        "data": "More seeds would not settle it, but more data might.",
        "finished runs": "Runs without a result stand in the way; more seeds would not help.",
    }.get(row.needs, f"It needs more {row.needs}.")


def _failed(row: Any, how: str) -> tuple[int, int]:
    return int(getattr(row, f"{how}_candidate")), int(getattr(row, f"{how}_baseline"))


def _is_pooled(row: Any) -> bool:
    return getattr(row, "over", None) == "tasks"


def _has_own_unit(row: Any) -> bool:
    return row.scale == "difference" and not _is_pooled(row)


def _sign(row: Any) -> int:
    return 1 if row.better == "higher" else -1


def _ratio(value: float, row: Any) -> str:
    """With decimals enough to tell the row's interval from 1."""
    if not 0.5 < value < 2:
        return significant(value, 2)
    nearest = min((abs(end - 1) for end in (row.ratio_low, row.ratio_high) if end != 1), default=1)
    return f"{value:.{4 if nearest < 0.002 else 3 if nearest < 0.02 else 2}f}"
