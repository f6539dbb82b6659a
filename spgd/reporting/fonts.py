"""Installed fonts for the characters that the usual ones lack."""

import logging
from contextlib import suppress
from functools import cache
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from spgd.store.files import atomic_write

POINTS, DEPTH, HEIGHT = 9, 3, 13
"""Of a picture of text that stands in a line of 10 points."""


@cache
def font_with(char: str) -> str | None:
    """The family of an installed font that has it. Matplotlib's own cover most alphabets."""
    for family in ("DejaVu Serif", "DejaVu Sans", *_installed_families()):
        if has_glyph(family, char):
            return family
    return None


def has_glyph(family: str, char: str) -> bool:
    with suppress(OSError, RuntimeError, ValueError):
        file = font_manager.findfont(FontProperties(family=[family]), fallback_to_default=False)
        return bool(font_manager.get_font(file).get_char_index(ord(char)))
    return False


def families_for(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(font_with, text))))


def write_text_picture(text: str, path: Path) -> None:
    """A PDF that holds just this text, for a document whose own fonts cannot set it."""
    font = FontProperties(family=families_for(text), size=POINTS)
    width = text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]
    figure = Figure(figsize=((width + 1) / 72, HEIGHT / 72), frameon=False)
    figure.text(0, DEPTH / HEIGHT, text, fontproperties=font, parse_math=False)
    with atomic_write(path) as draft, matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(draft, metadata={"CreationDate": None})


@cache
def _installed_families() -> list[str]:
    """With those that were installed after Matplotlib made its list."""
    manager = font_manager.fontManager
    # It would remark on each family that has no regular weight.
    logging.getLogger(font_manager.__name__).setLevel(logging.ERROR)
    for file in {*font_manager.findSystemFonts()} - {each.fname for each in manager.ttflist}:
        with suppress(OSError, RuntimeError):
            manager.addfont(file)
    upright = (each.name for each in manager.ttflist if each.style == "normal")
    # That one has a placeholder for every character.
    return sorted({name for name in upright if not name.startswith("Last Resort")})
