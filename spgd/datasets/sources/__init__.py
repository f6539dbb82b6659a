"""One module for each source in the catalog. Its `fetch` writes a data set in our raw format."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from spgd.datasets.catalog import Dataset
from spgd.store.files import atomic_write


@dataclass(frozen=True)
class Access:
    """What replaces the publisher's host: a folder of files, or else another address."""

    local_dir: str | None = None
    mirror: str | None = None


def fetch(dataset: Dataset, access: Access, target: Path) -> str | None:
    """Return what was understood, for a data set that is not in the catalog."""
    source = import_module(f"{__name__}.{dataset.source.replace('-', '_')}")
    with atomic_write(target) as draft:
        return source.fetch(dataset, access, draft)
