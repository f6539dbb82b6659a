"""Derive the metrics, and the data for `dvc plots`, from the result files.

Given a folder, such as one in data/archive, it reads and writes there instead.
"""

import os
import sys

from spgd import paths
from spgd.analysis.cells import cells_table, extra_cells_table
from spgd.analysis.labels import Labels
from spgd.analysis.plot_data import curve_table, delta_table, validation_table
from spgd.analysis.speedups import speedups_table
from spgd.analysis.summary import summarise
from spgd.analysis.times import times_table
from spgd.analysis.trials import trials_table
from spgd.analysis.views import CONFIGURED, compare_views
from spgd.project.stage import run_stage
from spgd.store.files import write_json
from spgd.store.tables import read_table, write_table
from spgd.study.plan import read_study


def main() -> None:
    os.chdir(sys.argv[1] if sys.argv[1:] else ".")
    study = read_study()
    write_table(paths.CELLS, cells_table(study))
    write_table(paths.EXTRA_CELLS, extra_cells_table(study))
    write_table(paths.TRIALS, trials_table(study), digits=6)

    # Read back, so that every other number can be recomputed from the files that users see.
    cells = read_table(paths.CELLS)
    paired, verdicts = compare_views(study, cells, read_table(paths.EXTRA_CELLS))
    write_table(paths.PAIRED, paired[paired["view"] == CONFIGURED].drop(columns="view"))
    write_table(paths.EXTRA_PAIRED, paired[paired["view"] != CONFIGURED])
    write_table(paths.VERDICTS, verdicts, digits=6)
    write_table(paths.TIMES, times_table(study))
    speedups = speedups_table(study, read_table(paths.TIMES))
    write_table(paths.SPEEDUPS, speedups, digits=6)
    write_json(paths.SUMMARY, summarise(study, cells, paired, verdicts, speedups))

    write_table(paths.DELTA_PLOT, delta_table(study, paired), digits=4)
    labels = Labels.of(study)
    write_table(paths.VALIDATION_PLOT, labels.coloured(validation_table(study)), digits=5)
    for name, testbed in study.testbeds.items():
        if testbed.tasks[0].problem:
            curves = labels.coloured(curve_table(testbed))
            write_table(paths.CURVE_PLOTS / f"{name}.csv", curves, digits=4)


if __name__ == "__main__":
    run_stage(main)
