"""Evaluate the loss around the recorded paths, so that drawing it needs no model."""

from spgd import paths
from spgd.analysis.landscape import landscapes
from spgd.project.stage import run_stage
from spgd.store.arrays import write_groups
from spgd.store.sources import confirm_sources
from spgd.study.plan import read_study


def main() -> None:
    views = {
        f"{name}/{task.name}/{optimizer}": view
        for name, testbed in read_study().testbeds.items()
        for task in testbed.tasks
        if task.path_every
        for optimizer, view in landscapes(testbed, task).items()
    }
    write_groups(paths.LANDSCAPES, views)
    confirm_sources(paths.RUNS)


if __name__ == "__main__":
    run_stage(main)
