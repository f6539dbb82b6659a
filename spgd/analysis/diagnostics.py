"""What a cell's per-step traces say about stagnation."""

import numpy as np

LONG_EPISODE = 5


def stagnation_episodes(grad_norms: np.ndarray, eps: float) -> np.ndarray:
    """The length of each maximal run of steps whose gradient norm is below `eps`."""
    starts, ends = _episodes(grad_norms, eps)
    return ends - starts


def deepest_stagnation(grad_norms: np.ndarray, eps: float) -> int | None:
    """The step in the middle of the longest episode, if there is one."""
    starts, ends = _episodes(grad_norms, eps)
    return int((starts + ends - 1)[(ends - starts).argmax()] // 2) if len(starts) else None


def _episodes(grad_norms: np.ndarray, eps: float) -> tuple[np.ndarray, np.ndarray]:
    edges = np.flatnonzero(np.diff(grad_norms < eps, prepend=False, append=False))
    return edges[::2], edges[1::2]
