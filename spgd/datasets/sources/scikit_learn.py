"""The real data that ships inside scikit-learn, written out in our raw formats."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.utils import Bunch

from spgd.datasets.catalog import Dataset
from spgd.datasets.readers.text import read_text, tokenise
from spgd.datasets.sources import Access
from spgd.datasets.splits import stratified_split

LUMA = np.array([0.299, 0.587, 0.114])


def _table(load: Callable[..., Bunch], path: Path) -> None:
    load(as_frame=True).frame.to_parquet(path)


def _digit_images(path: Path) -> None:
    digits = datasets.load_digits()
    images = np.rint(digits.images[..., None] * 255 / 16).astype(np.uint8)
    # Like most image benchmarks, this one has a single split for all seeds.
    train, test = stratified_split(digits.target, test_share=0.2, seed=0)
    np.savez(
        path,
        train_x=images[train],
        train_y=digits.target[train],
        test_x=images[test],
        test_y=digits.target[test],
    )


def _dataset_notes(path: Path) -> None:
    notes = sorted(Path(datasets.__file__).with_name("descr").glob("*.rst"))
    np.savez(path, allow_pickle=False, **tokenise("".join(map(read_text, notes)), path.stem)[0])


def _china_photo(path: Path) -> None:
    brightness = datasets.load_sample_image("china.jpg") @ LUMA / 255
    rows, columns = np.nonzero(np.random.default_rng(0).random(brightness.shape) < 0.1)
    np.savez(path, rows=rows, columns=columns, values=brightness[rows, columns])


_WRITERS: dict[str, Callable[[Path], None]] = {
    "breast-cancer": partial(_table, datasets.load_breast_cancer),
    "wine": partial(_table, datasets.load_wine),
    "digits": partial(_table, datasets.load_digits),
    "diabetes": partial(_table, datasets.load_diabetes),
    "dataset-notes": _dataset_notes,
    "digit-images": _digit_images,
    "china-photo": _china_photo,
}


def fetch(dataset: Dataset, access: Access, target: Path) -> None:
    _WRITERS[dataset.name](target)
