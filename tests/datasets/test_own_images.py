import numpy as np
import pytest
from PIL import Image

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


def save_images(root, pixels, labels):
    for number, (image, label) in enumerate(zip(pixels, labels, strict=True)):
        (root / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / label / f"{number:02}.PNG", "png")


def test_a_folder_for_each_class_gives_what_one_npz_file_does(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(20, 6, 5, 3), dtype=np.uint8)
    labels = ["chat é"] * 10 + ["dog"] * 10
    save_images(tmp_path / "photos", pixels, labels)
    for clutter in ("dog/.DS_Store", "dog/._00.png", "dog/notes.txt", "README.png"):
        (tmp_path / "photos" / clutter).write_text("not an image")
    np.savez(tmp_path / "photos.npz", images=pixels, labels=labels)
    arrays = read_own_images(tmp_path / "photos")
    np.testing.assert_equal(arrays, read_own_images(tmp_path / "photos.npz"))
    assert sorted(arrays["test_y"]) == [0, 0, 1, 1]

    Image.new("L", (7, 7)).save(tmp_path / "photos/dog/big.png")
    with pytest.raises(UserError, match=r"big\.png is 7 × 7 pixels, but 00\.PNG is 5 × 6"):
        read_own_images(tmp_path / "photos")


def test_folders_called_train_and_test_are_the_split(tmp_path):
    save_images(tmp_path / "train", GOOD["images"], GOOD["labels"])
    save_images(tmp_path / "test", GOOD["images"][:1], ["dog"])
    arrays = read_own_images(tmp_path)
    assert (arrays["train_x"].shape, arrays["test_y"].tolist()) == ((3, 9, 9, 1), [1])
