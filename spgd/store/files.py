"""Atomic writes and JSON. It imports nothing heavy, so that commands start at once."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def atomic_write(path: Path, sync: bool = True) -> Iterator[Path]:
    """Yield a draft to write, with the same suffix. It becomes `path` once it is complete.

    Without `sync`, a power cut may damage the file, so its reader must be able to tell.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".partial.{os.getpid()}.{path.name}")
    try:
        yield draft
        if sync:
            with draft.open("r+b") as file:
                os.fsync(file)
        draft.replace(path)
    except OSError as error:
        if error.filename in (None, str(draft)):
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_write(path) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def is_visible(file: Path, root: Path) -> bool:
    """Whether a file in a user's folder is one of theirs, rather than hidden or left by macOS."""
    return not any(part.startswith((".", "__MACOSX")) for part in file.relative_to(root).parts)
