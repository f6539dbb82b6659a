"""Opening the MLflow store, and writing each run to it exactly once."""

import logging
import re
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from spgd.errors import UserError
from spgd.tracking import location
from spgd.tracking.bulk import add_finished_runs
from spgd.tracking.embedded import OUTDATED, embedded_uri
from spgd.tracking.run import ENDED, KEY_TAG, LIVE_TAG, SHOWN_TAG, Record

METRICS_PER_BATCH = 900  # MLflow takes 1,000 entries at a time, parameters included.
DESCRIPTION_TAG = "mlflow.note.content"
ABANDONED_AFTER = 600
"""Seconds without new points."""


@dataclass(frozen=True)
class Store:
    client: MlflowClient
    artifact_root: Path | None
    database: Path | None
    """If it is the embedded one."""
    folder: str | None = None
    """That of the experiments, on Databricks."""

    def log(
        self, experiment: str, records: Sequence[Record], description: str = ""
    ) -> Iterator[str]:
        """Add the records that are missing, finish any left half written, and yield run ids."""
        experiment_id = self._experiment(experiment, description)
        self._take_over_live_runs(experiment_id, records)
        if self.database:
            entity = self.client.get_experiment(experiment_id)
            finished = add_finished_runs(self.database, entity, records)
            if all(record.key in finished for record in records):
                yield from (finished[record.key] for record in records)
                return
        known = {run.data.tags.get(KEY_TAG): run for run in self._runs(experiment_id)}
        for record in records:
            run = known.get(record.key) or self.client.create_run(
                experiment_id,
                start_time=time.time_ns() // 10**6 - record.milliseconds,
                tags=record.tags | {KEY_TAG: record.key},
                run_name=record.name,
            )
            if run.info.status not in ENDED:
                self._write(run, record)
                end = run.info.start_time + record.milliseconds
                self.client.set_terminated(run.info.run_id, record.status, end)
            yield run.info.run_id

    def show(self, experiment: str, record: Record) -> str | None:
        """Bring the run of a cell that is still training up to date, and return its id."""
        experiment_id = self._experiment(experiment)
        found = self._runs(experiment_id, f"tags.`{LIVE_TAG}` = '{record.live}'")
        run = next(found, None) or self.client.create_run(
            experiment_id, tags={LIVE_TAG: str(record.live)}, run_name=record.name
        )
        if KEY_TAG in run.data.tags:  # It has its result already.
            return None
        self.client.update_run(run.info.run_id, "RUNNING")
        self.client.set_tag(run.info.run_id, SHOWN_TAG, round(time.time()))
        self._write(run, record)
        return run.info.run_id

    def end_abandoned_runs(self) -> None:
        """Live runs that nobody was left to end, as after a power cut. Training revives them."""
        ours = [each.experiment_id for each in self.experiments().values()]
        where = f"attributes.status = 'RUNNING' and tags.`{LIVE_TAG}` LIKE '%'"
        for run in self.client.search_runs(ours, where) if ours else ():
            shown = float(run.data.tags.get(SHOWN_TAG, run.info.start_time / 1000))
            if time.time() - shown > ABANDONED_AFTER:
                self.client.set_terminated(run.info.run_id, "KILLED", round(1000 * shown))

    def experiments(self) -> dict[str, Experiment]:
        """Ours, by their names in this store."""
        found = self.client.search_experiments(filter_string=f"name LIKE '{self.name('spgd/')}%'")
        return {each.name: each for each in found}

    def name(self, experiment: str) -> str:
        """On Databricks it is a path, and its folders would have to exist."""
        return f"{self.folder}/{experiment.replace('/', ' ')}" if self.folder else experiment

    def _take_over_live_runs(self, experiment_id: str, records: Sequence[Record]) -> None:
        by_name = {record.live: record for record in records if record.live}
        for run in list(self._runs(experiment_id, f"tags.`{LIVE_TAG}` LIKE '%'")):
            record = by_name.get(run.data.tags[LIVE_TAG])
            if record and KEY_TAG not in run.data.tags:
                if any(self._runs(experiment_id, f"tags.`{KEY_TAG}` = '{record.key}'")):
                    self.client.delete_run(run.info.run_id)  # It only repeated an earlier result.
                else:
                    self.client.update_run(run.info.run_id, "RUNNING")  # Until it is filled.
                    tags = (record.tags | {KEY_TAG: record.key}).items()
                    self.client.log_batch(run.info.run_id, tags=[RunTag(*each) for each in tags])

    def _write(self, run: Run, record: Record) -> None:
        run_id = run.info.run_id
        # With the run's own timestamp, points that are written again merge instead of doubling.
        metrics = (Metric(name, y, run.info.start_time, step) for name, step, y in record.metrics)
        params = [Param(name, value) for name, value in record.params.items()]
        while (batch := list(islice(metrics, METRICS_PER_BATCH))) or params:
            self.client.log_batch(run_id, metrics=batch, params=params, synchronous=True)
            params = []
        for path, folder in record.artifacts.items():
            self.client.log_artifact(run_id, str(path), folder)

    def _experiment(self, name: str, description: str = "") -> str:
        experiment = self.client.get_experiment_by_name(self.name(name))
        if experiment is None:
            artifacts = self.artifact_root.as_uri() if self.artifact_root else None
            kind = {"mlflow.experimentKind": "custom_model_development"}
            created = self.client.create_experiment(self.name(name), artifacts, kind)
            experiment = self.client.get_experiment(created)
        if experiment.lifecycle_stage == "deleted":  # It still holds on to its name.
            self.client.restore_experiment(experiment.experiment_id)
        if description and DESCRIPTION_TAG not in experiment.tags:  # A user's own stands.
            self.client.set_experiment_tag(experiment.experiment_id, DESCRIPTION_TAG, description)
        return experiment.experiment_id

    def _runs(self, experiment_id: str, where: str = "") -> Iterator[Run]:
        return all_runs(self.client, experiment_id, where)


def all_runs(client: MlflowClient, experiment_id: str, where: str = "") -> Iterator[Run]:
    page = client.search_runs([experiment_id], where)
    yield from page
    while page.token:
        page = client.search_runs([experiment_id], where, page_token=page.token)
        yield from page


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Turn a store's failure into one line, without any password."""
    logging.getLogger("mlflow").setLevel(logging.WARNING)
    try:
        yield
    except (MlflowException, SQLAlchemyError, sqlite3.OperationalError) as error:
        cause = re.sub(r"//[^/@\s]*@", "//", " ".join(str(error).split()))[:300]
        if OUTDATED in cause:
            cause = (
                "the store is from another release of MLflow; back it up, and run "
                '`mlflow db upgrade "$MLFLOW_TRACKING_URI"`'
            )
        raise UserError(f"{what}: {cause}") from None


@contextmanager
def open_store() -> Iterator[Store]:
    """Open the user's store or the embedded one. Experiments that run side by side take turns."""
    folder = location.store_folder()
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"):
        chosen = location.chosen_uri()
        # A server decides for itself where artifacts go; a database would use the current folder.
        is_server = chosen and chosen.startswith(("http", "databricks"))
        with explained("MLflow failed; the results are kept, and the next run adds them"):
            folder_there = location.databricks_folder()
            client = MlflowClient(chosen or embedded_uri())
            artifacts = None if is_server else location.artifacts()
            yield Store(client, artifacts, None if chosen else location.database(), folder_there)
