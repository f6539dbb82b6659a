"""Check one entry of `data.own_images`, and write it in the raw format."""

import sys
from pathlib import Path

import numpy as np

from spgd import paths
from spgd.datasets.catalog import lookup
from spgd.datasets.own_images import read_own_images
from spgd.store.arrays import read_json
from spgd.store.files import atomic_write

name = sys.argv[1]
arrays = read_own_images(Path(read_json(paths.PLAN / "own_images" / f"{name}.json")))
with atomic_write(lookup(name).path) as draft:
    np.savez(draft, allow_pickle=False, **arrays)
print(
    f"{name}: {len(arrays['train_x']):,} training and {len(arrays['test_x']):,} test images of "
    f"shape {arrays['train_x'].shape[1:]}, in {arrays['train_y'].max() + 1} classes"
)
