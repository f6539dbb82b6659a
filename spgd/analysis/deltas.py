"""Two optimizers' values of a metric on the same seeds, and the deltas between them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from spgd.analysis.evidence import Evidence, RateEvidence, weigh
from spgd.study.metric import metric_of

# Two runs that reach the same point in float32 can differ by this share of their value.
ROUNDING = 1e-6


@dataclass(frozen=True)
class Side:
    values: np.ndarray
    """NaN where a run diverged or was censored."""
    horizon: np.ndarray
    """Where a run was censored, what its value must exceed; NaN elsewhere."""

    @classmethod
    def of(cls, cells: pd.DataFrame, metric: str) -> "Side":
        values, ok = cells[metric].to_numpy(float), (cells["status"] == "ok").to_numpy()
        # However low a run once got, one that blew up afterwards has not succeeded.
        values = np.where(ok, values, 0 if metric == "success" else np.nan)
        censored = ok & np.isnan(values) & (metric == "escape_step")
        return cls(values, np.where(censored, cells["steps"], np.nan))

    @property
    def diverged(self) -> np.ndarray:
        return np.isnan(self.values) & np.isnan(self.horizon)

    def bounds(self, worst: float) -> tuple[np.ndarray, np.ndarray]:
        high = np.where(np.isnan(self.values), worst, self.values)
        return np.where(np.isnan(self.horizon), high, self.horizon), high


@dataclass(frozen=True)
class Pairs:
    metric: str
    ours: Side
    theirs: Side
    sign: int
    """1 if higher is better, and else −1."""
    floor: float = 0
    """Values up to this are as good as 0."""

    @property
    def deltas(self) -> np.ndarray:
        return _minus(self.ours.values, self.theirs.values)

    @property
    def scale(self) -> float:
        """What a delta is a share of: 1 for a rate, and else the baseline's mean."""
        if metric_of(self.metric).is_rate:
            return 1
        known = self.theirs.values[np.isfinite(self.theirs.values)]
        return max(abs(known.mean()), self.floor) if len(known) else np.nan

    def evidence(self, share: float) -> Evidence:
        """With a margin of that share of the scale. A diverged run ranks below every other."""
        margin = np.fmax(share * self.scale, self.floor)
        (our_low, our_high), (their_low, their_high) = (
            side.bounds(-self.sign * np.inf) for side in (self.ours, self.theirs)
        )
        low, high = _minus(our_low, their_high), _minus(our_high, their_low)
        # Of two runs that both failed, nobody knows which is better.
        low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
        loser = self.ours.diverged.astype(int) - self.theirs.diverged
        low, high = (
            np.where(loser, np.copysign(np.inf, -self.sign * loser), x) for x in (low, high)
        )
        if self.metric == "success":
            return RateEvidence(low, high, margin)
        # cells.csv holds ten digits, so equal deltas can differ in the tenth.
        size = np.nan_to_num(np.abs([self.ours.values, self.theirs.values])).max()
        return weigh(low, high, margin, resolution=1e-9 * size)

    def shares(self) -> np.ndarray:
        """Each delta on a scale from −1 to 1 that all tasks have in common.

        A diverged run has the worst possible value, and a censored one the best that it could have.
        """
        if metric_of(self.metric).is_rate:
            return _minus(np.nan_to_num(self.ours.values), np.nan_to_num(self.theirs.values))
        worst = -self.sign * np.finfo(float).max / 2
        ours, theirs = (side.bounds(worst)[0] for side in (self.ours, self.theirs))
        if self.floor:
            ours, theirs = np.maximum(ours, self.floor), np.maximum(theirs, self.floor)
        larger = np.maximum(np.abs(ours), np.abs(theirs))
        return np.clip(_minus(ours, theirs) / np.where(larger > 0, larger, 1), -1, 1)

    def pairing(self) -> dict[str, float]:
        """The correlation within pairs, and how many times the seeds unpaired runs would need."""
        known = np.isfinite(self.deltas)
        ours, theirs = self.ours.values[known], self.theirs.values[known]
        if known.sum() < 3 or not (np.ptp(ours) and np.ptp(theirs)):
            return {"correlation": np.nan, "pairing_gain": np.nan}
        spread = self.deltas[known].var()
        exact = spread <= (ROUNDING * np.abs(theirs).max()) ** 2
        gain = np.inf if exact else (ours.var() + theirs.var()) / spread
        return {"correlation": np.corrcoef(ours, theirs)[0, 1], "pairing_gain": gain}


def _minus(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The difference, or 0 where only rounding separates two finite values."""
    with np.errstate(invalid="ignore"):
        same = np.isfinite(theirs) & np.isclose(ours, theirs, rtol=ROUNDING, atol=0)
        return np.where(same, 0, ours - theirs)
