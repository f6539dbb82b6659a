"""Split and encode each testbed's data, once for all optimizers."""

from spgd import paths
from spgd.store.arrays import read_json, write_groups
from spgd.study.params import TESTBEDS, restore_testbed

blocks = read_json(paths.PLAN / "prepare.json")
for name in dict.fromkeys([*TESTBEDS, *blocks]):
    # A testbed that is off gets an empty file, since a stage may still depend on it.
    groups = {}
    if block := blocks.get(name):
        groups = restore_testbed(name, block["settings"]).prepare_all(block["trial_seeds"])
    write_groups(paths.PREPARED / f"{name}.npz", groups)
