"""Curves over steps, shortened for plotting."""

from dataclasses import dataclass

import numpy as np

from spgd.store.results import SCORE, Run
from spgd.study.outcome import divergence_steps, running_minimum

BEST = "best_loss"


@dataclass(frozen=True)
class Curve:
    steps: np.ndarray
    values: np.ndarray
    """[seed, point]; NaN from where a cell diverged."""

    @property
    def mean(self) -> np.ndarray:
        """NaN once any seed has diverged, since a mean of the survivors would flatter."""
        return self.values.mean(axis=0)


def curve(run: Run, name: str, points: int, end: int | None = None) -> Curve:
    """At most `points` points of a per-step trace, of a score, or of the running minimum.

    With `end`, they are spread over the steps before that one.
    """
    steps = np.arange(run.traces["loss"].shape[1])[: end or None]
    if name == BEST:
        return _sample(steps, running_minimum(run.traces["loss"]), points)
    if SCORE + name in run.traces:
        scored = run.traces["score_steps"][0]
        steps = scored[scored < end] if end else scored
        values = run.traces[SCORE + name][:, : len(steps)]
        return _sample(steps, _until_divergence(run, steps, values), points)
    values = _until_divergence(run, steps, run.traces[name][:, : len(steps)])
    if run.traces["steps_per_epoch"][0] == 1:
        return _sample(steps, values, points)
    # One minibatch says little, so average over windows.
    windows = np.array_split(steps, min(points, max(len(steps) // 5, 1)))
    means = [_finite(values[:, window]).mean(axis=1) for window in windows]
    return Curve(np.array([window[-1] for window in windows]), np.stack(means, axis=1))


def _until_divergence(run: Run, steps: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.where(steps >= divergence_steps(run.traces["loss"])[:, None], np.nan, values)


def _sample(steps: np.ndarray, values: np.ndarray, points: int) -> Curve:
    picks = np.unique(np.linspace(0, len(steps) - 1, points).round().astype(int))
    return Curve(steps[picks], _finite(values[:, picks]))


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values.astype(np.float64), np.nan)
