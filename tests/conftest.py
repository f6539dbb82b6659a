import pytest
import torch
from hypothesis import settings

from spgd.datasets.catalog import CATALOG
from spgd.datasets.sources import Access, fetch

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
# Tests run side by side, and torch's threads crawl when they share a core.
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture
def bundled_data(tmp_path, monkeypatch):
    """Work in a folder that holds scikit-learn's data sets as the fetch stage leaves them."""
    monkeypatch.chdir(tmp_path)
    for dataset in CATALOG.values():
        if dataset.source == "scikit-learn":
            fetch(dataset, Access(), dataset.path)
