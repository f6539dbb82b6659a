"""Derive the metrics, and the data for `dvc plots`, from the result files."""

from spgd import paths
from spgd.analysis.cells import cells_table, read_table, write_table
from spgd.analysis.paired import paired_table
from spgd.analysis.plot_data import curve_table, delta_table
from spgd.analysis.study import read_study
from spgd.analysis.summary import summarise
from spgd.storage import write_json

study = read_study()
write_table(paths.CELLS, cells_table(study))
# Read back, so that every other number can be recomputed from the file that users see.
cells = read_table(paths.CELLS)
paired = paired_table(study, cells)
write_table(paths.PAIRED, paired)
write_json(paths.SUMMARY, summarise(study, cells, paired))
write_table(paths.DELTA_PLOT, delta_table(study, paired), digits=4)
for name, testbed in study.testbeds.items():
    if testbed.problem:
        write_table(paths.CURVE_PLOTS / f"{name}.csv", curve_table(testbed), digits=4)
