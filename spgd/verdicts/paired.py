"""The rows of paired.csv: the candidate against each other optimizer, seed by seed."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from spgd.study.metric import Criterion
from spgd.verdicts.estimates import Estimate, of_nothing, of_successes, over_seeds
from spgd.verdicts.evidence import Evidence
from spgd.verdicts.family import judge
from spgd.verdicts.pairs import Pairs
from spgd.verdicts.scales import count_runs

FAILURES = [f"{how}_{who}" for how in ("diverged", "censored") for who in ("candidate", "baseline")]
EFFECTS = ["scale", "better", "gain", "gain_low", "gain_high", "ratio", "ratio_low", "ratio_high"]
COLUMNS = [
    *["testbed", "task", "metric", "candidate", "baseline"],
    *["n", "mean_delta", "ci_low", "ci_high", "wins", "p_value", "verdict", "losses", "test"],
    *["diverged", "seeds", "deltas", "effect", "p_holm", "p_equivalent", "margin", "n_needed"],
    *["correlation", "pairing_gain", "noise_floor", "needs", *FAILURES, *EFFECTS],
    *["mean_candidate", "mean_baseline"],
]
# From the closest control to the most distant.
_BASELINE_ORDER = ("rpgd", "pgd", "sgd", "adam")


@dataclass(frozen=True)
class Comparison:
    names: dict[str, str]
    """Its testbed, task, metric, candidate and baseline."""
    criterion: Criterion
    seeds: list[Any]
    pairs: Pairs
    overlap: float = 0
    """Test rows per training row, if the metric is held out of one data set that seeds re-split."""
    looks: int = 1
    noise: float = np.nan
    """The root mean square gain that rounding alone brings about."""
    common_error: float = 0
    """The size of an error in the gains that is the same on every seed."""
    bounded: tuple[bool, bool] = (False, False)
    """Whether some values of the candidate, and of the baseline, may be far better than known."""

    @cached_property
    def evidence(self) -> Evidence:
        pairs, margin = self.pairs, self.criterion.margin
        estimate: Callable[[np.ndarray, float], Estimate] = of_successes
        if not pairs.scale.is_binary:
            estimate = partial(over_seeds, common_error=self.common_error)
        if (pairs.failed == 2).all():
            estimate = of_nothing
        gains, losses = (
            [estimate(each, self.overlap) for each in pairs.lower_bounds(direction)]
            for direction in (1, -1)
        )
        # Such a side can be shown to be better, but not to be worse or alike.
        unknown = [of_nothing(pairs.gains, 0)]
        losses, gains = (
            unknown if own else side
            for own, side in zip(self.bounded, (losses, gains), strict=True)
        )
        return Evidence(
            gains=gains,
            losses=losses,
            gain=pairs.gains.mean(),
            margin=np.log1p(margin) if pairs.scale.kind == "ratio" else margin,
            n=len(self.seeds),
            seeds=len(self.seeds),
            complete=not any(self.bounded) and not pairs.failed.any(),
            shares_data=self.overlap > 0,
        )

    @property
    def failures(self) -> dict[str, int]:
        sides = (self.pairs.ours, self.pairs.theirs)
        counts = (getattr(side, how).sum() for how in ("diverged", "censored") for side in sides)
        return dict(zip(FAILURES, map(int, counts), strict=True))


def baselines(optimizers: list[str], candidate: str) -> list[str]:
    ordered = dict.fromkeys([*_BASELINE_ORDER, *optimizers] if candidate in optimizers else [])
    return [name for name in ordered if name in optimizers and name != candidate]


def comparisons(cells: pd.DataFrame, candidate: str, criterion: Criterion) -> Iterator[Comparison]:
    """On one testbed's cells, in which all optimizers of a task have the same seeds."""
    for task, own in cells.groupby("task", sort=False):
        scale, runs = count_runs(own, criterion)
        seeds, names = own["seed"].to_numpy(), own["optimizer"].to_numpy()
        order = seeds.argsort(kind="stable")
        rows = {name: order[names[order] == name] for name in dict.fromkeys(names)}
        share = _setting(own, "test_share", 0) if criterion.metric.held_out else 0
        subject = {"testbed": own["testbed"].iloc[0], "task": task, "metric": criterion.metric.name}
        for baseline in baselines(list(rows), candidate):
            yield Comparison(
                names=subject | {"candidate": candidate, "baseline": baseline},
                criterion=criterion,
                seeds=seeds[rows[candidate]].tolist(),
                pairs=Pairs(scale, runs[rows[candidate]], runs[rows[baseline]]),
                overlap=share / (1 - share),
                looks=int(_setting(own, "looks", 1)),
            )


def paired_rows(family: list[Comparison]) -> list[dict[str, Any]]:
    """A family is the comparisons of one testbed on one metric."""
    looks = max((each.looks for each in family), default=1)
    judged = judge([each.evidence for each in family], looks)
    return [_row(each, row) for each, row in zip(family, judged, strict=True)]


def effects(kind: str, sign: int, gain: float, low: float, high: float) -> dict[str, Any]:
    """The columns that give a gain and its interval without a unit."""
    if np.isinf([low, high]).all():
        low = high = np.nan
    with np.errstate(over="ignore"):
        ratios = np.exp(-np.array([gain, high, low])) if kind == "ratio" else np.full(3, np.nan)
    shares = [as_share(kind, each) for each in (gain, low, high)]
    values = [kind, "higher" if sign > 0 else "lower", *shares, *ratios]
    return dict(zip(EFFECTS, values, strict=True))


def as_share(kind: str, gain: float) -> float:
    """A log ratio as a share of the larger of its two values, so that it lies within ±1."""
    if kind == "ratio":
        return np.copysign(np.expm1(-abs(gain)), gain)
    return np.clip(gain, -1, 1) if kind == "rate" else gain


def _setting(cells: pd.DataFrame, column: str, default: float) -> float:
    return np.fmax(cells[column].max(), default) if column in cells else default


def _row(comparison: Comparison, judged: dict[str, Any]) -> dict[str, Any]:
    pairs, evidence = comparison.pairs, comparison.evidence
    scale, deltas = pairs.scale, pairs.deltas
    ours, theirs = (scale.mean(side.counted) for side in (pairs.ours, pairs.theirs))
    unitless = effects(scale.kind, scale.sign, evidence.gain, judged["low"], judged["high"])
    if scale.kind == "ratio":
        changes = [unitless[name] - 1 for name in ("ratio", "ratio_low", "ratio_high")]
        unit, noise = theirs, np.expm1(comparison.noise)
    else:
        ends = ("gain_low", "gain_high")[:: scale.sign]
        changes = [scale.sign * unitless[name] for name in ("gain", *ends)]
        unit, noise = pairs.unit, comparison.noise
    return {
        **comparison.names,
        **judged,
        **unitless,
        **dict(zip(("effect", "ci_low", "ci_high"), unit * np.array(changes) + 0.0, strict=True)),
        "margin": unit * comparison.criterion.margin,
        "noise_floor": unit * noise,
        "mean_candidate": ours,
        "mean_baseline": theirs,
        "mean_delta": deltas.mean(),
        "wins": int((pairs.gains > 0).sum()),
        "losses": int((pairs.gains < 0).sum()),
        "diverged": int((pairs.ours.diverged | pairs.theirs.diverged).sum()),
        **comparison.failures,
        "seeds": json.dumps(comparison.seeds),
        "deltas": json.dumps([None if d != d else float(f"{d:.8g}") for d in deltas.tolist()]),
        **pairs.pairing(),
    }
