"""The store: the result of every cell that was ever trained, shared by branches and experiments.

It is a cache. An entry is one file, so that the nodes of a cluster can add to it without a lock.
"""

import json
import os
import shutil
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path

import numpy as np

from spgd import paths
from spgd.errors import UserError
from spgd.store.arrays import Arrays
from spgd.store.digests import digest
from spgd.store.files import atomic_write
from spgd.store.sources import Sources, fingerprint
from spgd.study.cell import Cell

DEFAULT_GIGABYTES = 20
# The Hessian of a model this small costs nothing, so its final weights are kept for every seed.
FEW_WEIGHTS = 64

Platform = tuple[str, str]
"""The kind of device and the precision. Results are compared only if they share these."""


@dataclass(frozen=True)
class Origin:
    """What produced a result."""

    provenance: dict[str, str]
    sources: Sources

    @property
    def platform(self) -> Platform:
        return self.provenance["device"], self.provenance["precision"]

    @cached_property
    def id(self) -> str:
        return digest([self.platform, self.sources])[:12]


@dataclass(frozen=True)
class Result:
    traces: Arrays
    origin: Origin


class Store:
    def __init__(self, root: Path | None = None) -> None:
        self.folder = (root or paths.workspace()) / paths.STORE
        try:
            self.limit = 1e9 * float(os.environ.get("SPGD_STORE_GB", DEFAULT_GIGABYTES))
        except ValueError:
            raise UserError("SPGD_STORE_GB must be a number") from None
        # Each source is looked at once, so that one run never mixes two versions of it.
        self._fingerprint = cache(fingerprint)
        self._listing = cache(self._list)
        self.used: set[Path] = set()

    def put(self, key: str, result: Result) -> None:
        fields = [(name, each.dtype.str, each.shape) for name, each in result.traces.items()]
        header = json.dumps([result.origin.provenance, result.origin.sources, fields]).encode()
        content = b"\n".join([header, b"".join(each.tobytes() for each in result.traces.values())])
        # The same cell may be trained again to record more, such as its path.
        name = f"{key}.{result.origin.id}.{digest(fields)[:8]}"
        with atomic_write(self.folder / key[:2] / name, sync=False) as draft:
            draft.write_bytes(zlib.crc32(content).to_bytes(4) + content)

    def take(self, entries: Iterable[Path]) -> int:
        """Copy those of another store that are whole, and count the new ones."""
        targets = {file: self.folder / file.parent.name / file.name for file in entries}
        new = [file for file, target in targets.items() if not target.exists() and _read(file)]
        for file in new:
            with atomic_write(targets[file], sync=False) as draft:
                shutil.copyfile(file, draft)
        return len(new)

    def holds(self, key: str, origin: Origin) -> bool:
        return any(file.name.startswith(f"{key}.{origin.id}") for file in self._files(key))

    def get(self, key: str) -> Iterator[Result]:
        """The results under that key whose custom code is still as it was."""
        for file in self._files(key):
            result = _read(file)
            if result and all(self._fingerprint(s) == x for s, x in result.origin.sources.items()):
                self.used.add(file)
                yield result

    def results(self, cell: Cell) -> list[Result]:
        """Those that will do for a cell, with no more than it needs."""
        return [_trimmed(cell, result) for result in self.get(cell.key) if _suits(cell, result)]

    def refresh(self) -> None:
        """See what has been added since."""
        self._listing.cache_clear()

    def trim(self) -> None:
        """Drop the entries that have lain unused for longest, until the rest fit the limit."""
        sizes, ages = {}, {}
        for file in self.folder.glob("*/*"):
            with suppress(OSError):  # Another experiment may be trimming too.
                if file in self.used:
                    os.utime(file)
                status = file.stat()
                sizes[file], ages[file] = status.st_size, status.st_mtime
        excess = sum(sizes.values()) - self.limit
        for file in sorted(sizes.keys() - self.used, key=ages.__getitem__):
            if excess <= 0:
                break
            file.unlink(missing_ok=True)
            excess -= sizes[file]

    def _files(self, key: str) -> list[Path]:
        return self._listing(key[:2]).get(key, [])

    def _list(self, shard: str) -> dict[str, list[Path]]:
        files = defaultdict(list)
        with suppress(FileNotFoundError):
            for file in sorted((self.folder / shard).iterdir()):
                files[file.name.partition(".")[0]].append(file)
        return files


def _read(file: Path) -> Result | None:
    with suppress(FileNotFoundError):
        content = file.read_bytes()
        if len(content) > 4 and zlib.crc32(memoryview(content)[4:]).to_bytes(4) == content[:4]:
            end = content.index(b"\n", 4)
            origin, layout = _parsed(content[4:end])
            record = np.ndarray((), layout, content, end + 1)
            return Result({name: record[name] for name in layout.names or ()}, origin)
        file.unlink()  # Damaged by a power cut.
    return None


@lru_cache(maxsize=1024)  # The seeds of a run share one.
def _parsed(header: bytes) -> tuple[Origin, np.dtype]:
    provenance, sources, fields = json.loads(header)
    layout = np.dtype([(name, kind, tuple(shape)) for name, kind, shape in fields])
    return Origin(provenance, sources), layout


def _suits(cell: Cell, result: Result) -> bool:
    on_cpu, device = result.origin.provenance["device"] == "CPU", cell.task.device
    return (
        (device == "auto" or on_cpu == (device == "cpu"))
        and (not cell.keep_path or result.traces.get("path_every") == cell.task.path_every)
        and (not cell.needs_weights or "final_weights" in result.traces)
    )


def _trimmed(cell: Cell, result: Result) -> Result:
    wanted = dict.fromkeys(["path", "path_every"], cell.keep_path)
    wanted["final_weights"] = cell.needs_weights or int(result.traces["weights"]) <= FEW_WEIGHTS
    traces = {name: each.copy() for name, each in result.traces.items() if wanted.get(name, True)}
    return replace(result, traces=traces)
