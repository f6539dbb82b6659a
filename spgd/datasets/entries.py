"""How params.yaml names a table, matrix or text: from the catalog, by OpenML id, or as a file."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from spgd import paths
from spgd.datasets import catalog
from spgd.datasets.catalog import Dataset, Kind
from spgd.store.digests import content_digest, digest, remembered

MAX_FILE_BYTES = 2 * 10**9


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip()) and value.isprintable()


def _is_id(value: Any) -> bool:
    return type(value) is int and value > 0


def _is_column(value: Any) -> bool:
    return _is_text(value) or type(value) is int


def _is_encoding(value: Any) -> bool:
    with suppress(LookupError, TypeError, ValueError):
        return bool("text".encode(value))
    return False


def _list_of(holds: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(holds, value))


_FILE: dict[str, Callable[[Any], bool]] = {
    "path": _is_text,
    "name": _is_text,
    "sheet": _is_text,
    "delimiter": lambda value: isinstance(value, str) and 0 < len(value) < 5,
    "header": lambda value: isinstance(value, bool),
    "decimal": lambda value: value in (".", ","),
    "encoding": _is_encoding,
    "not_missing": _list_of(_is_text),
    "missing": _list_of(lambda value: type(value) in (str, int, float)),
}
ROLES = ("target", "split", "groups")
"""Options that name a column which is no feature."""
_COLUMNS = dict.fromkeys(ROLES, _is_column) | {
    "task": lambda value: value in ("classification", "regression"),
    "test": _is_text,
    "drop": _list_of(_is_column),
    "categorical": _list_of(_is_column),
}
_RATINGS = dict.fromkeys(["user", "item", "rating"], _is_column)
# For each kind, the blocks that it allows: the keys that are needed, and all keys.
_BLOCKS: dict[str, list[tuple[set[str], dict[str, Callable[[Any], bool]]]]] = {
    "table": [
        ({"path"}, _FILE | _COLUMNS),
        ({"openml"}, {"openml": _is_id} | {k: _FILE[k] for k in _FILE if k != "path"} | _COLUMNS),
    ],
    "matrix": [({"path"}, _FILE | _RATINGS)],
    "text": [({"path"}, {key: _FILE[key] for key in ("path", "name", "encoding")})],
}
_SPLITS = {
    "split": ", split as its column {} says",
    "test": ", tested on {}",
    "groups": ", with the rows of each {} kept together",
}


def allowed(kind: Kind) -> str:
    needed, keys = _BLOCKS[kind][0]
    return (
        f"one of {', '.join(catalog.names(kind))}{', an OpenML id' * (kind == 'table')}, or "
        f"{{{', '.join(f'{key}: …' for key in sorted(needed))}}} with any of "
        f"{', '.join(key for key in keys if key not in needed)}"
    )


def is_entry(entry: Any, kind: Kind) -> bool:
    if not isinstance(entry, dict):
        return entry in catalog.names(kind) or (kind == "table" and _is_id(entry))
    return any(
        needed <= entry.keys() <= keys.keys() and all(keys[key](entry[key]) for key in entry)
        for needed, keys in _BLOCKS[kind]
    )


def dataset_of(entry: Any, kind: Kind) -> Dataset:
    if isinstance(entry, str):
        return catalog.CATALOG[entry]
    if isinstance(entry, int):
        listed = (each for each in catalog.CATALOG.values() if each.options.get("openml") == entry)
        return next(listed, None) or dataset_of({"openml": entry}, kind)
    options = dict(entry)
    split = "".join(
        text.format(PurePath(str(entry[key])).name) for key, text in _SPLITS.items() if key in entry
    )
    if "openml" in entry:
        name, number = entry.get("name", f"openml-{entry['openml']}"), entry["openml"]
        return Dataset(name, kind, "openml", f"data set {number} of OpenML{split}", options)
    file = PurePath(entry["path"]).name
    place = file if kind == "text" else f"the file {file}"
    content = {"table": "a table", "matrix": "the ratings", "text": "the text"}[kind]
    return Dataset(entry.get("name", file), kind, "files", f"{content} in {place}{split}", options)


def with_task(entry: Any) -> Any:
    """A table's entry, which says so if its file has a continuous target."""
    if not (isinstance(entry, dict) and "path" in entry) or "task" in entry:
        return entry

    def look() -> str:
        from spgd.datasets.sources.files import detect_task

        return detect_task(dataset_of(entry, "table"))

    if not is_readable(path := paths.locate(entry["path"])):
        return entry  # The plan says why later.
    task = remembered(digest(["task", entry, content_digest(path)]), look)
    return entry | {"task": task} if task == "regression" else entry


def is_readable(path: Path) -> bool:
    return path.is_file() and path.stat().st_size <= MAX_FILE_BYTES
