"""Draw every figure of the study. Those of a testbed that has not changed come from the store."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from spgd import paths
from spgd.analysis.labels import Labels
from spgd.analysis.metrics import read_metrics
from spgd.project.stage import run_stage
from spgd.reporting.figures import STUDY_FIGURES, drawings
from spgd.reporting.figures.inputs import Inputs
from spgd.reporting.figures.style import rendered, renderer
from spgd.running.workers import Job, Slot, run_jobs, usable_cores
from spgd.store.arrays import Arrays, read_groups
from spgd.store.cells import Store
from spgd.store.derived import basis, derived
from spgd.store.files import write_bytes
from spgd.study.plan import read_study


def draw(name: str, drawing: Callable[[], Figure | None], rests_on: str | None, slot: Slot) -> None:
    """`rests_on` is a hash of all that the figure shows, if it is worth storing."""

    def files() -> Arrays:
        contents = rendered(figure) if (figure := drawing()) else {}
        return {suffix: np.frombuffer(each, np.uint8) for suffix, each in contents.items()}

    found = derived(Store(), name, rests_on, files) if rests_on else files()
    for suffix, content in found.items():
        write_bytes(paths.FIGURES / f"{name}{suffix}", content.tobytes())


def main() -> None:
    study, metrics, landscapes = read_study(), read_metrics(), read_groups(paths.LANDSCAPES)
    labels = Labels.of(study)
    jobs = [
        Job(name, partial(draw, name, partial(drawing, study, metrics), None))
        for name, drawing in STUDY_FIGURES.items()
    ]
    for testbed in study.testbeds.values():
        own = metrics.of(testbed.name)
        inputs = Inputs(testbed, own.cells, own.paired, landscapes, labels)
        tables = [each.to_csv(index=False) for each in (own.cells, own.paired)]
        rests_on = basis(testbed, tables, repr(labels), renderer())
        jobs += [
            Job(name, partial(draw, name, partial(drawing, inputs), rests_on))
            for name, drawing in drawings(testbed).items()
        ]

    paths.FIGURES.mkdir(parents=True, exist_ok=True)
    list(run_jobs(jobs, ["cpu"] * usable_cores()))


if __name__ == "__main__":
    run_stage(main)
