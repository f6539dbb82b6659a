"""Spreading independent pieces of work over the CPU's cores."""

import ctypes
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from typing import TypeVar

Result = TypeVar("Result")

_inherited: Sequence[Callable[[], object]] = ()


def usable_workers() -> int:
    """One for each core that this process may use. Only Linux forks safely, so elsewhere one."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1


def run_all(
    pieces: Sequence[Callable[[], Result]],
    workers: int,
    poll: Callable[[], object] = lambda: None,
    costs: Sequence[float] | None = None,
) -> list[Result]:
    """Call every piece and return the results in order, calling `poll` while waiting.

    Workers are forked, so they start with the libraries and data already loaded. The costliest
    pieces go first, so that the workers finish together.
    """
    if workers == 1 or not pieces:
        return [piece() for piece in pieces]
    fork = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(
        min(workers, len(pieces)), fork, initializer=_inherit, initargs=(pieces,)
    )
    try:
        order = sorted(range(len(pieces)), key=lambda index: -costs[index] if costs else 0)
        futures = {index: pool.submit(_call, index) for index in order}
        for future in futures.values():
            while not wait([future], timeout=0.2).done:
                poll()
            future.result()
        return [futures[index].result() for index in range(len(pieces))]  # type: ignore[misc]
    finally:
        pool.shutdown(cancel_futures=True)


def end_with_parent() -> None:
    """Have Linux kill this process if its parent dies, as after SIGKILL nobody else would."""
    PR_SET_PDEATHSIG = 1
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def _inherit(pieces: Sequence[Callable[[], object]]) -> None:
    global _inherited
    _inherited = pieces
    end_with_parent()
    # Ctrl-C should end a worker, not just its current piece.
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _call(index: int) -> object:
    return _inherited[index]()
