"""Measure the Hessian's extreme eigenvalues at the start, stagnation and end of runs."""

from spgd import paths
from spgd.curvature.table import curvature_table
from spgd.project.stage import run_stage
from spgd.store.cells import Store
from spgd.store.sources import confirm_sources
from spgd.store.tables import write_table
from spgd.study.plan import read_study


def main() -> None:
    write_table(paths.CURVATURE, curvature_table(read_study(), Store()), digits=5)
    confirm_sources(paths.RUNS)


if __name__ == "__main__":
    run_stage(main)
