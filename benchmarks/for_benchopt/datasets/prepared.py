"""Each task and seed. benchopt is spared the reading and splitting, which spgd has done."""

from typing import Any, ClassVar

from benchopt import BaseDataset

from spgd.study.plan import read_study
from spgd.study.rounds import task_cells

STUDY = read_study()
TASKS = {
    each.task.name: each
    for testbed in STUDY.testbeds.values()
    for each in task_cells(STUDY, testbed)
}


class Dataset(BaseDataset):
    name = "prepared"
    parameters: ClassVar = {
        "task, run": [
            (name, seed) for name, each in TASKS.items() for seed in each.testbed.settings["seeds"]
        ]
    }

    def get_data(self) -> dict[str, Any]:
        own = TASKS[self.task]
        return {"cells": {name: own.cells(name, [self.run])[0] for name in own.task.arguments}}
