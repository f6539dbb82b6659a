import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import NO_CONTROLS, updated

from spgd import paths
from spgd.errors import UserError
from spgd.store.arrays import read_groups, write_groups
from spgd.store.cells import Origin, Result, Store
from spgd.store.derived import basis, derived
from spgd.store.files import write_text
from spgd.store.sources import fingerprints

CPU = {"device": "CPU", "precision": "float32"}


def result(value=0, sources=None):
    return Result({"loss": np.full(1000, value, np.float32)}, Origin(CPU, sources or {}))


def held(key):
    return [each.traces["loss"][0] for each in Store().get(key)]


@given(
    st.uuids(),
    st.dictionaries(
        st.text(min_size=1),
        arrays.arrays(
            st.sampled_from(["?", "i8", "f4", "f8", "U5"]),
            arrays.array_shapes(min_dims=0, min_side=0),
        ),
        min_size=1,
        max_size=4,
    ),
)
def test_any_traces_come_back_bit_for_bit(key, traces):
    for file in paths.STORE.glob("*/*"):
        file.unlink()
    Store().put(key.hex, Result(traces, Origin(CPU, {})))
    (found,) = Store().get(key.hex)
    for name, array in traces.items():
        ours = found.traces[name]
        assert (ours.dtype, ours.shape, ours.tobytes()) == (
            array.dtype,
            array.shape,
            array.tobytes(),
        )


def test_each_version_of_custom_code_has_its_own_result(tmp_path):
    for value in (1, 2):
        (tmp_path / "mine.py").write_text(f"RATE = {value}")
        assert held("abc") == []
        Store().put("abc", result(value, fingerprints(["file:mine.py"])))
    assert held("abc") == [2]
    (tmp_path / "mine.py").write_text("RATE = 1")
    assert held("abc") == [1]


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-4], lambda b: b[:-1] + b"x"])
def test_a_damaged_entry_is_dropped(damage):
    Store().put("abc", result())
    (file,) = paths.STORE.glob("*/*")
    file.write_bytes(damage(file.read_bytes()))
    assert (held("abc"), file.exists()) == ([], False)


def test_beyond_its_limit_it_drops_what_has_lain_unused_for_longest(monkeypatch):
    for age, key in enumerate(["used", "older", "old", "new"]):
        Store().put(key, result())
        os.utime(*paths.STORE.glob(f"*/{key}.*"), (age, age))
    for gigabytes, kept in ((13e-6, {"used", "old", "new"}), (0, {"used"})):
        monkeypatch.setenv("SPGD_STORE_GB", str(gigabytes))
        store = Store()
        assert list(store.get("used"))
        store.trim()
        assert {file.name.partition(".")[0] for file in paths.STORE.glob("*/*")} == kept
    monkeypatch.setenv("SPGD_STORE_GB", "plenty")
    with pytest.raises(UserError, match="SPGD_STORE_GB must be a number"):
        Store()


def test_the_basis_follows_a_testbeds_results_and_settings(monkeypatch):
    def basis_with(changes):
        study, _ = updated(
            "saddle", NO_CONTROLS | {"saddle.steps": 5, "saddle.dimensions": [2]} | changes
        )
        return basis(study.testbeds["saddle"])

    monkeypatch.setattr("sys.argv", [__file__])
    first = basis_with({})
    assert basis_with({"moons.lr": 1}) == first != basis_with({"saddle.eps": 1})
    Path("data/store").rename("data/gone")
    assert basis_with({}) != first  # The same plan, but other seconds.


def test_nothing_derived_is_kept_once_the_code_has_been_edited():
    write_text(paths.CODE / "reporting/digest", "as the check stage saw it")
    assert derived(Store(), "figure", "basis", lambda: {"x": np.ones(1)})["x"] == 1
    assert derived(Store(), "figure", "basis", lambda: {"x": np.zeros(1)})["x"] == 0


def test_what_is_derived_is_computed_once_for_each_basis():
    calls = []

    def derive(found):
        calls.append(found)
        return found

    grid = {"loss": np.arange(6.0).reshape(2, 3).T}
    for _ in range(2):
        found = derived(Store(), "grid", "first", partial(derive, grid))
        np.testing.assert_array_equal(found["loss"], grid["loss"])
        assert derived(Store(), "grid", "second", partial(derive, {})) == {}
    assert len(calls) == 2


@given(
    st.lists(
        arrays.arrays(
            arrays.scalar_dtypes() | arrays.unicode_string_dtypes(),
            arrays.array_shapes(min_dims=0, min_side=0),
        ),
        max_size=3,
    )
)
def test_groups_are_read_as_numpy_reads_them(written):
    members = {str(n): each for n, each in enumerate([*written, *(each.T for each in written)])}
    write_groups(path := Path("groups.npz"), {"a/b": members})
    ours = read_groups(path).get("a/b", {})
    with np.load(path) as theirs:
        assert len(ours) == len(theirs)
        for name, array in ours.items():
            np.testing.assert_array_equal(array, theirs[f"a/b/{name}"], strict=True)
