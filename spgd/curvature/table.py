"""metrics/curvature.csv. Like training, it measures only the cells that the store lacks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import pandas as pd

from spgd.analysis.cells import KEY
from spgd.running.progress import progress_bar
from spgd.store.arrays import Arrays
from spgd.store.cells import Result, Store
from spgd.store.code import imported_code
from spgd.store.digests import digest
from spgd.study.cell import Cell
from spgd.study.plan import Study
from spgd.study.rounds import task_cells
from spgd.training.stacks import arrange

COLUMNS = [*KEY, "point", "step", "grad_norm", "smallest", "largest", "label", "stationary"]
_CODE = ("spgd.curvature", "spgd.analysis.diagnostics", "spgd.study.outcome")


@dataclass(frozen=True)
class Subject:
    """A trained cell whose curvature is asked for."""

    cell: Cell
    traces: Arrays
    device: str
    eps: float
    with_start: bool
    """All optimizers start from the same point, so only the first one measures it."""
    key: str


def curvature_table(study: Study, store: Store) -> pd.DataFrame:
    subjects = list(_subjects(study))
    found = {each.key: result for each in subjects for result in store.get(each.key)}
    for large in (False, True):
        missing = {
            s.key: s for s in subjects if s.key not in found and s.cell.takes_all_cores == large
        }
        for key, result in _measure(list(missing.values()), large) if missing else ():
            store.put(key, result)
            found[key] = result
    store.trim()
    rows = (row for each in subjects for row in _rows(each.cell, found[each.key].traces))
    return pd.DataFrame(rows, columns=COLUMNS)


def _subjects(study: Study) -> Iterator[Subject]:
    code = imported_code(["spgd.curvature.points"], _CODE)
    for testbed in study.testbeds.values():
        eps = testbed.settings["eps"]
        for cells in (each for each in task_cells(study, testbed) if each.task.curvature):
            for order, run in enumerate(testbed.runs(cells.task)):
                own = cells.cells(run.optimizer, run.traces["seed"].tolist())
                for cell, traces in zip(own, run.cells(), strict=True):
                    if "final_weights" in traces:
                        trained = [str(traces["key"]), str(traces["origin"])]
                        key = digest([trained, cell.code, eps, order == 0, code])
                        yield Subject(cell, traces, run.provenance["device"], eps, order == 0, key)


def _measure(subjects: list[Subject], large: bool) -> Iterator[tuple[str, Result]]:
    # Imported here, so that a study whose curvature is known need not wait for torch.
    from spgd.curvature.points import measure
    from spgd.running.local import Local, job_for
    from spgd.running.placement import best_device

    by_cell, jobs = {id(each.cell): each for each in subjects}, []
    for stack in arrange(each.cell for each in subjects):
        own = [by_cell[id(cell)] for cell in stack.cells]
        device = "cpu" if own[0].device == "CPU" else best_device()
        jobs.append(job_for(stack, partial(measure, stack, own), device))
    with progress_bar("Curvature") as report:
        for _, results in Local().run(jobs, large, report):
            yield from results.items()


def _rows(cell: Cell, measured: Arrays) -> Iterator[dict]:
    names = {"testbed": cell.task.testbed, "task": cell.task.name, "seed": cell.seed}
    for values in zip(*measured.values(), strict=True):
        row = dict(zip(measured, values, strict=True))
        yield row | names | {"optimizer": "all" if row["point"] == "start" else cell.optimizer.name}
