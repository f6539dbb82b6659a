"""Saving a stack's state at intervals and when told to stop, and going on from there."""

import hashlib
import io
import os
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from spgd import paths
from spgd.errors import UserError
from spgd.store.digests import digest
from spgd.store.files import atomic_write, write_json
from spgd.store.loading import recorder
from spgd.store.sources import fingerprints
from spgd.study.cell import TRIAL, Cell

FORMAT = b"spgd checkpoint 1\n"
ABANDONED_AFTER = 14 * 24 * 3600

State = dict[str, Any]
Points = list[tuple[str, int, float]]


class Checkpoint:
    """That of one stack. It is named by its cells' keys, so no other stack can find it."""

    def __init__(self, cells: list[Cell], device: str, stopping: Callable[[], bool]) -> None:
        self.cells, self.stopping, self.saved = cells, stopping, time.monotonic()
        name = digest(
            [[(cell.key, cell.keep_path, cell.task.path_every) for cell in cells], device]
        )
        self.path = paths.workspace() / paths.CHECKPOINTS / f"{name}.pt"
        try:
            self.interval = float(os.environ.get("SPGD_CHECKPOINT_SECONDS", 60))
        except ValueError:
            raise UserError("SPGD_CHECKPOINT_SECONDS must be a number") from None

    @property
    def due(self) -> bool:
        return self.stopping() or time.monotonic() - self.saved >= self.interval

    def load(self) -> State | None:
        """Nothing, if custom code that led to it has changed."""
        state = read_checkpoint(self.path)
        if not state or fingerprints(state["sources"]) != state["sources"]:
            return None
        recorder.sources |= state["sources"]  # The steps to come may never import them.
        return state

    def save(self, state: State | None, curves: list[Points]) -> None:
        """Also leave each lane's curves so far, for whoever passes them on to MLflow."""
        try:
            if state:
                torch.save(state | {"sources": recorder.sources}, content := io.BytesIO())
                with atomic_write(self.path) as draft, draft.open("wb") as file:
                    file.write(FORMAT + hashlib.sha256(content.getbuffer()).digest())
                    file.write(content.getbuffer())
            shown = (cell for cell in self.cells if not cell.variant.startswith(TRIAL))
            write_json(self.path.with_suffix(".live"), [_live(cell, curves) for cell in shown])
        except OSError as error:
            print(f"No checkpoint could be saved, and training goes on: {error}", file=sys.stderr)
        self.saved = time.monotonic()

    def remove(self) -> None:
        for suffix in (".pt", ".live"):
            self.path.with_suffix(suffix).unlink(missing_ok=True)


def read_checkpoint(path: Path) -> State | None:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    state = content[len(FORMAT) + 32 :]
    if content.startswith(FORMAT + hashlib.sha256(state).digest()):
        saved = torch.load(io.BytesIO(state), map_location="cpu", weights_only=True)
        return _from_one_optimizer(saved) if "optimizer" in saved["driver"] else saved
    print(f"The checkpoint {path} is damaged, so its cells start anew.", file=sys.stderr)
    return None


def packed(state_dict: State) -> torch.Tensor:
    """As bytes, so that the checkpoint opens even if this holds more than plain data."""
    torch.save(state_dict, content := io.BytesIO())
    return torch.frombuffer(content.getbuffer(), dtype=torch.uint8)


def _from_one_optimizer(saved: State) -> State:
    """0.2.0 had one optimizer for a stack, and only the total of its evaluations."""
    recorder, optimizer = saved["recorder"], saved["driver"].pop("optimizer")
    saved["driver"]["optimizers"] = [
        {"state_dict": packed(optimizer), "attributes": {}, "digest": None}
    ]
    recorder["forward_evals"] = optimizer["param_groups"][0].get("forward_evals", 0)
    counts = recorder["evaluations"] = torch.ones_like(recorder["curves"]["loss"], dtype=torch.int)
    counts[-1] += recorder.pop("gradient_evals") + recorder["forward_evals"] - len(counts)
    return saved


def remove_abandoned() -> None:
    for path in (paths.workspace() / paths.CHECKPOINTS).glob("*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > ABANDONED_AFTER:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def _live(cell: Cell, curves: list[Points]) -> dict[str, Any]:
    task = cell.task
    names = {"testbed": task.testbed, "task": task.name, "data": task.data, "variant": cell.variant}
    own = {"optimizer": cell.optimizer.name, "seed": cell.seed, "key": cell.key}
    return names | own | {"points": curves[cell.lane]}
