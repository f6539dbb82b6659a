"""What a comparison's gains say: an interval, and tests of a difference and of none."""

from dataclasses import dataclass

import numpy as np

from spgd.verdicts.estimates import SIZES, Estimate

POWER = 0.8
FEWEST_FOR_EQUIVALENCE = 10
"""With fewer seeds, a collapse of one run in ten is more often missed than met."""


@dataclass(frozen=True)
class Evidence:
    gains: list[Estimate]
    """Of lower bounds of the gain. They differ only if a run diverged or was censored."""
    losses: list[Estimate]
    """The same for minus the gain."""
    gain: float
    margin: float
    n: int
    """The observations: seeds, or tasks."""
    seeds: int
    complete: bool
    """Whether every run has a result. Failing alike is no evidence of doing equally well."""
    shares_data: bool = False

    @property
    def p_value(self) -> float:
        """Two-sided, against no effect."""
        return min(1, 2 * min(each.p_above(0) for each in (*self.gains, *self.losses)))

    @property
    def p_equivalent(self) -> float:
        """Against an effect beyond the margin."""
        if not self.complete or self.seeds < FEWEST_FOR_EQUIVALENCE:
            return 1
        sides = (self.gains, self.losses)
        return min(1, 2 * max(min(each.p_above(-self.margin) for each in side) for side in sides))

    def interval(self, level: float) -> tuple[float, float]:
        low, high = (max(e.bound(level / 2) for e in side) for side in (self.gains, self.losses))
        return low, -high

    def size_needed(self, level: float, over: str) -> float:
        """The one that would give a verdict four times in five, if the gains seen are typical."""

        def power(side: list[Estimate], value: float) -> np.ndarray:
            return np.max([each.power(value, level / 2) for each in side], axis=0)

        differs = power(self.gains, 0) + power(self.losses, 0)
        within = (
            np.maximum(power(self.gains, -self.margin) + power(self.losses, -self.margin), 1) - 1
        )
        seeds = SIZES if over == "seeds" else self.seeds
        may_be_equivalent = self.complete & (seeds >= FEWEST_FOR_EQUIVALENCE)
        # A difference within the margin is no verdict unless it may be called equivalent.
        settles = np.where(may_be_equivalent, differs + within, differs - within) >= POWER
        enough = SIZES[settles & (self.n < SIZES)]
        return float(f"{enough[0]:.2g}") if len(enough) and self.n > 1 else np.nan
