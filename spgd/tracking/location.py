"""Where runs are tracked."""

import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote, unquote

from spgd import paths
from spgd.errors import UserError
from spgd.store.sources import Sources, fingerprints


def store_folder() -> Path:
    return paths.workspace() / paths.TRACKING


def database() -> Path:
    return store_folder() / "mlflow.db"


def artifacts() -> Path:
    return store_folder() / "artifacts"


def sources() -> Sources:
    """The runs are logged again once the embedded store is gone."""
    return {} if chosen_uri() else fingerprints([f"exists:{paths.TRACKING / database().name}"])


def follow_move() -> None:
    """Keep artifacts reachable in a project that was moved or copied: MLflow stores full paths."""
    here = artifacts().as_uri()
    with closing(sqlite3.connect(database(), timeout=60)) as store, store:
        query = "SELECT DISTINCT artifact_location FROM experiments WHERE name LIKE 'spgd/%'"
        for old in {old for (old,) in store.execute(query)} - {here}:
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                store.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, here))


def sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(path.as_posix(), safe='/: ')}"


def chosen_uri() -> str | None:
    """The store that the user prefers to the embedded one, if any."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or None
    # A relative path would start in an experiment's temporary copy, and be deleted with it.
    if uri and (found := re.fullmatch(r"sqlite(?:\+\w+)?:///([^?]+)(.*)", uri)):
        return sqlite_uri(paths.workspace() / unquote(found[1])) + found[2]
    if uri and not re.match(r"[\w+-]+:|databricks", uri):
        return str(paths.workspace() / uri)
    return uri


def databricks_folder() -> str | None:
    """Where the experiments go, if the store is Databricks. No default would be private."""
    if not (chosen_uri() or "").startswith("databricks"):
        return None
    if not (folder := os.environ.get("SPGD_MLFLOW_FOLDER", "")).startswith("/"):
        raise UserError(
            "Databricks needs a folder for the experiments; set SPGD_MLFLOW_FOLDER to one that "
            "exists, such as /Users/YOUR-ADDRESS"
        )
    return folder.rstrip("/")
