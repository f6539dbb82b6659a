"""Building the PDF."""

import re
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from spgd.errors import UserError
from spgd.store.files import atomic_write

HOW_TO_INSTALL = "apt install texlive-latex-recommended, or MacTeX or TeX Live"


class Missing(NamedTuple):
    name: str
    source: str
    """What the `check` stage looks for, to run the report again once it is there."""


def build_pdf(source: Path) -> Missing | None:
    """Put the PDF beside `source`. Return what has to be installed first, if anything."""
    if shutil.which("pdflatex") is None:
        return Missing("LaTeX", "program:pdflatex")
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
                return Missing(f"the LaTeX package {missing[1]}", f"latex:{missing[1]}")
            if run.returncode:
                cause = re.search(r"^! (.*)", run.stdout, re.MULTILINE)
                raise UserError(f"pdflatex failed on {source}: {cause[1] if cause else run.stderr}")
        with atomic_write(source.with_suffix(".pdf")) as copy:
            shutil.copyfile(Path(scratch, f"{source.stem}.pdf"), copy)
    return None
