"""Building the PDF, now or as soon as LaTeX is there."""

import re
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from spgd.errors import UserError
from spgd.store.files import atomic_write

HOW_TO_INSTALL = "apt install texlive-latex-recommended, or MacTeX or TeX Live"
# Files that change whenever software is installed: on Debian, Fedora, Arch and macOS.
_INSTALLER_RECORDS = (
    "/var/lib/dpkg/status",
    "/var/lib/rpm/rpmdb.sqlite",
    "/var/log/pacman.log",
    "/Library/Receipts/InstallHistory.plist",
)


def build_pdf(source: Path) -> str | None:
    """Put the PDF beside `source`. Return what has to be installed first, if anything."""
    if shutil.which("pdflatex") is None:
        return "LaTeX"
    with TemporaryDirectory() as scratch:
        options = ["-no-shell-escape", "-halt-on-error", "-interaction=nonstopmode"]
        for final in (False, True):  # The first pass only finds the cross-references.
            draft = [] if final else ["-draftmode"]
            run = subprocess.run(
                ["pdflatex", *options, *draft, f"-output-directory={scratch}", source.name],
                cwd=source.parent,
                capture_output=True,
                errors="replace",
            )
            if missing := re.search(r"! LaTeX Error: File `(\S+\.sty)' not found", run.stdout):
                return f"the LaTeX package {missing[1]}"
            if run.returncode:
                cause = re.search(r"^! (.*)", run.stdout, re.MULTILINE)
                raise UserError(f"pdflatex failed on {source}: {cause[1] if cause else run.stderr}")
        with atomic_write(source.with_suffix(".pdf")) as copy:
            shutil.copyfile(Path(scratch, f"{source.stem}.pdf"), copy)
    return None


def watch_for_installs(marker: Path, waiting: bool) -> None:
    """While `waiting`, make `marker` a file that changes when software is installed.

    DVC sees only files. Depending on this one, the report is up to date until there is a chance
    that LaTeX has arrived. For other ways of installing it, `make` deletes the marker.
    """
    marker.unlink(missing_ok=True)
    if waiting:
        record = next(filter(Path.exists, map(Path, _INSTALLER_RECORDS)), None)
        if record:
            marker.symlink_to(record)
        else:
            marker.touch()
