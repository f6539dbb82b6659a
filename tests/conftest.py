import sys

import pytest
import torch
from hypothesis import settings
from threadpoolctl import threadpool_limits

from spgd.datasets.catalog import CATALOG
from spgd.datasets.sources import Access, fetch
from spgd.errors import say_once
from spgd.running.gpus import find_gpus
from spgd.store import loading
from spgd.training import shortcuts

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
# Tests run side by side, and threads crawl when they share a core.
torch.set_num_threads(1)
threadpool_limits(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch, request):
    """Each test has a workspace to itself, and leaves no custom code loaded."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DVC_ROOT", raising=False)
    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.setattr("sys.meta_path", list(sys.meta_path))
    if not request.node.get_closest_marker("cuda"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    say_once.cache_clear()
    find_gpus.cache_clear()
    shortcuts.dropped.clear()
    yield
    loading.unload_custom_modules()
    loading.recorder.__init__()


@pytest.fixture
def bundled_data(own_folder):
    """scikit-learn's data sets, as the fetch stage leaves them."""
    for dataset in CATALOG.values():
        if dataset.source == "scikit-learn":
            fetch(dataset, Access(), dataset.path)
