"""Tables from OpenML."""

from functools import partial, partialmethod
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch
from xml.parsers.expat import ExpatError

import arff
import pandas as pd
import requests

from spgd.datasets import download
from spgd.datasets.sources import Access

SERVER = "https://www.openml.org"
# The id of each table, and the md5 of its ARFF file. The target is the last column.
TABLES = {
    "credit-g": (31, "9a475053fed0c26ee95cd4525e50074c"),
    "kc1": (1067, "bcc004464934075ecaf54d84e45c427a"),
    "spambase": (44, "d9ace01aeac3461e326a8e1b2d53fd84"),
    "segment": (36, "037621812203bfd85c8dab1d7f16ebc6"),
    "vehicle": (54, "fbba18157b188f309d772f9ca4e578f5"),
}


def fetch(name: str, access: Access, target: Path) -> None:
    dataset_id, md5 = TABLES[name]
    file = download.Published(f"openml/{dataset_id}/dataset.arff", md5, "openml")
    locate = partial(_arff_address, dataset_id, access.mirror or SERVER)
    _read_arff(download.obtain(file, access, locate)).to_parquet(target)


def _arff_address(dataset_id: int, server: str) -> str:
    """Ask the client only where the file is. It would prefer Parquet, which has no checksum."""
    import openml

    # The client sets no timeout, and has no setting for one.
    impatient = partialmethod(requests.Session.request, timeout=download.TIMEOUT)
    # A failure deletes the client's cache, so it gets a disposable one, and nobody's API key.
    settings = {
        "server": f"{server.rstrip('/')}/api/v1/xml",
        "apikey": "",
        "connection_n_retries": 1,
    }
    with (
        TemporaryDirectory() as cache,
        patch.object(requests.Session, "request", impatient),
        openml.config.overwrite_config_context(settings | {"cachedir": cache}),
    ):
        try:
            return str(openml.datasets.get_dataset(dataset_id, download_data=False).url)
        except (openml.exceptions.PyOpenMLError, ExpatError, KeyError):
            raise download.BadDownload(
                f"the server did not describe data set {dataset_id}"
            ) from None


def _read_arff(path: Path) -> pd.DataFrame:
    content = arff.loads(path.read_text(encoding="utf-8"))
    kinds = {name: str if isinstance(kind, list) else float for name, kind in content["attributes"]}
    return pd.DataFrame(content["data"], columns=list(kinds)).astype(kinds)
