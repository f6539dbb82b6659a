"""Derive the metrics, and the data for `dvc plots`, from the result files."""

from spgd import paths
from spgd.analysis.cells import cells_table, extra_cells_table, read_table, write_table
from spgd.analysis.plot_data import curve_table, delta_table
from spgd.analysis.study import read_study
from spgd.analysis.summary import summarise
from spgd.analysis.trials import trials_table
from spgd.analysis.views import CONFIGURED, compare_views, stack_views
from spgd.store.arrays import write_json

study = read_study()
write_table(paths.CELLS, cells_table(study))
write_table(paths.EXTRA_CELLS, extra_cells_table(study))
write_table(paths.TRIALS, trials_table(study), digits=6)
# Read back, so that every other number can be recomputed from the files that users see.
cells = read_table(paths.CELLS)
views, verdicts = compare_views(study, cells, read_table(paths.EXTRA_CELLS))
paired = views.pop(CONFIGURED)
write_table(paths.PAIRED, paired)
write_table(paths.EXTRA_PAIRED, stack_views(views))
write_table(paths.VERDICTS, verdicts, digits=6)
write_json(paths.SUMMARY, summarise(study, cells, paired, verdicts))
write_table(paths.DELTA_PLOT, delta_table(study, paired), digits=4)
for name, testbed in study.testbeds.items():
    if testbed.problem:
        write_table(paths.CURVE_PLOTS / f"{name}.csv", curve_table(testbed), digits=4)
