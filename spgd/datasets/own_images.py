"""A user's own images: .npz files, or a folder for each class."""

from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
from PIL import Image, ImageOps

from spgd.datasets.splits import stratified_split
from spgd.errors import UserError
from spgd.store.arrays import Arrays
from spgd.store.files import is_visible

MAX_CLASSES = 10_000
MAX_BYTES = 8 * 10**9
TEST_SHARE = 0.2

Part = tuple[np.ndarray, np.ndarray]
"""Pixels as [image, row, column, channel], and labels."""


def read_own_images(source: Path) -> Arrays:
    train, test = _parts(source)
    if train == test:
        (train_x, train_labels), (test_x, test_labels) = _split(source, *_read(source))
    else:
        (train_x, train_labels), (test_x, test_labels) = _read(train), _read(test)
        if train.is_dir():  # One part may happen to hold only grey images.
            channels = max(train_x.shape[3], test_x.shape[3])
            train_x, test_x = (x.repeat(channels // x.shape[3], axis=3) for x in (train_x, test_x))
    classes, train_y = np.unique(train_labels, return_inverse=True)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise UserError(
            f"{train} has {len(classes):,} different labels; allowed: 2 to {MAX_CLASSES:,}"
        )
    if test_x.shape[1:] != train_x.shape[1:]:
        raise UserError(
            f"{test} has images of shape {test_x.shape[1:]}, "
            f"but {train.name} has {train_x.shape[1:]}"
        )
    if unseen := set(test_labels.tolist()) - set(classes.tolist()):
        raise UserError(f"{test} has the label {min(unseen)!r}, but {train.name} has not")
    return {
        "train_x": train_x,
        "train_y": train_y,
        "test_x": test_x,
        "test_y": np.searchsorted(classes, test_labels),
    }


def _parts(source: Path) -> tuple[Path, Path]:
    """Where the training and the test images are. One place holds both if they are not split."""
    for suffix in (".npz", ""):
        train, test = source / f"train{suffix}", source / f"test{suffix}"
        if train.exists() and not test.exists():
            raise UserError(f"{test} does not exist, although {train.name} does")
        if train.exists():
            return train, test
    return source, source


def _split(source: Path, pixels: np.ndarray, labels: np.ndarray) -> list[Part]:
    classes, counts = np.unique(labels, return_counts=True)
    if counts.min() < 2:
        raise UserError(f"{source} has only one image of the class {classes[counts.argmin()]}")
    return [(pixels[rows], labels[rows]) for rows in stratified_split(labels, TEST_SHARE, seed=0)]


def _read(path: Path) -> Part:
    return _read_folders(path) if path.is_dir() else _read_arrays(path)


def _read_folders(root: Path) -> Part:
    readable = {
        suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN
    }
    files = [
        file
        for file in sorted(root.glob("*/**/*"))
        if file.suffix.lower() in readable and is_visible(file, root)
    ]
    if not files:
        raise UserError(f"{root} holds neither train.npz nor a folder of images for each class")
    height, width, _ = (first := _read_image(files[0])).shape
    if (size := len(files) * first.size) > MAX_BYTES:
        raise UserError(
            f"{root} has {len(files):,} images of {width} × {height}, or {size / 1e9:.0f} GB; "
            f"allowed: at most {MAX_BYTES / 1e9:.0f} GB"
        )
    pixels = np.empty((len(files), *first.shape), np.uint8)
    for file, place in zip(files, pixels, strict=True):
        if (image := _read_image(file)).shape != first.shape:
            raise UserError(
                f"{file} is {image.shape[1]} × {image.shape[0]} pixels, but {files[0].name} is "
                f"{width} × {height}; resize all to one size"
            )
        place[:] = image
    grey = all((image == image[..., :1]).all() for image in pixels)
    labels = np.array([file.relative_to(root).parts[0] for file in files])
    return pixels[..., :1] if grey else pixels, labels


def _read_image(file: Path) -> np.ndarray:
    try:
        with Image.open(file) as image:
            if image.mode.startswith(("I", "F")):
                raise UserError(f"{file} has more than 8 bits to a pixel; convert it")
            return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    except (OSError, Image.DecompressionBombError) as error:
        raise UserError(f"{file} cannot be read as an image: {error}") from None


def _read_arrays(path: Path) -> Part:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            size = sum(member.file_size for member in ZipFile(file).infolist())
            if size > MAX_BYTES:
                raise UserError(f"{path} holds {size:,} bytes; allowed: at most {MAX_BYTES:,}")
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
        raise UserError(f"{path} must have one label, an integer or a name, for each image")
    return pixels, labels
