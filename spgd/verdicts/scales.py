"""How a task's results are counted: on which scale, and what a run without a result is worth."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from spgd.study.metric import METRICS, Criterion

PENALTY = 10
"""A failed run's loss or time counts as this many times the worst, as in the PAR10 score."""


@dataclass(frozen=True)
class Runs:
    """Each array has an entry for each run."""

    values: np.ndarray
    """NaN where a run diverged or was censored, unless the metric is binary."""
    diverged: np.ndarray
    censored: np.ndarray
    counted: np.ndarray
    """What the verdict takes each for. A censored run has its length, if that is known."""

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
    is_binary: bool = False
    """Whether it is a rate of runs that each give 0 or 1."""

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
    floor = (
        cells["success_below"].max()
        if metric.name == "best_loss" and "success_below" in cells
        else 0
    )
    finite = known[np.isfinite(known)] if np.isfinite(known).any() else np.ones(1)
    scale = _scale(finite, criterion, np.nan_to_num(floor))
    counted = np.where(np.isnan(known), scale.failure, known)
    return scale, Runs(counted if scale.is_binary else values, diverged, censored, counted)


def _scale(finite: np.ndarray, criterion: Criterion, floor: float) -> Scale:
    metric, sign, seen = criterion.metric, criterion.sign, set(finite)
    is_success = metric.name == "success" and seen <= {0, 1}
    if is_success or (metric.name not in METRICS and seen == {0, 1}):
        return Scale("rate", sign, failure=sign < 0, is_binary=True)
    if sign < 0 and (floor or finite.min() > 0):
        return Scale("ratio", sign, PENALTY * max(finite.max(), floor), floor)
    if sign > 0 and finite.min() >= 0:
        return Scale("rate" if metric.is_rate and finite.max() <= 1 else "difference", sign, 0)
    worst = finite.min() if sign > 0 else finite.max()
    return Scale("difference", sign, worst - sign * (np.abs(finite).max() or 1))
