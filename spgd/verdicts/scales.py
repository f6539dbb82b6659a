"""How a task's results are counted: on which scale, and what a run without a result is worth."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from spgd.study.metric import Criterion

PENALTY = 10
"""A failed run's loss or time counts as this many times the worst, as in the PAR10 score."""


@dataclass(frozen=True)
class Runs:
    """Each array has an entry for each run."""

    values: np.ndarray
    """NaN where a run diverged or was censored."""
    diverged: np.ndarray
    censored: np.ndarray
    counted: np.ndarray
    """What the verdict takes each for. A censored run has the best value that it could have."""

    def __getitem__(self, rows: np.ndarray) -> "Runs":
        return Runs(*(each[rows] for each in vars(self).values()))


@dataclass(frozen=True)
class Scale:
    kind: Literal["rate", "ratio", "difference"]
    sign: int
    """1 if higher is better, and else −1."""
    failure: float
    """What a diverged run counts as."""
    floor: float = 0
    """On the ratio scale, lower values count as this."""

    def level(self, values: np.ndarray | float) -> np.ndarray:
        """Higher is better, and equal steps matter equally."""
        is_ratio = self.kind == "ratio"
        return self.sign * (
            np.log(np.maximum(values, self.floor)) if is_ratio else np.array(values)
        )

    def mean(self, counted: np.ndarray) -> float:
        """The one that the verdict compares: geometric on the ratio scale."""
        mean = self.sign * self.level(counted).mean()
        return float(np.exp(mean) if self.kind == "ratio" else mean)


def count_runs(cells: pd.DataFrame, criterion: Criterion) -> tuple[Scale, Runs]:
    """For the cells of all optimizers on one task, so that each has one mean against all others."""
    metric, sign = criterion.metric, criterion.sign
    values = cells[metric.name].to_numpy(float)
    # However good a run once was, one that blew up afterwards has failed.
    blew_up = (cells["status"] == "diverged").to_numpy() if "status" in cells else np.isnan(values)
    horizon = np.full(len(cells), np.nan)
    if metric.censored_at in cells:
        values = np.where(np.isnan(values), np.inf, values)
        horizon = cells[metric.censored_at].to_numpy(float)
    censored = ~blew_up & (values == -sign * np.inf)
    diverged = ~censored & (blew_up | ~np.isfinite(values))
    values = np.where(diverged | censored, np.nan, values)

    known = np.where(censored, horizon, values)
    finite = known[np.isfinite(known)] if np.isfinite(known).any() else np.ones(1)
    worst = finite.min() if sign > 0 else finite.max()
    floor = (
        cells["success_below"].max()
        if metric.name == "best_loss" and "success_below" in cells
        else 0
    )
    scale = _scale(finite, worst, criterion, np.nan_to_num(floor))
    counted = np.where(diverged, scale.failure, np.where(np.isnan(known), worst, known))
    if metric.name == "success":
        values = counted
    return scale, Runs(values, diverged, censored, counted)


def _scale(finite: np.ndarray, worst: float, criterion: Criterion, floor: float) -> Scale:
    sign = criterion.sign
    if sign < 0 and (floor or finite.min() >= 0):
        # An exact 0 has no ratio, and is better than any other value.
        floor = floor or finite[finite > 0].min(initial=2) / 2
        return Scale("ratio", sign, PENALTY * max(worst, floor), floor)
    if sign > 0 and finite.min() >= 0:
        return Scale(
            "rate" if criterion.metric.is_rate and finite.max() <= 1 else "difference", 1, 0
        )
    return Scale("difference", sign, worst - sign * np.abs(finite).max())
