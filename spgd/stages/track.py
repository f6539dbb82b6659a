"""Bring MLflow up to date with the result files."""

from spgd import paths
from spgd.analysis.cells import read_table
from spgd.analysis.study import read_study
from spgd.reporting import labels
from spgd.running.progress import progress_bar
from spgd.store.arrays import write_json
from spgd.tracking.contents import STUDIES, cell_records, origin_tags, study_record
from spgd.tracking.store import open_store

study, tags = read_study(), origin_tags()
labels.introduce(study.guests)
experiments = cell_records(study, read_table(paths.CELLS), tags)
extra = read_table(paths.EXTRA_CELLS)
for variant in study.variants:
    experiments |= cell_records(study.variant(variant), extra[extra["variant"] == variant], tags)
keys = [record.key for records in experiments.values() for record in records]
experiments[STUDIES] = [study_record(study, keys, tags)]

with open_store() as store, progress_bar("MLflow") as report:
    runs = (run for name, records in experiments.items() for run in store.log(name, records))
    for done, _ in enumerate(runs):
        report(done / len(keys))
write_json(paths.TRACKING / "receipt.json", {"cells": len(keys)})
