import numpy as np
import pandas as pd
import pytest
from support import prepared

from spgd.datasets.splits import split_entries, split_table, stratified_split
from spgd.errors import UserError


def test_a_table_is_encoded_from_its_training_part_alone():
    labels = np.array(["yes", "no"] * 10)
    train, test = stratified_split(labels, 0.2, seed=3)
    size, colour = np.arange(20.0), np.array(["red", "red", "blue", "red"] * 5, dtype=object)
    size[train[0]], size[test[0]] = np.nan, 1e6
    colour[train[1]], colour[test[1]] = None, "unseen"
    table = pd.DataFrame({"colour": colour, "size": size, "target": labels})

    split = split_table(table, 0.2, seed=3)

    filled = np.nan_to_num(size, nan=np.nanmean(size[train]))
    scaled = (filled - filled[train].mean()) / filled[train].std()
    colour[train[1]] = "red"
    expected = np.stack([scaled, colour == "blue", colour == "red"], axis=1)
    np.testing.assert_allclose(split["train_x"], expected[train], atol=1e-6)
    np.testing.assert_allclose(split["test_x"], expected[test], rtol=1e-6)
    np.testing.assert_array_equal(split["train_y"], labels[train] == "yes")


def test_the_first_fifth_of_a_permutation_is_held_out_and_the_training_mean_removed():
    matrix = {"rows": np.arange(50) // 5, "columns": np.arange(50) % 5, "values": np.arange(50.0)}
    split, order = split_entries(matrix, 0.2, seed=1), np.random.default_rng(1).permutation(50)
    np.testing.assert_array_equal(split["test_x"] @ [5, 1], order[:10])
    np.testing.assert_allclose(split["test_y"], order[:10] - order[10:].mean(), rtol=1e-6)
    assert split["shape"].tolist() == [10, 5]


@pytest.mark.usefixtures("bundled_data")
def test_a_batch_size_that_strands_one_small_image_is_refused():
    with pytest.raises(UserError, match=r"^images\.batch_size: 4 leaves one"):
        prepared("images", {"images.model": "cifar-resnet18", "images.batch_size": 4})
