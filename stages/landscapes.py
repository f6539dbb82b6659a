"""Evaluate the loss around the recorded paths, so that drawing it needs no model."""

from functools import partial

from spgd import paths
from spgd.project.stage import run_stage
from spgd.store.arrays import Arrays, flattened, write_groups
from spgd.store.cells import Store
from spgd.store.derived import basis, derived
from spgd.store.sources import confirm_sources
from spgd.study.cell import PlannedTask
from spgd.study.plan import PlannedTestbed, read_study


def evaluate(testbed: PlannedTestbed, task: PlannedTask) -> Arrays:
    # Imported here, so that a study whose landscapes are known need not wait for torch.
    from spgd.analysis.landscape import landscapes

    return flattened(landscapes(testbed, task))


def main() -> None:
    views = {
        f"{name}/{task.name}": derived(
            Store(), f"landscape of {task.name}", basis(testbed), partial(evaluate, testbed, task)
        )
        for name, testbed in read_study().testbeds.items()
        for task in testbed.tasks
        if task.path_every
    }
    write_groups(paths.LANDSCAPES, views)
    confirm_sources(paths.RUNS)


if __name__ == "__main__":
    run_stage(main)
