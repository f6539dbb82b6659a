"""Tables from OpenML."""

from collections.abc import Callable
from functools import cache, partial, partialmethod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch
from xml.parsers.expat import ExpatError

import requests

from spgd import paths
from spgd.datasets import download
from spgd.datasets.catalog import Dataset
from spgd.datasets.readers.formats import Unusable, read_arff
from spgd.datasets.readers.tables import read_table, with_names
from spgd.datasets.sources import Access
from spgd.datasets.sources.files import write_table
from spgd.errors import UserError
from spgd.store.digests import digest
from spgd.store.files import read_json, write_json

UNKNOWN_DATA_SET = 111
"""OpenML's code for it."""
SERVER = "https://www.openml.org"


def fetch(dataset: Dataset, access: Access, target: Path) -> str | None:
    number, server = dataset.options["openml"], access.mirror or SERVER
    name = f"openml/{number}/dataset.arff"
    if "md5" in dataset.options:  # One of the catalog's, whose target is the last column.
        file = download.Published(name, dataset.options["md5"], "openml")
        table = read_arff(download.obtain(file, access, lambda: _query(number, server)["url"]), {})
        table.astype(dict.fromkeys(table.select_dtypes("category"), str)).to_parquet(target)
        return None
    describe = cache(partial(_query, number, server))
    metadata = _metadata(number, access, server, describe)
    file = download.Published(name, metadata.get("md5"), "openml")
    try:
        path = download.obtain(file, access, lambda: describe()["url"])
        frame = read_table(path, dataset.options)
        if (column := dataset.options.get("target", metadata.get("target"))) is None:
            raise Unusable(
                f"names no target; write {{openml: {number}, target: …}} with one of "
                + ", ".join(frame.columns[-40:])
            )
        options = with_names(frame, dataset.options | {"target": column})
        # OpenML may tell us to ignore what is no column.
        unused = {*metadata.get("drop", [])} & {*frame} - {options["target"], *options["drop"]}
        return write_table(frame, options | {"drop": [*sorted(unused), *options["drop"]]}, target)
    except Unusable as cause:
        raise UserError(f"OpenML data set {number} {cause}") from None


def _metadata(
    number: int, access: Access, server: str, describe: Callable[[], dict[str, Any]]
) -> dict[str, Any]:
    """What a server says about a data set. Each is asked once, and none if there is a local folder.

    The file's address is not kept, since it changes, and with the mirror too.
    """
    saved, ours = (
        paths.workspace() / paths.DOWNLOADS / f"openml/{number}/facts.json",
        digest(server),
    )
    is_known = saved.exists() and read_json(saved).get("server", ours) == ours
    if not is_known and access.local_dir is None:
        found = download.attempt(describe, f"openml/{number}/dataset.arff", "openml")
        write_json(saved, {name: found[name] for name in found if name != "url"} | {"server": ours})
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
        except (openml.exceptions.PyOpenMLError, ExpatError, KeyError) as error:
            is_private = isinstance(error, openml.exceptions.OpenMLPrivateDatasetError)
            if is_private or getattr(error, "code", None) == UNKNOWN_DATA_SET:
                raise UserError(
                    f"OpenML has no public data set {dataset_id}; check the id"
                ) from None
            raise download.BadDownload(
                f"the server failed to describe data set {dataset_id}, and may be down"
            ) from None
    unused = [found.row_id_attribute, *(found.ignore_attribute or [])]
    return {
        "url": found.url,
        "md5": found.md5_checksum,
        "target": found.default_target_attribute,
        "drop": [name for names in filter(None, unused) for name in names.split(",")],
    }
