"""Hashes of settings, files and code. Only the standard library, since every run starts here."""

import ast
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from spgd import __version__, paths
from spgd.store.files import write_text

# A file can change again within the tick of a coarse clock, and keep its timestamps.
_CLOCK_TICK = 2
_SAYS_SOMETHING = {"print", "warn", "warning", "info", "debug"}


def digest(content: Any) -> str:
    """Of bytes, or of anything that JSON can hold."""
    if not isinstance(content, bytes):
        content = json.dumps(content, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()[:32]


def content_digest(path: Path, suffix: str = "") -> str:
    """Of a file, or of a folder's files with that suffix. Unchanged files are not read again."""
    files = sorted(_visible_files(path, suffix)) if path.is_dir() else [str(path)]
    stats = [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime) for s in map(os.stat, files)]

    def read() -> str:
        return digest([(os.path.relpath(file, path), _file_digest(file)) for file in files])

    settled = all(time.time() - changed > _CLOCK_TICK for *_, changed in stats)
    return remembered(digest([files, stats]), read) if settled else read()


@cache
def code_digest(source: bytes) -> str:
    """Of what a module computes: layout, comments, docstrings and messages play no part."""

    def parse() -> str:
        try:
            return digest(_outline(ast.parse(source)))
        except (SyntaxError, ValueError, RecursionError):  # Compiled, or not valid yet.
            return digest(source)

    return remembered(digest(source), parse)


def _outline(node: Any) -> Any:
    """A syntax tree as plain data. Empty fields are left out, as new Pythons add some."""
    if isinstance(node, list):
        return [_outline(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return repr(node)
    match node:
        case ast.Raise(exc=ast.Call() as call):
            call.args = _without_text(call.args)
        case ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(attr=name)) as call):
            call.args = _without_text(call.args) if name in _SAYS_SOMETHING else call.args
    fields = ((name, value) for name, value in ast.iter_fields(node) if value not in (None, []))
    return [type(node).__name__, {name: _outline(value) for name, value in fields}]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _without_text(arguments: list[ast.expr]) -> list[ast.expr]:
    """Of a string, only the calls within it are kept, since they may have effects."""
    kept: list[ast.expr] = []
    for argument in arguments:
        match argument:
            case ast.JoinedStr() | ast.Constant(str()):
                kept += [each for each in ast.walk(argument) if isinstance(each, ast.Call)]
            case _:
                kept.append(argument)
    return kept


def _visible_files(root: Path, suffix: str) -> Iterator[str]:
    for folder, folders, names in os.walk(root, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
        files = (f"{folder}/{name}" for name in names if name.endswith(suffix) and name[0] != ".")
        yield from filter(os.path.isfile, files)  # A link may lead nowhere.


def _file_digest(path: str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remembered(question: str, answer: Callable[[], str]) -> str:
    """`question` is a hash of all that the answer depends on."""
    note = paths.workspace() / paths.DIGESTS / __version__ / question
    with suppress(OSError):
        return note.read_text(encoding="utf-8")
    found = answer()
    with suppress(OSError):
        write_text(note, found)
    return found
