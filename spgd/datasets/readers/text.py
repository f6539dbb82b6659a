"""A text file, or a folder of them, as a sequence of characters."""

import unicodedata
from pathlib import Path

import numpy as np

from spgd.errors import UserError
from spgd.store.arrays import Arrays
from spgd.store.files import is_visible

MIN_CHARACTERS, MAX_DISTINCT, MAX_BYTES = 100, 30_000, 10**9
_CHUNK = 2**22


def read_text(source: Path, encoding: str = "utf-8") -> str:
    """A folder's visible files follow one another, in the order of their paths."""
    inside = (file for file in sorted(source.rglob("*")) if is_visible(file, source))
    files = list(filter(Path.is_file, inside)) if source.is_dir() else [source]
    if (size := sum(file.stat().st_size for file in files)) > MAX_BYTES:
        raise UserError(f"{source} has {size:,} bytes; allowed: at most {MAX_BYTES:,}")
    texts = (_read_file(file, encoding) for file in files)
    return "".join(text if text.endswith("\n") else f"{text}\n" for text in texts if text)


def tokenise(text: str, name: str) -> tuple[Arrays, str]:
    """Each character as its place among the sorted ones, and what was understood."""
    characters = np.array(sorted(map(ord, set(text))), np.int32)
    if len(text) < MIN_CHARACTERS or len(characters) > MAX_DISTINCT:
        raise UserError(
            f"{name} has {len(text):,} characters, {len(characters):,} of them distinct; allowed: "
            f"at least {MIN_CHARACTERS}, and at most {MAX_DISTINCT:,} distinct ones"
        )
    numbers = np.zeros(characters[-1] + 1, np.uint8 if len(characters) <= 256 else np.int16)
    numbers[characters] = np.arange(len(characters))
    chunks = (text[at : at + _CHUNK].encode("utf-32-le") for at in range(0, len(text), _CHUNK))
    tokens = np.concatenate([numbers[np.frombuffer(chunk, "<u4")] for chunk in chunks])
    understood = f"{len(tokens):,} characters, {len(characters):,} of them distinct"
    return {"tokens": tokens, "characters": characters}, understood


def _read_file(file: Path, encoding: str) -> str:
    try:
        text = file.read_text(encoding=encoding)
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise UserError(
            f"{file} is not text in {encoding}; remove or unpack it, or set encoding, such as to "
            "cp1252 or utf-16"
        )
    return unicodedata.normalize("NFC", text.removeprefix("\N{BYTE ORDER MARK}"))
