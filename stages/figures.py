"""Draw every figure of the study."""

from collections.abc import Callable
from functools import partial

from matplotlib.figure import Figure

from spgd import paths
from spgd.analysis.labels import Labels
from spgd.analysis.metrics import read_metrics
from spgd.project.stage import run_stage
from spgd.reporting.figures import STUDY_FIGURES, drawings
from spgd.reporting.figures.inputs import Inputs
from spgd.reporting.figures.style import save
from spgd.running.workers import Job, Slot, run_jobs, usable_cores
from spgd.store.arrays import read_groups
from spgd.study.plan import read_study


def draw(name: str, drawing: Callable[[], Figure | None], slot: Slot) -> None:
    if figure := drawing():
        save(figure, paths.FIGURES / name)


def main() -> None:
    study, metrics, landscapes = read_study(), read_metrics(), read_groups(paths.LANDSCAPES)
    figures = {name: partial(drawing, study, metrics) for name, drawing in STUDY_FIGURES.items()}
    for name, testbed in study.testbeds.items():
        own = metrics.of(name)
        inputs = Inputs(testbed, own.cells, own.paired, landscapes, Labels.of(study))
        figures |= {
            figure: partial(drawing, inputs) for figure, drawing in drawings(testbed).items()
        }

    paths.FIGURES.mkdir(parents=True, exist_ok=True)
    jobs = [Job(name, partial(draw, name, drawing)) for name, drawing in figures.items()]
    list(run_jobs(jobs, ["cpu"] * usable_cores()))


if __name__ == "__main__":
    run_stage(main)
