"""Timing the plain loop and the product alike, each in a new process."""

import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch

from spgd.running.local import Local
from spgd.running.process import tune_process
from spgd.running.workers import usable_cores
from spgd.store.cells import Store
from spgd.study.cell import Cell
from spgd.training.stacks import arrange

HEADER = ("Training", "Plain loop", "spgd", "Ratio", "Same loss")


class Timing(NamedTuple):
    seconds: float
    final_losses: np.ndarray


def timed(train: Callable[..., list[float]], *arguments: Any) -> Timing:
    """Time a function that returns each cell's last loss. Imports stay off the clock."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_timed, train, arguments).result()


def plain(train: Callable[[Cell], float], cells: list[Cell]) -> list[float]:
    """The baseline: one cell at a time in each of as many single-threaded processes as cores."""
    torch.set_num_threads(1)
    with multiprocessing.get_context("fork").Pool(usable_cores()) as pool:
        return pool.map(train, cells, chunksize=1)


def product(cells: list[Cell]) -> list[float]:
    """As the `train` stage does it, into an empty store. The data must be prepared."""
    tune_process()
    with TemporaryDirectory() as os.environ["DVC_ROOT"]:
        list(Local().train(arrange(cells), lambda done: None))
        store = Store()
        return [store.results(cell)[0].traces["loss"][-1] for cell in cells]


def print_row(*fields: str) -> None:
    print(f"| {fields[0]:<34} | {' | '.join(f'{each:>12}' for each in fields[1:])} |", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row("-" * 34, *["-" * 11 + ":"] * (len(titles) - 1))


def print_pair(name: str, plain: Timing, ours: Timing) -> None:
    losses = (plain.final_losses, ours.final_losses)
    same = np.isclose(*losses, 1e-3, 1e-5) | ~np.isfinite(losses).any(axis=0)
    seconds = (f"{each.seconds:.1f} s" for each in (plain, ours))
    print_row(name, *seconds, f"{plain.seconds / ours.seconds:.1f}×", f"{same.sum()}/{same.size}")


def _timed(train: Callable[..., list[float]], arguments: tuple) -> Timing:
    import pytorch_optimizer  # noqa: F401
    import torchvision  # noqa: F401

    started = time.perf_counter()
    losses = train(*arguments)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return Timing(time.perf_counter() - started, np.array(losses))
