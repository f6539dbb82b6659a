"""Measure the Hessian's extreme eigenvalues at the start, stagnation and end of runs."""

import pandas as pd

from spgd import paths
from spgd.analysis.cells import KEY, write_table
from spgd.curvature.points import measure
from spgd.running.progress import progress_bar
from spgd.store.arrays import read_json

plan, rows = read_json(paths.PLAN / "curvature.json"), []
with progress_bar("curvature") as report:
    for done, (name, entry) in enumerate(plan.items()):
        report(done / len(plan))
        rows += measure(name, entry)
columns = [*KEY, "point", "step", "grad_norm", "smallest", "largest", "label", "stationary"]
write_table(paths.CURVATURE, pd.DataFrame(rows, columns=columns), digits=5)
