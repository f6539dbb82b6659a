"""Evaluate the loss around the recorded paths, so that drawing it needs no model."""

from spgd import paths
from spgd.analysis.landscape import landscapes
from spgd.analysis.study import read_study
from spgd.store.arrays import read_groups, write_groups

views = {}
for name, testbed in read_study().testbeds.items():
    tasks = [task for task in testbed.tasks if "path" in testbed.runs(task)[0].traces]
    prepared = read_groups(paths.PREPARED / f"{name}.npz") if tasks else {}
    for task in tasks:
        for optimizer, view in landscapes(testbed, task, prepared).items():
            views[f"{name}/{task.name}/{optimizer}"] = view
write_groups(paths.LANDSCAPES, views)
