"""Finding the files and the code that params.yaml names."""

import hashlib
import pkgutil
import sys
from collections.abc import Iterable
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from spgd import paths

PACKAGE = Path(__file__).parent.resolve()
_FILES: dict[str, str] = {}
"""For each module that was loaded from a file, how params.yaml names that."""


def locate(name: str) -> Path:
    """An experiment's copy lacks the files that git does not track. Those are in the workspace."""
    path = Path(name).expanduser()
    return (
        path
        if path.exists() or not (paths.workspace() / path).exists()
        else paths.workspace() / path
    )


def portable(path: Path) -> str:
    """The inverse of `locate`."""
    inside = (root for root in (Path.cwd(), paths.workspace()) if path.is_relative_to(root))
    return (path.relative_to(root) if (root := next(inside, None)) else path).as_posix()


def resolve(import_path: str) -> Any:
    """Import `package.Name`, `package:Name` or `folder/file.py:Name`."""
    file, _, name = import_path.rpartition(":")
    if file.endswith(".py"):
        return attrgetter(name)(_load(file, locate(file).absolute()))
    _search(Path.cwd(), paths.workspace())
    return pkgutil.resolve_name(import_path)


def import_path(kind: type) -> str:
    """The inverse of `resolve`."""
    return f"{_FILES.get(kind.__module__, kind.__module__)}:{kind.__qualname__}"


def resolve_anew(import_path: str) -> tuple[Any, list[Path]]:
    """Also list the user's own modules that it takes, starting with the one that is named."""
    file = import_path.rpartition(":")[0]
    folders = [Path.cwd(), paths.workspace()]
    folders += [locate(file).absolute().parent] if file.endswith(".py") else []
    for name in _own_modules(folders):
        del sys.modules[name]
    _load.cache_clear()
    found = resolve(import_path)
    # A module moves to the end of sys.modules when its import is complete.
    return found, list(_own_modules(folders).values())[::-1]


def fingerprint(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def _own_modules(folders: list[Path]) -> dict[str, Path]:
    found = {}
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if not file or name.partition(".")[0] in ("spgd", "__main__", "__mp_main__"):
            continue
        installed = file.startswith((sys.prefix + "/lib", sys.base_prefix + "/lib"))
        if not installed and file.startswith(tuple(f"{folder}/" for folder in folders)):
            found[name] = Path(file)
    return found


def _search(*folders: Path) -> None:
    sys.path += [str(folder) for folder in folders if str(folder) not in sys.path]


@cache
def _load(named: str, path: Path) -> ModuleType:
    _search(path.parent, Path.cwd(), paths.workspace())
    name = f"_own_{hashlib.sha256(named.encode()).hexdigest()[:8]}"
    spec = spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = module_from_spec(spec)
    _FILES[name] = named
    spec.loader.exec_module(module)
    sys.modules[name] = sys.modules.pop(name)
    return module
