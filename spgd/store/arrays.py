"""Named groups of arrays, in one .npz file."""

from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from spgd.store.files import atomic_write

Arrays = dict[str, np.ndarray]


def write_groups(path: Path, groups: Mapping[str, Arrays]) -> None:
    """Save named groups of arrays as one .npz file. Equal content gives equal bytes."""
    members: dict[str, Any] = {
        f"{group}/{name}": array for group in groups for name, array in groups[group].items()
    }
    with atomic_write(path) as draft:
        np.savez(draft, **members)


def read_groups(path: Path, only: Container[str] | None = None) -> dict[str, Arrays]:
    groups: dict[str, Arrays] = {}
    with np.load(path) as archive:
        for member in archive:
            group, _, name = member.rpartition("/")
            if only is None or group in only:
                groups.setdefault(group, {})[name] = archive[member]
    return groups
