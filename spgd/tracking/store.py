"""Opening the MLflow store, and writing each run to it exactly once."""

import logging
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from spgd import paths
from spgd.errors import UserError
from spgd.tracking import location
from spgd.tracking.bulk import add_finished_runs
from spgd.tracking.run import KEY_TAG, LIVE_TAG, Record

METRICS_PER_BATCH = 900  # MLflow takes 1,000 entries at a time, parameters included.


class Store:
    def __init__(
        self, client: MlflowClient, artifact_root: Path | None, database: Path | None
    ) -> None:
        self.client, self.artifact_root, self.database = client, artifact_root, database

    def log(self, experiment: str, records: Sequence[Record]) -> Iterator[str]:
        """Add the records that are missing, finish any left half written, and yield run ids."""
        experiment_id = self._experiment(experiment)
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
                experiment_id, tags=record.tags | {KEY_TAG: record.key}, run_name=record.name
            )
            if run.info.status != "FINISHED":
                self._fill(run, record)
            yield run.info.run_id

    def show(self, experiment: str, record: Record) -> None:
        """Bring the run of a cell that is still training up to date."""
        experiment_id = self._experiment(experiment)
        found = self._runs(experiment_id, f"tags.`{LIVE_TAG}` = '{record.live}'")
        run = next(found, None) or self.client.create_run(
            experiment_id, tags={LIVE_TAG: str(record.live)}, run_name=record.name
        )
        if run.info.status != "FINISHED":
            self._write(run, record)

    def _take_over_live_runs(self, experiment_id: str, records: Sequence[Record]) -> None:
        by_name = {record.live: record for record in records if record.live}
        for run in list(self._runs(experiment_id, "attributes.status = 'RUNNING'")):
            record = by_name.get(run.data.tags.get(LIVE_TAG, ""))
            if record and KEY_TAG not in run.data.tags:
                if any(self._runs(experiment_id, f"tags.`{KEY_TAG}` = '{record.key}'")):
                    self.client.delete_run(run.info.run_id)  # It only repeated an earlier result.
                else:
                    tags = (record.tags | {KEY_TAG: record.key}).items()
                    self.client.log_batch(run.info.run_id, tags=[RunTag(*each) for each in tags])

    def _fill(self, run: Run, record: Record) -> None:
        self._write(run, record)
        self.client.set_terminated(run.info.run_id)

    def _write(self, run: Run, record: Record) -> None:
        run_id = run.info.run_id
        # With the run's own timestamp, points that are written again merge instead of doubling.
        metrics = (Metric(name, y, run.info.start_time, step) for name, step, y in record.points)
        params = [Param(name, str(value)) for name, value in record.params.items()]
        while (batch := list(islice(metrics, METRICS_PER_BATCH))) or params:
            self.client.log_batch(run_id, metrics=batch, params=params, synchronous=True)
            params = []
        for path, folder in record.artifacts.items():
            self.client.log_artifact(run_id, str(path), folder)

    def _experiment(self, name: str) -> str:
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            artifacts = self.artifact_root.as_uri() if self.artifact_root else None
            kind = {"mlflow.experimentKind": "custom_model_development"}
            return self.client.create_experiment(name, artifacts, kind)
        if experiment.lifecycle_stage == "deleted":  # It still holds on to its name.
            self.client.restore_experiment(experiment.experiment_id)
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
            client = MlflowClient(chosen or _embedded_uri())
            artifacts = None if is_server else location.artifacts()
            yield Store(client, artifacts, None if chosen else location.database())


def _embedded_uri() -> str:
    database = location.database()
    if not database.exists():
        # Creation takes many steps, and a database that was interrupted never opens again.
        draft = database.with_suffix(".draft")
        for leftover in draft.parent.glob(f"{draft.name}*"):  # With its journal.
            leftover.unlink()
        MlflowClient(location.sqlite_uri(draft)).search_experiments()
        # An experiment in a copy may be making it, and the workspace's runs are not in it.
        (paths.workspace() / paths.RECEIPT / paths.DEPFILE).unlink(missing_ok=True)
        draft.rename(database)
    location.follow_move()
    return location.sqlite_uri(database)
