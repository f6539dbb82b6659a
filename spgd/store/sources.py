"""What a result was made from besides its settings, listed as in a compiler's depfile.

A source is written `kind:name`, and maps to the fingerprint that it had when it was used.
"""

import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from importlib.machinery import PathFinder
from pathlib import Path

from spgd import paths
from spgd.errors import UserError
from spgd.store.digests import code_digest, content_digest
from spgd.store.files import read_json, write_json

Sources = dict[str, str]

MISSING = "missing"
SEARCH_PATH, FINDERS = list(sys.path), list(sys.meta_path)
"""Where and how Python looked for modules before any custom code could change that."""


def fingerprint(source: str) -> str:
    kind, _, name = source.partition(":")
    try:
        return _FINGERPRINTS[kind](name) or MISSING
    except (OSError, ModuleNotFoundError):
        return MISSING


def fingerprints(sources: Iterable[str]) -> Sources:
    return {source: fingerprint(source) for source in sources}


def torch_version() -> Sources:
    return fingerprints(["version:torch"])


def write_depfile(folder: Path, sources: Sources) -> None:
    write_json(folder / paths.DEPFILE, dict(sorted(sources.items())))


def changed_sources(folder: Path) -> list[str]:
    """Those of an output folder that are no longer what they were."""
    try:
        recorded = read_json(folder / paths.DEPFILE)
    except (FileNotFoundError, ValueError):  # DVC sees that for itself.
        return []
    return [source for source, used in recorded.items() if fingerprint(source) != used]


def confirm_sources(folder: Path) -> None:
    """Stop a stage rather than let DVC record it against files that it did not see."""
    if changed := changed_sources(folder):
        raise changed_meanwhile(changed[0].partition(":")[2])


def changed_meanwhile(what: str) -> UserError:
    return UserError(f"{what} changed during this run; run it again, which keeps what still holds")


def find_module(name: str) -> Path:
    """The file or folder that `package/module.py` stands for now, found without importing it."""
    top, _, inside = name.partition("/")
    search = [*SEARCH_PATH, str(Path.cwd()), str(paths.workspace())]
    for finder in FINDERS:
        if spec := finder.find_spec(top, search if finder is PathFinder else None):
            places = spec.submodule_search_locations or [spec.origin or ""]
            if found := next(filter(Path.exists, (Path(each, inside) for each in places)), None):
                return found
    raise ModuleNotFoundError(name=top)


def release(version: str) -> str:
    """Without the build, such as `+cpu`, so that colleagues on other platforms share results."""
    return version.partition("+")[0]


def _version(package: str) -> str:
    text = find_module(f"{package}/version.py").read_text(encoding="utf-8")
    return release("".join(re.findall(r"""(?m)^__version__ = ['"](.+)['"]""", text)))


def _latex_has(file: str) -> bool:
    return not subprocess.run(["kpsewhich", file], capture_output=True).returncode


_FINGERPRINTS: dict[str, Callable[[str], str]] = {
    "file": lambda path: code_digest(paths.locate(path).read_bytes()),
    "module": lambda name: code_digest(find_module(name).read_bytes()),
    # By content, since research code is often installed again under the same version.
    "library": lambda name: content_digest(find_module(name), ".py"),
    "version": _version,
    "data": lambda path: content_digest(paths.locate(path)),
    "exists": lambda path: "yes" * (paths.workspace() / path).exists(),
    "program": lambda name: "yes" * bool(shutil.which(name)),
    "latex": lambda file: "yes" * _latex_has(file),
}
