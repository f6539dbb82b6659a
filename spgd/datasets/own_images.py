"""A user's own images: a folder with train.npz and test.npz."""

from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from spgd.errors import UserError
from spgd.storage import Arrays

MAX_CLASSES = 10_000


def read_own_images(folder: Path) -> Arrays:
    (train_x, train_labels), (test_x, test_labels) = (
        _read_part(folder / f"{part}.npz") for part in ("train", "test")
    )
    classes, train_y = np.unique(train_labels, return_inverse=True)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise UserError(
            f"{folder / 'train.npz'} has {len(classes):,} different labels; "
            f"allowed: 2 to {MAX_CLASSES:,}"
        )
    if test_x.shape[1:] != train_x.shape[1:]:
        raise UserError(
            f"{folder / 'test.npz'} has images of shape {test_x.shape[1:]}, "
            f"but train.npz has {train_x.shape[1:]}"
        )
    if unseen := set(test_labels.tolist()) - set(classes.tolist()):
        raise UserError(
            f"{folder / 'test.npz'} has the label {min(unseen)!r}, but train.npz has not"
        )
    return {
        "train_x": train_x,
        "train_y": train_y,
        "test_x": test_x,
        "test_y": np.searchsorted(classes, test_labels),
    }


def _read_part(path: Path) -> tuple[np.ndarray, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            if not {"images", "labels"} <= set(arrays):
                raise UserError(f"{path} must hold images and labels; it has: {', '.join(arrays)}")
            images, labels = arrays["images"], np.atleast_1d(arrays["labels"].squeeze())
    except (OSError, ValueError, BadZipFile) as error:
        raise UserError(f"{path} cannot be read as plain NumPy arrays: {error}") from None
    pixels = images[..., None] if images.ndim == 3 else images
    if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[3] > 4 or not pixels.size:
        raise UserError(
            f"{path} has images of type {images.dtype} and shape {images.shape}; "
            "allowed: uint8, shaped [image, row, column] or [image, row, column, up to 4 channels]"
        )
    if labels.shape != images.shape[:1] or (labels.dtype.kind == "f" and (labels % 1 != 0).any()):
        raise UserError(f"{path} must have one label, a whole number or a name, for each image")
    return pixels, labels
