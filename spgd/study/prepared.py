"""Preparing a testbed's data, and describing it so that cells can be named without reading it."""

from collections.abc import Sequence

from spgd import paths
from spgd.store.arrays import Arrays, write_groups
from spgd.store.files import write_json
from spgd.study.stacking import stacking
from spgd.testbeds.core.testbed import Task, Testbed
from spgd.training.data import describe_arrays


def write_prepared(
    name: str,
    testbed: Testbed,
    groups: dict[str, Arrays],
    batch_size: int | None = None,
    other_seeds: Sequence[int] = (),
) -> None:
    """Write the arrays, and beside them an index of their hashes and of each task's stacks."""

    def data_of(task: Task) -> dict[int, Arrays]:
        group = testbed.prepared_as(name, task).group
        return {s: groups[group(s)] for s in (*testbed.seeds, *other_seeds) if group(s) in groups}

    stacks = {
        task.name: stacking(testbed.problem, task.setup, data_of(task), batch_size)
        for task in testbed.tasks()
    }
    described = {group: describe_arrays(arrays) for group, arrays in groups.items()}
    write_groups(paths.PREPARED / f"{name}.npz", groups)
    write_json(paths.PREPARED / f"{name}.json", {"tasks": stacks, "groups": described})
