"""Importing a user's optimizers and testbeds, and noting which files they come from."""

import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spgd.analysis.outcome import KNOWN_METRICS
from spgd.errors import UserError
from spgd.store.loading import fingerprint, resolve_anew
from spgd.testbeds.core.testbed import Testbed


@dataclass(frozen=True)
class Code:
    found: Any
    files: list[Path]
    """The user's own modules, starting with the one that is named. None for a library."""

    @property
    def version(self) -> str:
        return fingerprint(self.files)


def load_code(import_path: str, key: str) -> Code:
    try:
        return Code(*resolve_anew(import_path))
    except Exception as error:
        raise UserError(f"{key}: cannot import {import_path}: {explain(error)}") from None


def check_testbed(kind: Any, file: str) -> None:
    if not (isinstance(kind, type) and issubclass(kind, Testbed) and "__init__" in vars(kind)):
        raise UserError(
            f"{file}: Settings must be a dataclass that derives from spgd.testbed.Testbed"
        )
    for name in ("problem", "compared"):
        if not getattr(kind, name, None):
            raise UserError(f"{file}: Settings must set {name}")
    for metric in kind.compared:
        if metric not in KNOWN_METRICS and kind.better.get(metric) not in ("higher", "lower"):
            raise UserError(
                f'{file}: Settings must set better = {{"{metric}": "higher"}}, or "lower"'
            )


def explain(error: Exception) -> str:
    """An error in one line, with the place in the user's own code if it came from there."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if not any(x in f.filename for x in ("/lib/", "/spgd/", "<frozen"))]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}{place}"
