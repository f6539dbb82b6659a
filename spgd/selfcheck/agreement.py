"""Whether a device gives the same results, however a cell comes to be trained on it."""

import io
import os
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np

from spgd.errors import Stopped
from spgd.running.sharing import side_by_side
from spgd.running.workers import Slot
from spgd.selfcheck import samples
from spgd.selfcheck.samples import Sample
from spgd.store.arrays import Arrays
from spgd.store.checkpoints import Checkpoint
from spgd.training.devices import GRAPHS
from spgd.training.stacks import Stack
from spgd.training.trainer import train_stack

COLUMNS = ("Problem", "As on the CPU", "Rerun", "Without graphs", "Resumed", "Side by side")
OPTIMIZERS = ("adam", "pgd", "spgd")
FAILED = "DIFFERS"
PHASES = {"iter_p": 3, "n_p": 2}


def short_samples(on_gpu: bool) -> Iterator[Sample]:
    tables = (samples.table(500, classes) for classes in (2, 5))
    stacked = (samples.function(10), *tables, samples.matrix(5000), samples.saddle())
    for sample in (*stacked, samples.logistic()):
        yield sample.changed({"steps": 12}, **PHASES)
    gentle = PHASES | {"lr": 1e-4, "adam_lr": 1e-6}
    yield samples.text(width=32, context=16).changed({"steps": 12}, **gentle)
    yield samples.images(40, side=8).changed({"epochs": 2, "batch_size": 16}, **gentle)
    if on_gpu:  # In the shapes that are timed later, so that it compiles only once.
        compiled = samples.images(2 * 128 + 80).changed({"epochs": 2, "compile": True}, **gentle)
        yield replace(compiled, name="ResNet-18, compiled")


def agreement_row(sample: Sample, slot: Slot) -> list[str]:
    stacks = sample.stacks(*OPTIMIZERS)
    expected = [_train(stack, slot) for stack in stacks]
    ways = (_rerun, _without_graphs, _resumed, _side_by_side)
    same = [all(map(_same_bits, way(stacks, slot), expected)) for way in ways]
    near = _follows_the_cpu(sample, expected[-1], slot)
    return [sample.name, "close" if near else FAILED, *("same" if s else FAILED for s in same)]


def _train(stack: Stack, slot: Slot, checkpoint: Checkpoint | None = None) -> Arrays:
    return train_stack(stack, slot.device, slot.report, checkpoint)[0][-1]


def _follows_the_cpu(sample: Sample, traces: Arrays, slot: Slot) -> bool:
    """Up to the first phase, since a large model draws its offsets on the device."""
    large = "precision" in sample.setup
    short = {"epochs": 1} if "epochs" in sample.setup else {"steps": PHASES["iter_p"]}
    plain = sample.changed({"precision": "float32", "compile": False} | short if large else {})
    losses = _train(plain.stacks(OPTIMIZERS[-1])[0], replace(slot, device="cpu"))["loss"]
    return np.allclose(traces["loss"][: len(losses)], losses, rtol=2e-2 if large else 1e-3)


def _same_bits(ours: Arrays, expected: Arrays) -> bool:
    return all(np.array_equal(ours[name], expected[name]) for name in expected.keys() - {"seconds"})


def _rerun(stacks: list[Stack], slot: Slot) -> list[Arrays]:
    return [_train(stack, slot) for stack in stacks]


def _without_graphs(stacks: list[Stack], slot: Slot) -> list[Arrays]:
    with patch.dict(os.environ, {GRAPHS: "0"}):
        return _rerun(stacks, slot)


def _resumed(stacks: list[Stack], slot: Slot) -> Iterator[Arrays]:
    for stack in stacks:
        done = [0.0]
        checkpoint = Checkpoint(stack.cells, slot.device, lambda done=done: done[-1] > 0.3)  # type: ignore[misc]
        with suppress(Stopped):
            _train(stack, replace(slot, report=done.append), checkpoint)
        with redirect_stdout(io.StringIO()):
            traces = _train(stack, slot, Checkpoint(stack.cells, slot.device, lambda: False))
        checkpoint.remove()
        yield traces


def _side_by_side(stacks: list[Stack], slot: Slot) -> list[Arrays]:
    traces = {}

    def work(index: int, own: Slot) -> None:
        traces[index] = _train(stacks[index], own)

    side_by_side([partial(work, index) for index in range(len(stacks))], slot)
    return [traces[index] for index in range(len(stacks))]
