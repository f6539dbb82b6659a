"""Every module that custom code brings with it is recorded, wherever it lies."""

import importlib
import sys

import pytest

from spgd.store import sources
from spgd.store.files import write_text
from spgd.store.loading import recorder, resolve, unload_custom_modules


def stale():
    importlib.invalidate_caches()
    return {name for name, used in recorder.sources.items() if sources.fingerprint(name) != used}


@pytest.fixture
def outside(tmp_path_factory, monkeypatch):
    """A folder that is on the path from the start, as with PYTHONPATH or an editable install."""

    def add(name):
        folder = tmp_path_factory.mktemp("outside") / name
        monkeypatch.setattr(sources, "SEARCH_PATH", [str(folder), *sources.SEARCH_PATH])
        sys.path.insert(0, str(folder))
        return folder

    return add


def test_a_module_that_is_imported_late_counts_from_then_on(tmp_path):
    write_text(tmp_path / "my code/a.py", "def run():\n    from scale import S\n    return S")
    write_text(tmp_path / "my code/scale.py", "S = 1")
    run = resolve("my code/a.py:run")
    assert recorder.sources.keys() == {"file:my code/a.py"}
    assert run() == 1
    write_text(tmp_path / "my code/scale.py", "S = 2")
    assert stale() == {"file:my code/scale.py"}
    unload_custom_modules()
    assert resolve("my code/a.py:run")() == 2


def test_a_package_outside_is_known_by_name_so_that_another_copy_of_it_is_noticed(outside):
    for folder, value in ((first := outside("first"), 1), (first.with_name("second"), 2)):
        write_text(folder / "lab/__init__.py", "from lab.nested.rates import RATE")
        write_text(folder / "lab/nested/rates.py", f"RATE = {value}")
        write_text(folder / "lab/unused.py", f"UNUSED = {value}")
    assert resolve("lab.RATE") == 1
    assert recorder.sources.keys() == {"module:lab/__init__.py", "module:lab/nested/rates.py"}
    assert not stale()
    sources.SEARCH_PATH[0] = str(first.with_name("second"))
    assert stale() == {"module:lab/nested/rates.py"}


def test_an_installed_library_counts_by_content_along_with_those_that_it_imports(
    outside, monkeypatch
):
    folder = outside("site-packages")
    write_text(folder / "optlib/__init__.py", "import json, torch, mathlib\nRATE = mathlib.ONE")
    write_text(folder / "mathlib.py", "ONE = 1")
    write_text(folder / "unrelated.py", "")
    assert resolve("optlib.RATE") == 1
    importlib.import_module("unrelated")
    for name in ("optlib", "mathlib", "unrelated"):
        del sys.modules[name]
    assert recorder.sources.keys() == {"library:optlib", "library:mathlib"}
    write_text(folder / "mathlib.py", "ONE = 2")
    assert stale() == {"library:mathlib"}


def test_two_folders_may_each_have_a_module_of_the_same_name(tmp_path):
    for name in "ab":
        write_text(tmp_path / name / "main.py", "from helper import NAME")
        write_text(tmp_path / name / "helper.py", f"NAME = {name!r}")
    for name in "aba":
        unload_custom_modules()
        assert resolve(f"{name}/main.py:NAME") == name


def test_a_module_that_is_deleted_has_changed(tmp_path):
    write_text(tmp_path / "gone.py", "X = 1")
    resolve("gone.X")
    (tmp_path / "gone.py").unlink()
    assert stale() == {"module:gone"}
