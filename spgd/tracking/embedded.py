"""Making and upgrading the embedded database, on a draft and so whole or not at all."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from spgd import paths
from spgd.errors import UserError
from spgd.tracking import location

OUTDATED = "out-of-date database schema"
"""In MLflow's message, which has no code of its own."""


def embedded_uri() -> str:
    database = location.database()
    if not database.exists():
        MlflowClient(location.sqlite_uri(draft := _draft())).search_experiments()
        # An experiment in a copy may be making it, and the workspace's runs are not in it.
        (paths.workspace() / paths.RECEIPT / paths.DEPFILE).unlink(missing_ok=True)
        draft.rename(database)
    location.follow_move()
    try:
        MlflowClient(location.sqlite_uri(database))
    except MlflowException as error:
        if OUTDATED not in str(error):
            raise
        _upgrade(database)
    return location.sqlite_uri(database)


def _upgrade(database: Path) -> None:
    shutil.copyfile(database, draft := _draft())
    command = [sys.executable, "-m", "mlflow", "db", "upgrade", location.sqlite_uri(draft)]
    if subprocess.run(command, capture_output=True).returncode:
        raise UserError(
            f"this MLflow cannot upgrade {database}, which may be from a later one; "
            "run `pip install --upgrade mlflow`"
        )
    shutil.copyfile(database, backup := database.with_suffix(".before-upgrade.db"))
    # In one transaction, and into the same file, which MLflow still holds open.
    with closing(sqlite3.connect(draft)) as new, closing(sqlite3.connect(database)) as store:
        new.backup(store)
    draft.unlink()
    print(f"The MLflow store has been upgraded. The old one is {backup}.")


def _draft() -> Path:
    draft = location.database().with_suffix(".draft")
    for leftover in draft.parent.glob(f"{draft.name}*"):  # With its journal.
        leftover.unlink()
    return draft
