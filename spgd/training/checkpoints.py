"""Saving a stack's state at intervals and when told to stop, and going on from there."""

import hashlib
import io
import os
import signal
import sys
import time
from contextlib import suppress
from multiprocessing import RawValue
from pathlib import Path
from typing import Any

import torch

from spgd.errors import UserError
from spgd.store import results
from spgd.store.arrays import write_json
from spgd.store.files import atomic_write
from spgd.training.stacks import Job, Stack
from spgd.unfinished import Unfinished

FORMAT = b"spgd checkpoint 1\n"
State = dict[str, Any]


class Stopped(Exception):
    """The stage was told to stop, and has saved what it could."""


class Checkpoints:
    """Those of one stage."""

    def __init__(self, work: Unfinished) -> None:
        self.work, self.started = work, time.monotonic()
        try:
            self.interval = float(os.environ.get("SPGD_CHECKPOINT_SECONDS", 60))
        except ValueError:
            raise UserError("SPGD_CHECKPOINT_SECONDS must be a number") from None
        self.stop = RawValue("b", 0)  # Shared with forked workers.

    def stop_on_signals(self) -> None:
        """Slurm sends the first before it takes a node away; `spgd launch` passes on the second."""
        for name in ("SIGTERM", "SIGUSR2"):
            if number := getattr(signal, name, None):
                signal.signal(number, lambda *_: setattr(self.stop, "value", 1))

    def of(self, job: Job, stack: Stack, device: torch.device) -> "Checkpoint":
        if self.stop.value:
            raise Stopped
        identity = (job["optimizer"], stack.task, stack.seeds, device.type, str(torch.__version__))
        return Checkpoint(self, stack, self.work.folder / f"{self.work.name(*identity)}.pt")


class Checkpoint:
    """That of one stack."""

    def __init__(self, stage: Checkpoints, stack: Stack, path: Path) -> None:
        self.stage, self.stack, self.path = stage, stack, path
        self.saved = time.monotonic()
        self.live_names = [stage.work.name(stack.task["name"], seed) for seed in stack.seeds]

    @property
    def due(self) -> bool:
        return self.stopping or time.monotonic() - self.saved >= self.stage.interval

    @property
    def stopping(self) -> bool:
        return bool(self.stage.stop.value)

    @property
    def worth_keeping(self) -> bool:
        """Whether the stage is long enough for a finished stack to be saved."""
        return self.stopping or time.monotonic() - self.stage.started >= self.stage.interval

    def load(self) -> State | None:
        try:
            header, digest, content = self._split(self.path.read_bytes())
        except FileNotFoundError:
            return None
        if header == FORMAT and digest == hashlib.sha256(content).digest():
            return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        print(f"The checkpoint {self.path} is damaged, so its cells start anew.", file=sys.stderr)
        return None

    def save(self, state: State) -> None:
        torch.save(state, content := io.BytesIO())
        try:
            with atomic_write(self.path) as draft, draft.open("wb") as file:
                file.write(FORMAT + hashlib.sha256(content.getbuffer()).digest())
                file.write(content.getbuffer())
        except OSError as error:
            print(f"No checkpoint could be saved, and training goes on: {error}", file=sys.stderr)
        self.saved = time.monotonic()

    def show(self, points: list[list[tuple[str, int, float]]]) -> None:
        """Leave each cell's curves so far for whoever passes them on to MLflow."""
        task, work = self.stack.task, self.stage.work
        if task.get("trial"):
            return
        variant, name = results.ungroup(task["name"])
        cell = {"testbed": work.testbed, "variant": variant, "task": name, "data": task["data"]}
        cell["optimizer"] = "sgd" if variant == results.LONGER else work.optimizer
        cells = [
            cell | {"seed": seed, "live": live, "points": own}
            for seed, live, own in zip(self.stack.seeds, self.live_names, points, strict=True)
        ]
        with suppress(OSError):
            write_json(self.path.with_suffix(".live"), cells)

    @staticmethod
    def _split(content: bytes) -> tuple[bytes, bytes, bytes]:
        return content[: len(FORMAT)], content[len(FORMAT) :][:32], content[len(FORMAT) + 32 :]
