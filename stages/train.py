"""Train the cells that the store lacks, and write a result file for each testbed."""

import sys

from spgd import paths
from spgd.project.stage import run_stage
from spgd.running.executors import chosen_executor
from spgd.running.update import Update, refill
from spgd.store.cells import Store
from spgd.store.sources import confirm_sources
from spgd.study.plan import read_study


def main() -> None:
    store = Store()
    refill(store, paths.RUNS)
    update = Update(read_study(), store)
    if "--dry-run" in sys.argv:
        print(update.dry_run())
        return
    update.train_missing(chosen_executor)
    confirm_sources(paths.PLAN)
    update.write_results()
    store.trim()
    print(update.summary())


if __name__ == "__main__":
    run_stage(main)
