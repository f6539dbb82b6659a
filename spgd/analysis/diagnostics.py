"""What a cell's per-step traces say about stagnation, escape and divergence."""

import numpy as np

from spgd.results import SCORE
from spgd.storage import Arrays

LONG_EPISODE = 5
BLOW_UP = 1e4


def stagnation_episodes(grad_norms: np.ndarray, eps: float) -> np.ndarray:
    """The length of each maximal run of steps whose gradient norm is below `eps`."""
    edges = np.flatnonzero(np.diff(grad_norms < eps, prepend=False, append=False))
    return edges[1::2] - edges[::2]


def first_step(condition: np.ndarray) -> int | None:
    """The first step at which `condition` holds. None means censored: it never did."""
    return int(condition.argmax()) if condition.any() else None


def escape_step(losses: np.ndarray, drop: float) -> int | None:
    """The first step at which the loss is the share `drop` below its initial value."""
    return first_step(np.isfinite(losses) & (losses <= (1 - drop) * losses[0]))


def divergence_step(losses: np.ndarray) -> int | None:
    """If the loss overflowed or ended on its way there, the step at which it first blew up."""
    finite = np.isfinite(losses)
    wild = ~finite | (losses > np.float64(BLOW_UP) * max(losses[0], 1))
    return first_step(wild) if wild[-1] or not finite.all() else None


def has_diverged(cell: Arrays) -> bool:
    """Whether a cell's loss blew up, or its final weights or scores overflowed."""
    scores = [trace[-1] for name, trace in cell.items() if name.startswith(SCORE)]
    finite = cell["finite"] and np.isfinite(scores).all()
    return not finite or divergence_step(cell["loss"]) is not None


def epoch_means(losses: np.ndarray, steps_per_epoch: int) -> np.ndarray:
    """The mean loss of each epoch. On the full batch an epoch is one step."""
    return losses.reshape(-1, steps_per_epoch).mean(axis=1, dtype=np.float64)


def running_minimum(losses: np.ndarray) -> np.ndarray:
    """The lowest finite loss so far, along the last axis."""
    return np.fmin.accumulate(np.where(np.isfinite(losses), losses, np.nan), axis=-1)
