"""Hashes of spgd's own code: the part that trains a cell, and the folders that stages depend on."""

import ast
import os
from functools import cache
from pathlib import Path

from spgd import paths
from spgd.store.digests import code_digest, digest

FOLDER_DIGEST = "digest"


def imported_code(modules: list[str], within: tuple[str, ...]) -> str:
    """A hash of those modules and all that they import, as far as their names start `within`."""
    digests: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        name = waiting.pop()
        if name.startswith(within) and name not in digests and (file := _file_of(name)):
            digests[name] = code_digest(source := file.read_bytes())
            waiting += _imports(source)
    return digest(digests)


def folder_digests() -> dict[Path, str]:
    """For each folder of the package, a hash of the files directly in it or beside `__init__`."""
    contents = {}
    for folder, folders, names in os.walk(paths.PACKAGE):
        folders[:] = [name for name in folders if name not in ("__pycache__", "files")]
        files = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        place = Path(folder).relative_to(paths.PACKAGE)
        contents[place] = [(file.name, digest(file.read_bytes())) for file in files]
    shared = contents.pop(Path())
    return {paths.CODE / f / FOLDER_DIGEST: digest([shared, own]) for f, own in contents.items()}


def edited_folders() -> list[Path]:
    """Those of the package that are no longer as the `check` stage saw them."""
    return [
        note.relative_to(paths.CODE).parent
        for note, found in folder_digests().items()
        if note.exists() and note.read_text("utf-8") != found
    ]


@cache
def _file_of(module: str) -> Path | None:
    path = paths.PACKAGE.parent.joinpath(*module.split("."))
    return next(filter(Path.is_file, (path.with_suffix(".py"), path / "__init__.py")), None)


@cache
def _imports(source: bytes) -> list[str]:
    """The names that may be modules. spgd imports its own only as `from module import name`."""
    found = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom))
    return [
        name
        for node in found
        for name in (str(node.module), *(f"{node.module}.{each.name}" for each in node.names))
    ]
