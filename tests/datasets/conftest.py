import numpy as np
import pandas as pd
import pytest

from spgd.datasets.entries import dataset_of
from spgd.datasets.sources import Access, fetch


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, name="my [1] table*.csv", kind="table", **options):
        if callable(content):
            content(name)
        else:
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        entry = {"path": name} | ({"target": "sold"} if kind == "table" else {}) | options
        dataset = dataset_of(
            {key: value for key, value in entry.items() if value is not None}, kind
        )
        understood = fetch(dataset, Access(), dataset.path)
        return (pd.read_parquet if kind == "table" else np.load)(dataset.path), understood

    return read
