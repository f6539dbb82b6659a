"""Named groups of arrays, in one .npz file."""

from collections.abc import Container, Mapping
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from spgd.store.files import atomic_write

Arrays = dict[str, np.ndarray]
_HEADER_TEXT = 10
"""Where it starts in a .npy file. It ends with a line break."""


def write_groups(path: Path, groups: Mapping[str, Arrays]) -> None:
    """Save named groups of arrays as one .npz file. Equal content gives equal bytes."""
    members: dict[str, Any] = flattened(groups)
    with atomic_write(path) as draft:
        np.savez(draft, **members)


def flattened(groups: Mapping[str, Arrays]) -> Arrays:
    return {f"{group}/{name}": array for group in groups for name, array in groups[group].items()}


def read_groups(path: Path, only: Container[str] | None = None) -> dict[str, Arrays]:
    groups: dict[str, Arrays] = {}
    with ZipFile(path) as archive:
        for member in archive.namelist():
            group, _, name = member.removesuffix(".npy").rpartition("/")
            if only is None or group in only:
                groups.setdefault(group, {})[name] = _array(archive.read(member))
    return groups


def _array(content: bytes) -> np.ndarray:
    """Most of `numpy.load`'s time would go on parsing the same few headers."""
    start = content.index(b"\n", _HEADER_TEXT) + 1
    shape, by_column, kind = _header(content[:start])
    return (
        np.frombuffer(content, kind, offset=start)
        .reshape(shape, order="F" if by_column else "C")
        .copy("K")
    )


@lru_cache(maxsize=1024)
def _header(content: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    npy.read_magic(file := BytesIO(content))
    return npy.read_array_header_1_0(file)
