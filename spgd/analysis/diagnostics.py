"""What a cell's per-step traces say about stagnation."""

import numpy as np

LONG_EPISODE = 5
FURTHER_FALL = 0.05
"""As a share of the whole fall of the loss."""


def stagnation_episodes(grad_norms: np.ndarray, eps: float) -> np.ndarray:
    """The length of each maximal run of steps whose gradient norm is below `eps`."""
    starts, ends = _episodes(grad_norms, eps)
    return ends - starts


def plateau_steps(stagnant: np.ndarray, losses: np.ndarray, stuck_until: int = 0) -> int:
    """Those stagnant steps from which the run was yet to make part of its descent.

    The others rest at the level where it ends. `stuck_until` is the escape from a known plateau.
    """
    lowest_ahead = np.fmin.accumulate(losses[::-1])[::-1]
    with np.errstate(invalid="ignore", over="ignore"):
        falls = losses - lowest_ahead > FURTHER_FALL * (losses[0] - lowest_ahead[0])
    falls[:stuck_until] = True
    return int((stagnant & falls).sum())


def deepest_stagnation(grad_norms: np.ndarray, eps: float) -> int | None:
    """The step in the middle of the longest episode, if there is one."""
    starts, ends = _episodes(grad_norms, eps)
    return int((starts + ends - 1)[(ends - starts).argmax()] // 2) if len(starts) else None


def _episodes(grad_norms: np.ndarray, eps: float) -> tuple[np.ndarray, np.ndarray]:
    edges = np.flatnonzero(np.diff(grad_norms < eps, prepend=False, append=False))
    return edges[::2], edges[1::2]
