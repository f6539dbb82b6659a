"""One-sided tests of a mean gain. Each has a bound that agrees with it at every level."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np
from scipy.special import bdtrc, ndtr, ndtri, stdtr, stdtrit

SIZES = np.unique(np.geomspace(2, 100_000, 200).round())
"""The sample sizes among which one that settles a comparison is looked for."""
# cells.csv holds ten digits, so equal gains can differ in the ninth.
RESOLUTION = 1e-8


class Estimate(ABC):
    test: ClassVar[str]

    @abstractmethod
    def p_above(self, value: float) -> float:
        """The p-value against a true gain of at most `value`."""

    @abstractmethod
    def bound(self, level: float) -> float:
        """The gain is above every value below this, with a p-value under `level`."""

    @abstractmethod
    def power(self, value: float, level: float) -> np.ndarray:
        """For each of `SIZES`, the chance of a bound above `value`, if the gains are typical."""


@dataclass(frozen=True)
class Mean(Estimate):
    """Student's t."""

    test = "t"

    centre: float
    variance: float
    n: int
    shared: float = 0
    """The variance of an error that all gains have in common, and that more would not shrink."""

    def p_above(self, value: float) -> float:
        return float(stdtr(self.n - 1, (value - self.centre) / self._error(self.n)))

    def bound(self, level: float) -> float:
        return float(self.centre + stdtrit(self.n - 1, level) * self._error(self.n))

    def power(self, value: float, level: float) -> np.ndarray:
        bounds = self.centre + _critical_values(level) * self._error(SIZES)
        return ndtr((bounds - value) / np.sqrt(self.variance / SIZES))

    def _error(self, size: np.ndarray | int) -> np.ndarray:
        return np.sqrt(self.variance / size + self.shared)


@dataclass(frozen=True)
class Constant(Estimate):
    """Gains without any spread, by the exact sign test."""

    test = "sign"

    centre: float
    n: int

    def p_above(self, value: float) -> float:
        return 0.5**self.n if self.centre > value else 1

    def bound(self, level: float) -> float:
        return self.centre if 0.5**self.n < level else -np.inf

    def power(self, value: float, level: float) -> np.ndarray:
        return 1.0 * ((level > 0.5**SIZES) & (self.centre > value))


@dataclass(frozen=True)
class Rate(Estimate):
    """A difference of success rates: Bonett and Price's bound, and McNemar's exact test of 0."""

    test = "mcnemar"

    wins: int
    losses: int
    n: int

    def p_above(self, value: float) -> float:
        centre, error = self._adjusted(self.n)
        return max(float(ndtr((value - centre) / error)), self._exact if value >= 0 else 0)

    def bound(self, level: float) -> float:
        centre, error = self._adjusted(self.n)
        return float(np.clip(centre + ndtri(level) * error, -1, self._exact < level))

    def power(self, value: float, level: float) -> np.ndarray:
        centre, error = self._adjusted(SIZES)
        is_possible = value < 0 or 0.5 ** (SIZES * self.wins / self.n) < level
        return ndtr((centre - value) / error + ndtri(level)) * is_possible

    @property
    def _exact(self) -> float:
        return float(bdtrc(self.wins - 1, self.wins + self.losses, 0.5))

    def _adjusted(self, size: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
        """The difference and its standard error, after adding one win and one loss."""
        up, down = ((size * count / self.n + 1) / (size + 2) for count in (self.wins, self.losses))
        return np.array(up - down), np.sqrt((up + down - (up - down) ** 2) / (size + 2))


def over_seeds(gains: np.ndarray, overlap: float, common_error: float = 0) -> Estimate:
    """`overlap` is test rows per training row, if the seeds split one data set, and else 0.

    That share of the variance is common to all seeds (Nadeau and Bengio, 2003). So is the square
    of `common_error`.
    """
    if common_error and len(gains) > 1:
        variance = max(gains.var(ddof=1), RESOLUTION**2)
        return Mean(gains.mean(), variance, len(gains), overlap * variance + common_error**2)
    if np.ptp(gains) <= RESOLUTION:
        return Constant(gains.mean(), len(gains))
    return Mean(gains.mean(), variance := gains.var(ddof=1), len(gains), overlap * variance)


def of_successes(gains: np.ndarray, overlap: float) -> Estimate:
    return Rate(int((gains > 0).sum()), int((gains < 0).sum()), len(gains))


def of_nothing(gains: np.ndarray, overlap: float) -> Estimate:
    """Where no run has a result."""
    return Constant(0, 0)


def over_tasks(gains: list[np.ndarray], overlaps: list[float], same_seeds: bool) -> Estimate:
    """Each task is one observation, however many seeds it has."""
    means = np.array([each.mean() for each in gains])
    # Tasks that agree by chance are still no surer than their own errors allow.
    own = [
        each.var(ddof=1) * (1 / len(each) + overlap) if len(each) > 1 else 0
        for each, overlap in zip(gains, overlaps, strict=True)
    ]
    if (variance := max(means.var(ddof=1), np.mean(own))) <= RESOLUTION**2:
        return Constant(means.mean(), len(means))
    shared = _luck_of_the_seeds(np.array(gains)) if same_seeds else 0
    return Mean(means.mean(), variance, len(means), shared)


def _luck_of_the_seeds(gains: np.ndarray) -> float:
    """Luck that the tasks share does not show in their spread. This is its part of the variance."""
    tasks, seeds = gains.shape
    if seeds < 2:
        return 0
    covariances = gains.sum(axis=0).var(ddof=1) - gains.var(axis=1, ddof=1).sum()
    return max(0, covariances / (tasks * (tasks - 1))) / seeds


@lru_cache(maxsize=64)
def _critical_values(level: float) -> np.ndarray:
    return stdtrit(SIZES - 1, level)
