import re
import shutil
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from mlflow import MlflowClient

from spgd.errors import UserError
from spgd.tracking.bulk import add_finished_runs
from spgd.tracking.location import sqlite_uri
from spgd.tracking.run import Record
from spgd.tracking.store import open_store


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    (tmp_path / "my 100% study?").mkdir()
    monkeypatch.setenv("DVC_ROOT", str(tmp_path / "my 100% study?"))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    return tmp_path / "my 100% study?"


def record(key, points=3, artifacts=()):
    curve = [("loss", step, 1 / (step + 1)) for step in range(points)]
    return Record(key, key, {"lr": 0.1}, curve, {}, dict.fromkeys(artifacts))


def log(*records):
    with open_store() as store:
        return store.client, list(store.log("spgd/test", records))


def test_an_interrupted_run_is_finished_with_nothing_doubled(workspace):
    artifact = workspace / "report.txt"
    with pytest.raises(FileNotFoundError):
        log(record("a", 2500, [artifact]))
    artifact.write_text("done")
    client, (run_id,) = log(record("a", 2500, [artifact]))
    (run,) = client.search_runs([client.get_run(run_id).info.experiment_id])
    assert run.info.status == "FINISHED"
    assert len(client.get_metric_history(run_id, "loss")) == 2500


def test_runs_are_found_again_beyond_the_first_page(workspace, monkeypatch):
    records = [record(str(number), 0) for number in range(1003)]
    first = log(*records)[1]
    assert log(*records)[1] == first
    monkeypatch.setenv("MLFLOW_TRACKING_URI", sqlite_uri(workspace / "mlruns/mlflow.db"))
    assert log(*records)[1] == first


def test_a_deleted_experiment_does_not_block_its_name():
    client, run_ids = log(record("a"))
    client.delete_experiment(client.get_experiment_by_name("spgd/test").experiment_id)
    assert log(record("a"))[1] == run_ids


def test_artifacts_follow_a_project_that_was_moved(workspace, monkeypatch, tmp_path):
    artifact = tmp_path / "report.txt"
    artifact.write_text("kept")
    log(record("old", artifacts=[artifact]))
    monkeypatch.setenv("DVC_ROOT", str(shutil.move(workspace, tmp_path / "moved")))
    client, run_ids = log(record("old"), record("new", artifacts=[artifact]))
    for run_id in run_ids:
        assert Path(client.download_artifacts(run_id, "report.txt")).read_text() == "kept"
    assert not workspace.exists()


def test_the_tracking_uri_replaces_the_embedded_store(workspace, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/shared.db")
    log(record("a"))
    assert (tmp_path / "shared.db").exists()
    assert not (workspace / "mlruns/mlflow.db").exists()


def test_a_server_that_is_down_gets_one_line_without_the_password(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{port}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        with pytest.raises(UserError, match="results are kept") as refusal:
            log(record("a"))
    assert "secret" not in str(refusal.value)


def test_bulk_rows_are_those_that_the_client_writes(workspace, monkeypatch, tmp_path):
    points = [("curve/loss", 7, 0.25), ("curve/loss", 0, 2.0), ("accuracy", 0, 0.5)]
    records = [Record(key, f"run {key}", {"lr": 0.1}, points, {"status": "ok"}) for key in "ab"]

    def rows(database):
        run_ids = log(*records)[1]
        with closing(sqlite3.connect(database)) as store:
            tables = store.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
            found = [
                (name, row) for (name,) in tables for row in store.execute(f"SELECT * FROM {name}")
            ]
        text = (
            "\n".join(map(repr, found)).replace(run_ids[0], "first").replace(run_ids[1], "second")
        )
        return sorted(
            re.sub(r"\b\d{13}\b|[^']*/mlruns[^']*(?=/(first|second))", "", line)
            for line in text.splitlines()
            if re.search("first|second", line)
        )

    with monkeypatch.context() as patch:
        patch.delattr(MlflowClient, "create_run")
        bulk = rows(workspace / "mlruns/mlflow.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/client.db")
    assert len(bulk) == 20
    assert bulk == rows(tmp_path / "client.db")


def test_a_database_with_unknown_columns_is_left_to_the_client(workspace):
    log(record("a"))
    with closing(sqlite3.connect(workspace / "mlruns/mlflow.db")) as store, store:
        store.execute("ALTER TABLE metrics ADD COLUMN novelty")
    with open_store() as store:
        experiment = store.client.get_experiment_by_name("spgd/test")
        assert add_finished_runs(store.database, experiment, [record("b")]) == {}
    client, run_ids = log(record("a"), record("b"))
    assert {run.info.run_id for run in client.search_runs([experiment.experiment_id])} == {*run_ids}
