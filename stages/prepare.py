"""Split and encode each testbed's data, once for all optimizers."""

from spgd import paths
from spgd.planning.params import restore_testbed
from spgd.storage import read_json, write_groups
from spgd.testbeds.core.problem import data_key

for name, settings in read_json(paths.PLAN / "prepare.json").items():
    testbed = restore_testbed(name, settings)
    needed = {
        data_key(testbed.problem, task.data, seed): (task.data, seed)
        for task in testbed.tasks()
        for seed in testbed.seeds
    }
    groups = {key: testbed.prepare(data, seed) for key, (data, seed) in needed.items()}
    write_groups(paths.PREPARED / f"{name}.npz", groups)
