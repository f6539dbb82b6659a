"""Importing the code that params.yaml names, and recording every module that it brings with it.

Which modules a cell runs is known only afterwards, since any of them may import another late.
"""

import inspect
import pkgutil
import sys
import sysconfig
import traceback
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from spgd import paths
from spgd.store import sources
from spgd.store.digests import code_digest, digest
from spgd.store.reads import noting_reads

# A cell's key already stands for these.
_PLATFORM = {"spgd", "stages", "torch", "torchvision", "numpy", *sys.stdlib_module_names}


class Recorder:
    """An import hook. It notes users' modules one by one, and installed libraries as a whole."""

    def __init__(self) -> None:
        self.sources: sources.Sources = {}
        self.modules: dict[str, str] = {}
        """Those of the user, each with its source."""
        self.followed: set[str] = set()
        """Top-level names of custom code. A library counts only if such code imports it."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        top = name.partition(".")[0]
        others = (finder for finder in sys.meta_path if finder is not self)
        specs = (finder.find_spec(name, path, target) for finder in others)
        if top in _PLATFORM or not (spec := next(filter(None, specs), None)):
            return None
        file = Path(spec.origin or "")
        if {"site-packages", "dist-packages"} & {*file.parts}:
            if f"library:{top}" not in self.sources and self.followed & {top, _importer()}:
                self.followed.add(top)
                self.sources |= sources.fingerprints([f"library:{top}"])
        elif spec.has_location and not file.is_relative_to(sysconfig.get_path("stdlib")):
            self.watch(spec, _source_of(name, file))
        return spec

    def watch(self, spec: ModuleSpec, source: str) -> None:
        self.modules[spec.name] = source
        self.followed.add(spec.name.partition(".")[0])
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(spec.name, spec.loader.path)
        else:
            self.sources |= sources.fingerprints([source])


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """Compiles the very bytes that it hashes. Cached bytecode can miss a quick edit."""
        content = self.get_data(self.path)
        recorder.sources[recorder.modules[fullname]] = code_digest(content)
        return self.source_to_code(content, self.path)


recorder = Recorder()


def resolve(import_path: str) -> Any:
    """Import `package.Name`, `package:Name` or `folder/file.py:Name`."""
    file, _, name = import_path.rpartition(":")
    if is_custom(import_path):
        if recorder not in sys.meta_path:
            sys.meta_path.insert(0, recorder)
        _search(paths.workspace(), Path.cwd())
        if file.endswith(".py"):
            return attrgetter(name)(_load(file))
        recorder.followed.add(_top(import_path))
    return pkgutil.resolve_name(import_path)


def is_custom(import_path: str) -> bool:
    return ".py:" in import_path or _top(import_path) not in _PLATFORM


def unload_custom_modules() -> None:
    """So that two optimizers in different folders may each have a module of the same name."""
    for name in recorder.modules:
        sys.modules.pop(name, None)


def _top(import_path: str) -> str:
    return import_path.replace(":", ".").partition(".")[0]


def _importer() -> str:
    frames = traceback.walk_stack(inspect.currentframe())
    names = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    outside = (_top(name) for name in names if name != __name__)
    return next((top for top in outside if top not in sys.stdlib_module_names), "")


def _source_of(module: str, file: Path) -> str:
    """By name where Python finds it unaided, so that another copy on the path is noticed."""
    depth = module.count(".") + (file.stem == "__init__")
    name = "/".join([_top(module), *file.parts[len(file.parts) - depth :]])
    with suppress(ModuleNotFoundError):
        if sources.find_module(name).samefile(file):
            return f"module:{name}"
    return f"file:{paths.portable(file.absolute())}"


def _search(*folders: Path) -> None:
    """Look there too: after all that is installed, and in the last folder first."""
    for folder in map(str, folders):
        if folder not in sources.SEARCH_PATH:
            sys.path[:] = [each for each in sys.path if each != folder]
            installed = [n for n, each in enumerate(sys.path) if each in sources.SEARCH_PATH]
            sys.path.insert(max(installed, default=0) + 1, folder)


def _load(file: str) -> ModuleType:
    name, path = f"_custom_{digest(file)[:8]}", paths.locate(file).absolute()
    _search(path.parent)
    if name not in sys.modules:
        spec = spec_from_file_location(name, path)
        assert spec and spec.loader
        recorder.watch(spec, f"file:{file}")
        sys.modules[name] = module = module_from_spec(spec)
        try:
            with noting_reads(recorder.sources):
                spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
