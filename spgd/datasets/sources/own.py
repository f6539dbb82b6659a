"""The user's own images: an entry of `data.own_images`."""

from pathlib import Path

import numpy as np

from spgd import paths
from spgd.datasets.catalog import Dataset
from spgd.datasets.own_images import read_own_images
from spgd.datasets.sources import Access


def fetch(dataset: Dataset, access: Access, target: Path) -> str:
    arrays = read_own_images(paths.locate(dataset.options["path"]))
    np.savez(target, allow_pickle=False, **arrays)
    return (
        f"{len(arrays['train_x']):,} training and {len(arrays['test_x']):,} test images of "
        f"shape {arrays['train_x'].shape[1:]}, in {arrays['train_y'].max() + 1} classes"
    )
