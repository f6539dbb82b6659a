"""Timing the plain loop and the product alike, each in a new process."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch

from spgd.store.arrays import Arrays
from spgd.training.job import run_job


class Timing(NamedTuple):
    seconds: float
    final_losses: np.ndarray


def timed(train: Callable[..., list[float]], *arguments: Any) -> Timing:
    """Time a function that returns each cell's last loss. Imports stay off the clock."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_timed, train, arguments).result()


def product(jobs: list[dict[str, Any]], prepared: dict[str, Arrays]) -> list[float]:
    import spgd.stages  # noqa: F401  Sets the process up as a stage's is.

    runs = (traces for job in jobs for traces in run_job(job, prepared)[0].values())
    return [loss for traces in runs for loss in traces["loss"][:, -1]]


def print_row(*fields: str) -> None:
    print(f"| {fields[0]:<34} | {' | '.join(f'{each:>12}' for each in fields[1:])} |", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row("-" * 34, *["-" * 11 + ":"] * (len(titles) - 1))


def print_pair(name: str, plain: Timing, ours: Timing, agreeing: str = "") -> None:
    seconds = (f"{each.seconds:.1f} s" for each in (plain, ours))
    print_row(name, *seconds, f"{plain.seconds / ours.seconds:.1f}×", agreeing)


def _timed(train: Callable[..., list[float]], arguments: tuple) -> Timing:
    import torchvision  # noqa: F401

    started = time.perf_counter()
    losses = train(*arguments)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return Timing(time.perf_counter() - started, np.array(losses))
