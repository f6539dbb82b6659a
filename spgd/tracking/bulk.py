"""Writing and reading many runs straight in SQLite, over ten times faster than MLflow's client.

The rows are those that the client would write or read, as tests check. A database with other
columns than these is left to the client.
"""

import math
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import count
from pathlib import Path
from uuid import uuid4

from mlflow.entities import Experiment

from spgd.tracking.run import ENDED, KEY_TAG, Logged, Record

_COLUMNS = {
    "runs": "run_uuid name source_type source_name entry_point_name user_id status start_time "
    "end_time source_version lifecycle_stage artifact_uri experiment_id deleted_time",
    "params": "key value run_uuid",
    "tags": "key value run_uuid",
    "metrics": "key value timestamp run_uuid step is_nan",
    "latest_metrics": "key value timestamp run_uuid step is_nan",
}


def add_finished_runs(
    database: Path, experiment: Experiment, records: Sequence[Record]
) -> dict[str, str]:
    """Add the new records that have no artifacts, all or none. Return the finished runs by key."""
    with closing(sqlite3.connect(database, timeout=60)) as store, store:
        if not _has_known_columns(store):
            return {}
        store.execute("PRAGMA cache_size = -200000")  # 200 MB, for the indexes.
        query = """SELECT value, run_uuid, status FROM runs JOIN tags USING (run_uuid)
            WHERE experiment_id = ? AND lifecycle_stage = 'active' AND key = ?"""
        found = store.execute(query, (experiment.experiment_id, KEY_TAG)).fetchall()
        finished = {key: run_id for key, run_id, status in found if status in ENDED}
        known = {key for key, *_ in found}
        new = {each.key: each for each in records if each.key not in known and not each.artifacts}
        # A millisecond apart, so that the UI lists them in order.
        longest = max((each.milliseconds for each in new.values()), default=0)
        ids = _neighbouring_ids()
        for start, record in enumerate(new.values(), time.time_ns() // 10**6 - len(new) - longest):
            finished[record.key] = run_id = next(ids)
            for table, rows in _rows(record, run_id, start, experiment):
                names = _COLUMNS[table].split()
                places = ", ".join("?" * len(names))
                store.executemany(
                    f"INSERT INTO {table} ({', '.join(names)}) VALUES ({places})", rows
                )
        return finished


def read_runs(database: Path, experiment_id: str) -> list[Logged] | None:
    """Those that are not deleted, the newest first."""
    chosen = "WHERE experiment_id = ? AND lifecycle_stage = 'active'"
    with closing(sqlite3.connect(database, timeout=60)) as store:
        if not _has_known_columns(store):
            return None
        store.execute("BEGIN")  # So that all tables are seen at one moment.

        def rows(columns: str, table: str = "") -> sqlite3.Cursor:
            source = f"runs JOIN {table} USING (run_uuid)" if table else "runs"
            order = "" if table else "ORDER BY start_time DESC, run_uuid"
            query = f"SELECT run_uuid, {columns} FROM {source} {chosen} {order}"
            return store.execute(query, (experiment_id,))

        runs = {run: Logged(name, status, {}, {}, {}) for run, name, status in rows("name, status")}
        for table in ("params", "tags"):
            for run, key, value in rows("key, value", table):
                getattr(runs[run], table)[key] = value
        for run, key, value, is_nan in rows("key, value, is_nan", "latest_metrics"):
            runs[run].metrics[key] = math.nan if is_nan else value
        return list(runs.values())


def _neighbouring_ids() -> Iterator[str]:
    """With random ones, each run would rewrite pages all over the indexes."""
    prefix = uuid4().hex[:24]
    return (f"{prefix}{number:08x}" for number in count())


def _has_known_columns(store: sqlite3.Connection) -> bool:
    query = "SELECT name FROM pragma_table_info(?)"
    return all(
        {name for (name,) in store.execute(query, (table,))} == set(columns.split())
        for table, columns in _COLUMNS.items()
    )


def _rows(
    record: Record, run_id: str, start: int, experiment: Experiment
) -> Iterator[tuple[str, list[tuple]]]:
    artifacts = f"{experiment.artifact_location}/{run_id}/artifacts"
    identity = (run_id, record.name, "UNKNOWN", "", "", "unknown", record.status)
    times = (start, start + record.milliseconds)
    yield "runs", [(*identity, *times, "", "active", artifacts, experiment.experiment_id, None)]
    yield "params", [(name, value, run_id) for name, value in record.params.items()]
    tags = record.tags | {KEY_TAG: record.key, "mlflow.runName": record.name}
    yield "tags", [(name, value, run_id) for name, value in tags.items()]
    points = [(name, y, start, run_id, step, False) for name, step, y in sorted(record.metrics)]
    yield "metrics", points
    yield "latest_metrics", list({point[0]: point for point in points}.values())
