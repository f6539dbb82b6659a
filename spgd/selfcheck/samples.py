"""The built-in problems on random data, as cells. Planning them would need more packages."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from spgd import paths
from spgd.store.arrays import Arrays, write_groups
from spgd.store.loading import resolve
from spgd.store.sources import release
from spgd.study.cell import Cell, Data, PlannedTask, Prepared, training_code
from spgd.study.optimizers import OPTIMIZERS
from spgd.study.prepared import stacking
from spgd.training.data import describe_arrays
from spgd.training.stacks import Stack

CIFAR_SETUP = {"epochs": 50, "batch_size": 128, "padding": 4, "flip": True, "precision": "auto"}
CIFAR_SETUP["model"] = "cifar-resnet18"
CIFAR_SETTINGS = {"lr": 0.01, "adam_lr": 0.001, "amp": 0.001, "iter_p": 200, "n_p": 5}


@dataclass(frozen=True)
class Sample:
    name: str
    problem: str
    """Its path within `spgd`."""
    setup: dict[str, Any]
    settings: dict[str, Any]
    arrays: Arrays

    def changed(self, setup: dict[str, Any], **settings: Any) -> "Sample":
        return replace(self, setup=self.setup | setup, settings=self.settings | settings)

    def stacks(self, *optimizers: str) -> list[Stack]:
        """A full one for each optimizer. This prepares the data in the current folder."""
        arrays, path = describe_arrays(self.arrays), f"spgd.{self.problem}"
        if not (file := paths.PREPARED / f"{arrays['digest']}.npz").exists():
            write_groups(file, {"random": self.arrays})
        task = PlannedTask(
            testbed=self.name,
            name=self.name,
            data="random",
            prepared=Prepared(file.stem, "random", False),
            problem=path,
            setup=self.setup,
            arguments={},
        )
        shape = stacking(resolve(path), self.setup, {0: self.arrays})
        settings, stacks = self.settings | {"noise": "gaussian"}, []
        for method in map(OPTIMIZERS.__getitem__, optimizers):
            taken = {name: settings[setting] for name, setting in method.takes.items()}
            first = Cell(
                task=task,
                optimizer=replace(method, arguments=method.arguments | taken),
                seed=0,
                data=Data(group="random", **arrays),
                code=training_code(task, method),
                torch=release(torch.__version__),
                **shape,
            )
            stacks.append(Stack([replace(first, seed=seed) for seed in range(first.width)]))
        return stacks


def function(dimension: int) -> Sample:
    setup = {"steps": 1000, "function": "rastrigin", "dimension": dimension, "box": 5.12}
    settings = {"lr": 0.002, "adam_lr": 0.05, "amp": 2.5, "iter_p": 5, "n_p": 10}
    name = f"a function of {dimension:,} variables"
    return Sample(name, "testbeds.functions:Minimisation", setup, settings, {})


def table(rows: int, classes: int = 5) -> Sample:
    features = np.random.default_rng(0).standard_normal((rows + 100, 20), np.float32)
    arrays = _split(features, features[:, :classes].argmax(axis=1), rows)
    setup = {"steps": 1000, "hidden": [64, 64, 64], "binary": classes == 2}
    settings = {"lr": 0.01, "adam_lr": 0.001, "amp": 0.05, "iter_p": 50, "n_p": 10}
    name, arrays["classes"] = f"a table of {rows:,} rows, {classes} classes", np.array(classes)
    return Sample(name, "testbeds.core.mlp:Classifier", setup, settings, arrays)


def matrix(entries: int) -> Sample:
    rng = np.random.default_rng(0)
    places = np.stack(np.divmod(rng.choice(1000**2, entries + 100, replace=False), 1000), axis=1)
    arrays = _split(places, rng.standard_normal(len(places), np.float32), entries)
    setup = {"steps": 1000, "rank": 5, "init_std": 0.01, "ridge": 0.05}
    settings = {"lr": 10, "adam_lr": 0.005, "amp": 0.01, "iter_p": 5, "n_p": 8}
    name, arrays["shape"] = f"a matrix of {entries:,} entries", np.array([1000, 1000])
    return Sample(name, "testbeds.completion:Factorisation", setup, settings, arrays)


def saddle() -> Sample:
    setup = {"steps": 1000, "dimension": 10, "unstable": 0.2, "stable": 0.01, "init_std": 1e-6}
    settings = {"lr": 0.1, "adam_lr": 0.01, "amp": 0.01, "iter_p": 20, "n_p": 10}
    return Sample("a saddle", "testbeds.saddle:StrictSaddle", setup, settings, {})


def logistic() -> Sample:
    points = np.random.default_rng(0).standard_normal((200, 2))
    arrays = {"train_x": points, "train_y": np.sign(points[:, 0]), "logistic_optimum": np.ones(2)}
    setup = {"steps": 1000, "ridge": 1, "start": [0.5, 1.0]}
    settings = {"lr": 0.003, "adam_lr": 0.05, "amp": 0.05, "iter_p": 50, "n_p": 10}
    return Sample(
        "logistic regression", "testbeds.convex:LogisticRegression", setup, settings, arrays
    )


def images(count: int, side: int = 32) -> Sample:
    """With the recipe of CIFAR-10, and as many test images for each training image."""
    total = count + count // 5
    pixels = np.random.default_rng(0).integers(256, size=(total, side, side, 3), dtype=np.uint8)
    arrays = _split(pixels, np.arange(total) % 10, count)
    arrays |= {"mean": np.full(3, 128, np.float32), "std": np.full(3, 74, np.float32)}
    return Sample(
        "ResNet-18", "testbeds.images:ImageClassifier", CIFAR_SETUP, CIFAR_SETTINGS, arrays
    )


def text(width: int, context: int) -> Sample:
    tokens = np.random.default_rng(0).integers(65, size=20_000, dtype=np.uint8)
    arrays = {"train_y": tokens[2000:], "test_y": tokens[:2000], "vocabulary": np.array(65)}
    setup = {"model": "gpt", "layers": 4, "heads": 4, "width": width, "context": context}
    setup |= {"batch_size": 12, "steps": 2000, "test_tokens": 2000}
    setup |= {"precision": "auto", "compile": False}
    settings = {"lr": 0.1, "adam_lr": 0.001, "amp": 0.001, "iter_p": 50, "n_p": 5}
    return Sample("a GPT", "testbeds.language:LanguageModel", setup, settings, arrays)


def _split(x: np.ndarray, y: np.ndarray, count: int) -> Arrays:
    return {"train_x": x[:count], "train_y": y[:count], "test_x": x[count:], "test_y": y[count:]}
