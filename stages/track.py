"""Bring MLflow up to date with the result files."""

from itertools import chain

from spgd import paths
from spgd.analysis.metrics import read_metrics
from spgd.project.stage import run_stage
from spgd.running.progress import progress_bar
from spgd.store.files import write_json
from spgd.store.sources import write_depfile
from spgd.study.plan import read_study
from spgd.tracking import location
from spgd.tracking.contents import REPORTS_HOLD, Experiment, cell_records, origin_tags, study_record
from spgd.tracking.run import REPORTS
from spgd.tracking.store import open_store


def main() -> None:
    study, tags = read_study(), origin_tags()
    experiments = cell_records(study, read_metrics(), tags)
    keys = [record.key for each in experiments.values() for record in each.records]
    experiments[REPORTS] = Experiment(REPORTS_HOLD, [study_record(study, keys, tags)])

    with open_store() as store, progress_bar("MLflow") as report:
        logs = (
            store.log(name, each.records, each.description) for name, each in experiments.items()
        )
        for done, _ in enumerate(chain.from_iterable(logs)):
            report(done / len(keys))
        store.end_abandoned_runs()
    write_json(paths.RECEIPT / "cells.json", len(keys))
    write_depfile(paths.RECEIPT, location.sources())


if __name__ == "__main__":
    run_stage(main)
