"""An SPGD cell of the CIFAR-10 recipe beside the plain loop. Needs torch, torchvision and numpy.

The pixels are random, since they do not affect the time. On a GPU it trains the whole cell, and
on a CPU just enough steps to include a phase.
"""

import argparse
from contextlib import chdir
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from benchmarks.plain.images import plain_image_cell
from benchmarks.timing import print_header, print_pair, product, timed
from spgd import paths
from spgd.store.arrays import Arrays, write_groups
from spgd.store.sources import release
from spgd.study.cell import Cell, Data, PlannedTask, Prepared, training_code
from spgd.study.optimizers import OPTIMIZERS
from spgd.training.data import describe_arrays
from spgd.training.devices import describe_device

SETUP = {"epochs": 50, "batch_size": 128, "padding": 4, "flip": True, "precision": "auto"}
ARGUMENTS = {"lr": 0.01, "amp": 0.001, "iter_p": 200, "n_p": 5}
HEADER = ("Training", "Plain loop", "spgd", "Ratio", "Same loss")


def random_pictures(training: int, test: int) -> Arrays:
    rng = np.random.default_rng(0)
    arrays: Arrays = {}
    for part, count in (("train", training), ("test", test)):
        arrays[f"{part}_x"] = rng.integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
        arrays[f"{part}_y"] = np.arange(count) % 10
    return arrays | {"mean": np.full(3, 128, np.float32), "std": np.full(3, 74, np.float32)}


def plain(task: dict[str, Any], arrays: Arrays, device: str) -> list[float]:
    return plain_image_cell(task, arrays, "spgd", 0, torch.device(device)).losses[-1:]


def spgd_cell(setup: dict[str, Any], arrays: Arrays, device: str) -> Cell:
    """Made by hand, since planning needs packages that a GPU node may lack."""
    prepared, optimizer = Prepared("images", "random", False), OPTIMIZERS["spgd"]
    write_groups(paths.PREPARED / "images.npz", {"random": arrays})
    names: dict[str, Any] = {"testbed": "images", "name": "random", "data": "random"}
    problem = "spgd.testbeds.images:ImageClassifier"
    task = PlannedTask(
        **names,
        prepared=prepared,
        problem=problem,
        setup=setup,
        arguments={},
        device=device,
        large=True,
    )
    return Cell(
        task=task,
        optimizer=replace(optimizer, arguments=ARGUMENTS),
        seed=0,
        data=Data(group="random", **describe_arrays(arrays)),
        code=training_code(task, optimizer),
        torch=release(torch.__version__),
    )


def compare(device: str, epochs: int | None = None, images: int | None = None) -> None:
    on_cpu = device == "cpu"
    setup = SETUP | {"epochs": epochs or (1 if on_cpu else SETUP["epochs"])}
    images = images or (201 * 128 if on_cpu else 50_000)
    # The plain loop does not score, so the product gets next to nothing to score.
    arrays = random_pictures(images, test=10)
    name = f"images, {setup['epochs']} × {images:,}, {describe_device(torch.device(device))}"
    theirs = timed(plain, {"setup": setup, "arguments": ARGUMENTS}, arrays, device)
    with TemporaryDirectory() as folder, chdir(folder):
        print_pair(name, theirs, timed(product, [spgd_cell(setup, arrays, device)]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--images", type=int, help="how many to train on")
    options = vars(parser.parse_args())
    print_header(*HEADER)
    compare(**options)
