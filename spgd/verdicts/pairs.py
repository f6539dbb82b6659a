"""Two optimizers' runs on the same seeds, and what the candidate gains on each."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spgd.verdicts.scales import Runs, Scale

# Two runs that reach the same point in float32 can differ by this share of their value.
ROUNDING = 1e-6


@dataclass(frozen=True)
class Pairs:
    scale: Scale
    ours: Runs
    theirs: Runs

    @cached_property
    def unit(self) -> float:
        """What makes a difference comparable across tasks. A rate or a log ratio already is."""
        if self.scale.kind != "difference":
            return 1
        known = [np.abs(side.values[~np.isnan(side.values)]) for side in (self.ours, self.theirs)]
        # Of both sides, or a baseline's bad luck would count for more than its good luck. Medians
        # come first, since one wild run would otherwise widen the margin for all.
        sizes = ([typical(each) for each in known if len(each)] for typical in (np.median, np.mean))
        return next((float(np.mean(each)) for each in sizes if any(each)), 1)

    @cached_property
    def gains(self) -> np.ndarray:
        """Positive where the candidate did better."""
        return self._gains(self.ours.counted, self.theirs.counted)

    @cached_property
    def finished(self) -> np.ndarray:
        return ~np.isnan(self.ours.values + self.theirs.values)

    @cached_property
    def failed(self) -> np.ndarray:
        """How many runs of each pair diverged or were censored."""
        return np.sum([side.diverged | side.censored for side in (self.ours, self.theirs)], axis=0)

    @property
    def deltas(self) -> np.ndarray:
        """The candidate's values minus the baseline's, in the metric's unit."""
        ours, theirs = self.ours.values, self.theirs.values
        return np.where(_tied(ours, theirs), 0, ours - theirs)

    def lower_bounds(self, direction: int) -> list[np.ndarray]:
        """Of the gains, or with a direction of −1, of the losses. Evidence from either holds.

        The side that is to be shown better has its censored runs counted as failures. The
        other side's failures make outliers, whose spread must not hide a lead that it has anyway.
        """
        if self.finished.all():
            return [direction * self.gains] * 2
        own, other = (self.ours, self.theirs)[::direction]
        counted = np.where(own.censored, self.scale.failure, own.counted)
        low = self._gains(counted, other.counted)
        return [low, np.minimum(low, low[self.finished].max()) if self.finished.any() else low]

    def pairing(self) -> dict[str, float]:
        """The correlation within pairs, and how many times the seeds unpaired runs would need."""
        ours, theirs = (self.scale.level(s.values[self.finished]) for s in (self.ours, self.theirs))
        if len(ours) < 3 or not (np.ptp(ours) and np.ptp(theirs)):
            return {"correlation": np.nan, "pairing_gain": np.nan}
        spread = (self.unit * self.gains[self.finished]).var()
        gain = (ours.var() + theirs.var()) / spread if spread else np.inf
        return {"correlation": np.corrcoef(ours, theirs)[0, 1], "pairing_gain": gain}

    def _gains(self, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        gains = (self.scale.level(ours) - self.scale.level(theirs)) / self.unit
        return np.where(_tied(ours, theirs) | (self.ours.censored & self.theirs.censored), 0, gains)


def _tied(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    return np.abs(ours - theirs) <= ROUNDING * np.maximum(np.abs(ours), np.abs(theirs))
