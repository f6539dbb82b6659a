"""Tiny Shakespeare, from the repository karpathy/char-rnn. The text is in the public domain."""

from pathlib import Path

import numpy as np

from spgd.datasets import download
from spgd.datasets.catalog import Dataset
from spgd.datasets.readers.text import read_text, tokenise
from spgd.datasets.sources import Access

ADDRESS = (
    "https://raw.githubusercontent.com/karpathy/char-rnn/"
    "6f9487a6fe5b420b7ca9afb0d7c078e37c1d1b4e/data/tinyshakespeare/input.txt"
)
TEXT = download.Published(
    "shakespeare/input.txt", "6fb458f1232090904fb40fe944165e91", "shakespeare"
)


def fetch(dataset: Dataset, access: Access, target: Path) -> None:
    path = download.obtain(TEXT, access, lambda: access.mirror or ADDRESS)
    np.savez(target, allow_pickle=False, **tokenise(read_text(path), dataset.name)[0])
