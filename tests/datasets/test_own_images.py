import numpy as np
import pytest

from spgd.datasets.own_images import read_own_images
from spgd.errors import UserError

GOOD = {"images": np.zeros((3, 9, 9), np.uint8), "labels": np.array(["dog", "cat", "dog"])}


def folder_with(path, test):
    np.savez(path / "train.npz", **GOOD)
    np.savez_compressed(path / "test.npz", **test)
    return path


def test_grey_images_and_named_labels_in_a_column_are_understood(tmp_path):
    arrays = read_own_images(folder_with(tmp_path, GOOD | {"labels": [["dog"], ["dog"], ["cat"]]}))
    assert arrays["train_x"].shape == (3, 9, 9, 1)
    assert (arrays["train_y"].tolist(), arrays["test_y"].tolist()) == ([1, 0, 1], [1, 1, 0])


@pytest.mark.parametrize(
    ("test", "cause"),
    [
        ({"x": [1]}, "must hold images and labels; it has: x"),
        (GOOD | {"images": np.zeros((3, 9, 9))}, "type float64"),
        (GOOD | {"images": np.zeros((3, 3, 9, 9), np.uint8)}, r"shape \(3, 3, 9, 9\)"),
        (GOOD | {"images": np.zeros((3, 8, 8), np.uint8)}, "but train.npz has"),
        (GOOD | {"labels": ["dog"]}, "one label"),
        (GOOD | {"labels": [0.5, 1, np.nan]}, "one label"),
        (GOOD | {"labels": ["dog", "dog", "owl"]}, "the label 'owl'"),
        (GOOD | {"labels": np.array([{}, {}, {}])}, "plain NumPy arrays"),
    ],
)
def test_what_cannot_be_used_is_named(tmp_path, test, cause):
    with pytest.raises(UserError, match=rf"test\.npz .*{cause}"):
        read_own_images(folder_with(tmp_path, test))
