"""Where a training stage keeps its work until DVC has its result.

The folder is named by a hash of the stage's settings, data and code, so work that was done with
anything else is never found. It lies outside DVC's outputs, which are deleted before a stage runs.
"""

import hashlib
import json
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from spgd import paths
from spgd.store.loading import PACKAGE, fingerprint, locate

ABANDONED_AFTER = 14 * 24 * 3600
STOPPED = 75
"""The exit status of a stage that was told to stop, and can go on from where it did."""
_TRAINING_CODE = (
    "optim",
    "training",
    "testbeds/core",
    "analysis/outcome.py",
    "store/results.py",
    "stages/train.py",
)


class Unfinished:
    def __init__(self, arguments: list[str]) -> None:
        """`arguments` are those of the stage's command: testbed, optimizer, and perhaps seed."""
        self.testbed, self.optimizer, *_ = arguments
        self.stage = "-".join(arguments)
        self.prepared = paths.PREPARED / f"{self.testbed}.npz"
        self.job: dict[str, Any] = json.loads(self._plan.read_bytes())
        self.key = self.current_key()
        self.folder = paths.workspace() / paths.CHECKPOINTS / f"{self.stage}.{self.key}"
        self.result = self.folder / "result.npz"
        self.output = paths.RUNS / f"{self.stage}.npz"
        self.progress = self.folder / "progress"

    @property
    def _plan(self) -> Path:
        return paths.PLAN / "train" / f"{self.stage}.json"

    def current_key(self) -> str:
        # As for a stage, a copy in the project comes before the one that is installed.
        package = Path("spgd") if Path("spgd/stages").is_dir() else PACKAGE
        parts = [package / part for part in (*_TRAINING_CODE, f"testbeds/{self.testbed}.py")]
        code = [
            f for part in parts for f in ([part] if part.is_file() else sorted(part.glob("*.py")))
        ]
        own = map(locate, self.job.get("own_files", ()))
        return fingerprint([self._plan, self.prepared, *code, *own])

    def name(self, *identity: Any) -> str:
        """A name for a part of the work."""
        text = json.dumps([self.key, *identity], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:24]

    def clear(self) -> None:
        """Remove this work, and any that nobody has come back to."""
        shutil.rmtree(self.folder, ignore_errors=True)
        for other in self.folder.parent.glob(f"{self.stage}.*"):
            with suppress(OSError):
                if time.time() - other.stat().st_mtime > ABANDONED_AFTER:
                    shutil.rmtree(other)
