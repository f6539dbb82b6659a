"""Draw every figure of the study."""

from collections.abc import Callable
from functools import partial

from matplotlib.figure import Figure

from spgd import paths
from spgd.analysis.metrics import read_metrics
from spgd.analysis.study import read_study
from spgd.reporting import labels
from spgd.reporting.figures import STUDY_FIGURES, drawings
from spgd.reporting.figures.inputs import Inputs
from spgd.reporting.figures.style import save
from spgd.running.workers import run_all, usable_workers
from spgd.store.arrays import read_groups


def draw(name: str, drawing: Callable[..., Figure | None], *inputs: object) -> None:
    if figure := drawing(*inputs):
        save(figure, paths.FIGURES / name)


study, metrics, landscapes = read_study(), read_metrics(), read_groups(paths.LANDSCAPES)
labels.introduce(study.guests)
pieces = [partial(draw, *figure, study, metrics) for figure in STUDY_FIGURES.items()]
for name, testbed in study.testbeds.items():
    own = metrics.of(name)
    inputs = Inputs(testbed, own.cells, own.paired, landscapes)
    pieces += [partial(draw, *figure, inputs) for figure in drawings(name).items()]
paths.FIGURES.mkdir(parents=True, exist_ok=True)
run_all(pieces, usable_workers())
