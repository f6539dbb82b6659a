"""What is costly to derive from a testbed's results, such as a figure, is kept in the store too."""

import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from spgd.store.arrays import Arrays
from spgd.store.cells import Origin, Result, Store
from spgd.store.code import edited_folders, folder_digests
from spgd.store.digests import content_digest, digest

if TYPE_CHECKING:
    from spgd.study.plan import PlannedTestbed

ANYWHERE = Origin({"device": "CPU", "precision": "float32"}, {})


def basis(testbed: "PlannedTestbed", *others: object) -> str:
    """A hash of its plan and results, of spgd and the stage's script, and of what else is used."""
    return digest([asdict(testbed), content_digest(testbed.result_file), _code(), others])


def derived(store: Store, name: str, basis: str, derive: Callable[[], Arrays]) -> Arrays:
    for result in store.get(key := digest([name, basis])):
        return result.traces
    arrays = {name: np.asarray(each, order="C") for name, each in derive().items()}  # As if stored.
    if not edited_folders():  # Or it could not be told which version has run.
        store.put(key, Result(arrays, ANYWHERE))
    return arrays


@cache
def _code() -> list[str]:
    return [*sorted(folder_digests().values()), digest(Path(sys.argv[0]).read_bytes())]
