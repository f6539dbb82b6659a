"""The search for an optimizer's settings, in a few rounds that each learn from those before.

It first brackets the best learning rate and narrows it down. If there are other settings, the
second half of the trials varies them all. Where the best trial lies at an edge, it moves past that.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, cycle, islice
from typing import Any

import numpy as np

from spgd.study.cell import Arguments, Optimizer
from spgd.study.space import Choices, Range, dimension, value_at, with_values

RATE_STEP = math.log10(4)
WIDEST_SWEEP = 3.5
"""Both in decades."""


def sobol_points(method: Optimizer, trials: int) -> list[list[float]]:
    from torch.quasirandom import SobolEngine

    if not method.space:
        return []
    engine = SobolEngine(len({"lr", *method.space}), scramble=True, seed=0)
    return engine.draw(trials).double().round(decimals=4).tolist()


@dataclass
class Search:
    method: Optimizer
    configured: Arguments
    budget: int
    higher_is_better: bool
    tried: list[Arguments] = field(default_factory=list)
    values: list[list[float]] = field(default_factory=list)
    """For each finished trial and seed, the main metric: NaN if diverged, infinite if censored."""
    losses: list[float] = field(default_factory=list)
    """Each finished trial's mean final training loss, which is far less noisy than a score."""
    sweep: int = 0
    """How many of the first trials differ only in their rate."""

    def __post_init__(self) -> None:
        self.dimensions = {
            name: dimension(name, entry, value_at(self.configured, name))
            for name, entry in self.method.space.items()
        }
        self.first = max(3, 3 * self.budget // 8)
        if "lr" not in self.dimensions and self.configured.get("lr"):
            step = min(RATE_STEP, WIDEST_SWEEP / (self.first - 1))
            low = math.log10(self.configured["lr"]) - step * ((self.first - 1) // 2)
            self.dimensions["lr"] = Range(low, low + step * (self.first - 1), "log")
        self.points = cycle(self.method.points)

    def rounds(self) -> Iterator[list[Arguments]]:
        """The settings of each round. The caller adds `values` and `losses` before the next."""
        rate, size = self.dimensions.get("lr"), max(1, self.budget // 8)
        if isinstance(rate, Range):
            yield self._add(self._first_rates(rate))
            share = self.budget if len(self.dimensions) == 1 else math.ceil(self.budget / 2)
            # A rate that is far off matters most, so it may take trials from the other settings.
            while (left := self.budget - len(self.tried)) and (
                len(self.tried) < share or (left > 1 and self._is_far_off(rate))
            ):
                yield self._add(islice(self._next_rates(rate), min(size, left)))
        else:
            yield self._add([self.configured])
        self.sweep = len(self.tried)
        joint = self.budget - self.sweep if self.dimensions else 0
        for number, size in enumerate(_shares(joint)):
            yield self._add(islice(self._joint(number), size))

    @property
    def best(self) -> int:
        """The first with the fewest diverged seeds, then censored ones, and then the best mean."""
        return min(range(len(self.values)), key=self._rank)

    def _rank(self, trial: int) -> tuple[int, int, np.float32]:
        values = np.array(self.values[trial]) * (-1 if self.higher_is_better else 1)
        # In float32, so that equal accuracies tie in whatever order they were added.
        total = np.float32(values[np.isfinite(values)].sum())
        return int(np.isnan(values).sum()), int(np.isinf(values).sum()), total

    def _add(self, settings: Any) -> list[Arguments]:
        start = len(self.tried)
        for each in settings:  # One by one, since each proposal allows for those before it.
            self.tried.append(each)
        return self.tried[start:]

    def _coordinates(self, name: str, along: Range) -> list[float]:
        return [along.coordinate(value_at(each, name)) for each in self.tried]

    def _first_rates(self, rate: Range) -> list[Arguments]:
        """Outwards from the configured rate, so that a tie goes to the smaller change."""
        here = rate.coordinate(self.configured["lr"])
        inside = rate.low <= here <= rate.high  # Then it takes the place of the nearest.
        grid = np.linspace(rate.low, rate.high, self.first - (not inside))
        others = sorted(grid, key=lambda at: (round(abs(at - here), 6), -at))[inside:]
        return [self.configured, *(self.configured | {"lr": rate.value(at)} for at in others)]

    def _is_far_off(self, rate: Range) -> bool:
        at = self._coordinates("lr", rate)
        is_lost = np.isnan(self.values).all() or self._highest_trains_best(rate)
        return bool(self._open_side(rate) and (is_lost or at[self.best] in (min(at), max(at))))

    def _open_side(self, rate: Range) -> int:
        """+1 or −1 if the best rate may lie above or below all so far, and else 0."""
        at, best = self._coordinates("lr", rate), self._rank(self.best)
        ends = {1: int(np.argmax(at)), -1: int(np.argmin(at))}
        failed = best[0] > 0
        for side in (-1,) if best[0] == len(self.values[0]) else (-1, 1) if failed else (1, -1):
            end, beyond = ends[side], rate.value(at[ends[side]] + side * (rate.high - rate.low))
            is_tie = end < len(self.values) and self._rank(end) == best
            if is_tie and beyond != self.tried[end]["lr"]:
                return side
        return int(self._highest_trains_best(rate))

    def _highest_trains_best(self, rate: Range) -> bool:
        """Then all rates may be too small, and what looks like a best score be noise."""
        end = int(np.argmax(at := self._coordinates("lr", rate)))
        others = np.delete(self.losses, end)
        has_room = rate.value(at[end] + rate.high - rate.low) != self.tried[end]["lr"]
        return has_room and bool((self.losses[end] < others).all())

    def _next_rates(self, rate: Range) -> Iterator[Arguments]:
        """Past the edge if the best lies there, and else halfway to its further neighbour."""
        side, step = self._open_side(rate), (rate.high - rate.low) / (self.first - 1)
        for number in count():
            at = self._coordinates("lr", rate)
            best = at[self.best]
            if side and number % 3 != 2:
                new = (max(at) if side > 0 else min(at)) + side * step
            else:
                above = min((each for each in at if each > best), default=best)
                below = max((each for each in at if each < best), default=best)
                new = (best + (below if best - below > 1.05 * (above - best) else above)) / 2
            yield self.configured | {"lr": rate.value(new)}

    def _joint(self, number: int) -> Iterator[Arguments]:
        windows = {name: self._window(name, number) for name in self.dimensions}
        best = self.tried[self.best]
        while True:
            for point in islice(self.points, len(self.method.points)):
                values = {
                    name: _pick(self.dimensions[name], window, share)
                    for (name, window), share in zip(windows.items(), point, strict=False)
                }
                if (settings := with_values(best, values)) not in self.tried:
                    break
            yield settings

    def _window(self, name: str, number: int) -> tuple[float, float]:
        """The first round covers the range. Later ones close in on the best, or go beyond it."""
        if isinstance(along := self.dimensions[name], Choices):
            return 0, len(along.values)
        best, width = self._coordinates(name, along)[self.best], along.high - along.low
        if name == "lr":
            reach = width / (self.first - 1) / 2 ** (1 + (number > 0))
            return best - reach, best + reach
        if not number:
            return along.low, along.high
        if best > along.high - width / 4:
            return best - width / 8, best + width / 2
        if best < along.low + width / 4:
            return best - width / 2, best + width / 8
        reach = width / 2**number
        return max(best - reach, along.low), min(best + reach, along.high)


def _shares(trials: int) -> list[int]:
    """Half, and then a quarter twice."""
    sizes = [math.ceil(trials / 2), math.ceil(trials // 2 / 2), trials // 2 // 2]
    return [size for size in sizes if size]


def _pick(along: Range | Choices, window: tuple[float, float], share: float) -> Any:
    at = window[0] + share * (window[1] - window[0])
    return along.value(at) if isinstance(along, Range) else along.values[int(at) % int(window[1])]
