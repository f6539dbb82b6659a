"""Noticing which data files a user's code reads, so that editing one makes its cells stale."""

import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from spgd import paths
from spgd.store.sources import Sources, fingerprints

_SYSTEM = ("/proc", "/sys", "/etc", "/usr/share", "/usr/lib", sysconfig.get_path("stdlib"))
_listeners: list[list[tuple[Path, bool]]] = []


@contextmanager
def noting_reads(sources: Sources) -> Iterator[None]:
    """Add the files that Python opens meanwhile, unless it also writes them."""
    _listen()
    _listeners.append(opened := list[tuple[Path, bool]]())
    try:
        yield
    finally:
        _listeners.pop()
    read = {file for file, _ in opened} - {file for file, writes in opened if writes}
    sources |= fingerprints(f"data:{paths.portable(file)}" for file in filter(_is_data, read))


@cache
def _listen() -> None:
    """Once, since such a hook cannot be removed."""

    def hook(event: str, arguments: tuple) -> None:
        if _listeners and event == "open" and not isinstance(arguments[0], int):
            writes = bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
            _listeners[-1].append((Path(os.path.abspath(os.fsdecode(arguments[0]))), writes))  # noqa: PTH100

    sys.addaudithook(hook)


def _is_data(file: Path) -> bool:
    """Rather than code, a cache, or a file of the system or of a library."""
    parts = Path(paths.portable(file)).parts
    if any(part.startswith((".", "__pycache__")) or part.endswith("-packages") for part in parts):
        return False
    return file.is_file() and file.suffix != ".py" and not any(map(file.is_relative_to, _SYSTEM))
