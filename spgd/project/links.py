"""Making DVC notice files that dvc.yaml cannot name.

A stage declares symbolic links to them as its outputs. Editing a file then changes an output, which
reruns the stage. Unlike a dependency, an output may be missing, as it is in a fresh clone.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from spgd import paths
from spgd.errors import UserError
from spgd.store.files import write_text
from spgd.store.loading import PACKAGE

_NOTE = "Links through which DVC watches files. They are made anew as needed.\n"


def watch(named: Iterable[Path], imported: Iterable[Path]) -> None:
    """Watch the files that params.yaml names, and the modules that those import.

    DVC fails on a link to nothing, but stops checking at the first change. So dvc.yaml lists the
    outputs in this order, in which whatever makes a link obsolete is seen before that link.
    """
    groups = {paths.NAMED_LINKS: sorted(set(named)), paths.IMPORTED_LINKS: sorted(set(imported))}
    write_text(
        paths.WATCHED, _NOTE + "".join(f"{f.name}\n" for each in groups.values() for f in each)
    )
    for folder, files in groups.items():
        write_text(folder / "README", _NOTE)
        for number, file in enumerate(files):
            _link(folder / str(number) / file.name, file)


def link_package() -> None:
    write_text(paths.PACKAGE_LINK.with_name("README"), _NOTE)
    _link(paths.PACKAGE_LINK, PACKAGE)
    _link(paths.PACKAGE_PROBE, PACKAGE / "__init__.py")


def check_package() -> None:
    """Results must not be recorded against the code of another environment."""
    if paths.PACKAGE_LINK.resolve() != PACKAGE:
        link_package()
        raise UserError(f"spgd now comes from {PACKAGE}, which has been noted; run it again")


def _link(link: Path, target: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    target = target.absolute()
    # Within the project, a relative link survives a move.
    inside = target.is_relative_to(Path.cwd())
    link.symlink_to(os.path.relpath(target, link.parent) if inside else target)
