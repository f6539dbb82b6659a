"""Where runs are tracked."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

from spgd import paths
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
    return os.environ.get("MLFLOW_TRACKING_URI") or None
