"""Draw every figure of the study."""

from functools import partial

from spgd import paths
from spgd.analysis.cells import read_table, rows_of
from spgd.analysis.study import read_study
from spgd.reporting.figures import Drawing, drawings
from spgd.reporting.figures.inputs import Inputs
from spgd.reporting.figures.style import save
from spgd.storage import read_groups
from spgd.workers import run_all, usable_workers


def draw(name: str, drawing: Drawing, inputs: Inputs) -> None:
    if figure := drawing(inputs):
        save(figure, paths.FIGURES / name)


cells, paired = read_table(paths.CELLS), read_table(paths.PAIRED)
landscapes = read_groups(paths.LANDSCAPES)
pieces = []
for name, testbed in read_study().testbeds.items():
    inputs = Inputs(testbed, rows_of(cells, name), rows_of(paired, name), landscapes)
    pieces += [partial(draw, *figure, inputs) for figure in drawings(name).items()]
paths.FIGURES.mkdir(parents=True, exist_ok=True)
run_all(pieces, usable_workers())
