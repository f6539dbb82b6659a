"""Tables from OpenML."""

from functools import partial, partialmethod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch
from xml.parsers.expat import ExpatError

import requests

from spgd import paths
from spgd.datasets import download
from spgd.datasets.catalog import Dataset
from spgd.datasets.readers.grid import Unusable, read_arff, read_grid
from spgd.datasets.readers.tables import clean_table
from spgd.datasets.sources import Access
from spgd.errors import UserError
from spgd.store.files import read_json, write_json

SERVER = "https://www.openml.org"


def fetch(dataset: Dataset, access: Access, target: Path) -> str | None:
    number, server = dataset.options["openml"], access.mirror or SERVER
    name = f"openml/{number}/dataset.arff"
    if "md5" in dataset.options:  # One of the catalog's, whose target is the last column.
        file = download.Published(name, dataset.options["md5"], "openml")
        table = read_arff(download.obtain(file, access, lambda: _query(number, server)["url"]), {})
        table.astype(dict.fromkeys(table.select_dtypes("category"), str)).to_parquet(target)
        return None
    metadata = _metadata(number, access, server)
    file = download.Published(name, metadata.get("md5"), "openml")
    drop = [*metadata.get("drop", []), *dataset.options.get("drop", [])]
    try:
        frame = read_grid(download.obtain(file, access, lambda: metadata["url"]), {}, bool)
        if not (column := dataset.options.get("target") or metadata.get("target")):
            raise Unusable(
                f"names no target; write {{openml: {number}, target: …}} with one of "
                + ", ".join(frame.columns[-40:])
            )
        drop = [each for each in drop if each != column]
        table, understood = clean_table(frame, dataset.options | {"target": column, "drop": drop})
    except Unusable as cause:
        raise UserError(f"OpenML data set {number} {cause}") from None
    table.to_parquet(target)
    return understood


def _metadata(number: int, access: Access, server: str) -> dict[str, Any]:
    """What OpenML says about a data set. It is asked once, and never if there is a local folder."""
    saved = paths.workspace() / paths.DOWNLOADS / f"openml/{number}/facts.json"
    if not saved.exists() and access.local_dir is None:
        query = partial(_query, number, server)
        write_json(saved, download.attempt(query, f"openml/{number}/dataset.arff", "openml"))
    return read_json(saved) if saved.exists() else {}


def _query(dataset_id: int, server: str) -> dict[str, Any]:
    """The client only describes. It would download Parquet, which has no checksum."""
    import openml

    # The client sets no timeout, and has no setting for one.
    with_timeout = partialmethod(requests.Session.request, timeout=download.TIMEOUT)
    # A failure deletes the client's cache, so it gets a disposable one, and nobody's API key.
    settings = {
        "server": f"{server.rstrip('/')}/api/v1/xml",
        "apikey": "",
        "connection_n_retries": 1,
    }
    with (
        TemporaryDirectory() as cache,
        patch.object(requests.Session, "request", with_timeout),
        openml.config.overwrite_config_context(settings | {"cachedir": cache}),
    ):
        try:
            found = openml.datasets.get_dataset(dataset_id, download_data=False)
        except (openml.exceptions.PyOpenMLError, ExpatError, KeyError):
            raise download.BadDownload(
                f"the server did not describe data set {dataset_id}"
            ) from None
    unused = [found.row_id_attribute, *(found.ignore_attribute or [])]
    return {
        "url": found.url,
        "md5": found.md5_checksum,
        "target": found.default_target_attribute,
        "drop": [name for names in filter(None, unused) for name in names.split(",")],
    }
