import unicodedata
from pathlib import Path

import numpy as np
import pytest

from spgd.datasets.entries import dataset_of
from spgd.datasets.sources import Access, fetch
from spgd.errors import UserError

TEXT = "".join(f"Line {n}: café, naïve\n" for n in range(20))


def read(path, **options):
    dataset = dataset_of({"path": path, **options}, "text")
    fetch(dataset, Access(), dataset.path)
    with np.load(dataset.path) as arrays:
        return "".join(map(chr, arrays["characters"][arrays["tokens"]]))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (TEXT.encode(), {}),
        (TEXT.encode("utf-8-sig"), {}),
        (TEXT.replace("\n", "\r\n").encode(), {}),
        (TEXT.replace("\n", "\r").encode(), {}),
        (TEXT.rstrip().encode(), {}),
        (unicodedata.normalize("NFD", TEXT).encode(), {}),
        (TEXT.encode("utf-16"), {"encoding": "utf-16"}),
        (TEXT.encode("mac_roman"), {"encoding": "mac_roman"}),
    ],
)
def test_a_text_is_the_same_however_it_was_saved(content, options):
    Path("my text.txt").write_bytes(content)
    assert read("my text.txt", **options) == TEXT


def test_a_folder_is_its_visible_files_in_order():
    many = "".join(map(chr, range(0x4E00, 0x4E00 + 300))) + "🙂"
    for name, text in {"b/c.md": TEXT, "a.txt": many, ".git/config": "x", "empty": ""}.items():
        (file := Path("corpus", name)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
    assert read("corpus") == f"{many}\n{TEXT}"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT.encode("cp1252"), "is not text in utf-8; .* set encoding"),
        ("plain words ".encode("utf-16-le") * 20, "is not text in utf-8"),
        (b"short", "has 6 characters"),
        (b"", "has 0 characters"),
    ],
)
def test_what_is_no_text_is_refused(content, cause):
    Path("text.txt").write_bytes(content)
    with pytest.raises(UserError, match=f"text.txt {cause}"):
        read("text.txt")
