import re
import shutil
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import alembic.command
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlflow import MlflowClient
from mlflow.store.db import utils
from mlflow.utils import validation

from spgd.errors import UserError
from spgd.tracking.bulk import add_finished_runs
from spgd.tracking.location import sqlite_uri
from spgd.tracking.run import Record, mlflow_keys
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
    records = [
        Record(key, f"run {key}", {"lr": 0.1}, points, {"status": "ok"}, failed=key == "b")
        for key in "ab"
    ]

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


@given(st.sets(st.text("a_@/. :é(", max_size=5)))
def test_any_names_become_distinct_keys_that_mlflow_accepts(names):
    keys = mlflow_keys(names)
    assert len({*keys.values()}) == len(names)
    for key in keys.values():
        validation._validate_metric_name(key)


def test_a_relative_database_lies_in_the_workspace_and_not_in_an_experiments_copy(
    workspace, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///runs.db")
    log(record("a"))
    assert ((workspace / "runs.db").exists(), Path("runs.db").exists()) == (True, False)


def test_a_live_run_that_nobody_ended_is_ended_and_revived(monkeypatch):
    live = Record("", "cell", {}, [("live/loss", 1, 0.5)], {}, live="key")
    with open_store() as store:
        run_id, states = store.show("spgd/test", live), []
        for patience in (600, -1):
            monkeypatch.setattr("spgd.tracking.store.ABANDONED_AFTER", patience)
            store.end_abandoned_runs()
            states.append(store.client.get_run(run_id).info.status)
        assert store.show("spgd/test", live) == run_id
        assert [*states, store.client.get_run(run_id).info.status] == [
            "RUNNING",
            "KILLED",
            "RUNNING",
        ]


def test_an_older_schema_is_upgraded_if_the_store_is_ours_and_else_explained(
    workspace, monkeypatch, tmp_path
):
    run_ids = log(record("a"))[1]
    (moved := tmp_path / "moved/mlruns").mkdir(parents=True)
    old = shutil.copy(workspace / "mlruns/mlflow.db", moved)
    alembic.command.downgrade(utils._get_alembic_config(sqlite_uri(Path(old))), "-1")
    # As if that migration had added no table. Then MLflow does not make it by itself.
    monkeypatch.setattr(utils, "_all_tables_exist", lambda engine: True)
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", sqlite_uri(Path(shutil.copy(old, tmp_path))))
        with pytest.raises(UserError, match="back it up, and run `mlflow db upgrade"):
            log(record("a"))
    monkeypatch.setenv("DVC_ROOT", str(moved.parent))
    assert log(record("a"))[1] == run_ids
    assert (moved / "mlflow.before-upgrade.db").exists()


def test_databricks_gets_absolute_names_in_a_folder_that_the_user_names(monkeypatch):
    with open_store() as store:
        client = store.client
    monkeypatch.setattr("spgd.tracking.store.MlflowClient", lambda uri: client)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    with pytest.raises(UserError, match="set SPGD_MLFLOW_FOLDER"):
        log(record("a"))
    monkeypatch.setenv("SPGD_MLFLOW_FOLDER", "/Users/me/")
    log(record("a"))
    assert client.get_experiment_by_name("/Users/me/spgd test")
