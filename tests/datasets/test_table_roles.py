"""Regression targets, given splits and groups."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import NO_CONTROLS, plan, settings, updated

from spgd.datasets.sources import Access, fetch
from spgd.errors import UserError
from spgd.study.params import parse_params
from spgd.training.data import cell_data, validation_split

ROWS = np.arange(60)
TABLE = pd.DataFrame(
    {
        "x": np.sqrt(ROWS + 0.5),
        "town": np.array(["a", "b", "c"])[ROWS % 3],
        "patient": ROWS // 4,
        "part": np.where(ROWS < 44, "train", "Test"),
        "label": ROWS % 2,
        "price": 100 + 1.5 * ROWS,
    }
)
CLASSES = {"path": "t.csv", "target": "label", "drop": ["price", "part", "patient"]}
PRICES = CLASSES | {"target": "price", "drop": ["label", "part", "patient"]}


def prepare(entry, table=TABLE, seed=0):
    table.to_csv("t.csv", index=False)
    testbed = parse_params(settings({"tabular.datasets": [entry]})).blocks["tabular"].testbed
    (dataset,) = testbed.sources()
    fetch(dataset, Access(), dataset.path)
    return testbed.prepare(dataset.name, seed)


def test_a_continuous_target_is_regressed_and_judged_apart_from_classes():
    arrays = prepare(PRICES)
    values = np.concatenate([arrays["train_y"], arrays["test_y"]]) * arrays["target_std"]
    np.testing.assert_allclose(np.diff(np.sort(values)), 1.5, rtol=1e-4)
    assert arrays["train_y"].mean() == pytest.approx(0, abs=1e-6)

    alone, mixed = (
        plan({"tabular.datasets": [PRICES, *others], "tuning.tasks": ["tabular"]}).testbeds
        for others in ([], ["wine"])
    )
    assert (
        alone["tabular"].compared
        == mixed["tabular-regression"].compared
        == ["test_rmse", "final_loss"]
    )
    assert [task.name for task in mixed["tabular"].tasks] == ["wine"]
    assert mixed["tabular-regression"].tasks[0].leading == "tuned"


def test_few_values_are_classes_unless_the_task_says_otherwise():
    stars = TABLE.assign(price=ROWS % 5 / 2)
    assert prepare(PRICES, stars)["classes"] == 5
    assert "classes" not in prepare(PRICES | {"task": "regression"}, stars)


@pytest.mark.parametrize("entry", [CLASSES, PRICES])
def test_a_split_column_and_a_test_file_give_that_split_to_every_seed(entry):
    by_column = prepare(entry | {"split": "part"})
    x = TABLE["x"].to_numpy()
    expected = (x[44:] - x[:44].mean()) / x[:44].std()
    np.testing.assert_allclose(by_column["test_x"][:, 0], expected, rtol=1e-5)
    assert by_column["train_x"].shape == (44, 4)
    TABLE[44:].iloc[:, ::-1].drop(columns="part").to_csv("u.csv", sep=";", index=False)
    np.testing.assert_equal(prepare(entry | {"test": "u.csv"}, TABLE[:44], seed=7), by_column)
    (task,) = plan({"tabular.datasets": [entry | {"test": "u.csv"}]}).testbeds["tabular"].tasks
    assert not (task.resplit or task.prepared.seeded)


def test_groups_stay_together_in_the_test_split_and_in_tuning():
    def patients(arrays, part):
        return set(np.round(arrays[f"{part}_x"][:, 0], 4))

    table, tested = TABLE.assign(x=np.sqrt(ROWS // 4 + 0.5)), set()
    for seed in range(3):
        arrays = prepare(CLASSES | {"groups": "patient"}, table, seed)
        for split, sizes in ((arrays, (12, 3)), (validation_split(arrays, 0.2), (9, 3))):
            train, test = (patients(split, part) for part in ("train", "test"))
            assert ((len(train), len(test)), train & test) == (sizes, set())
        tested.add(tuple(arrays["row_groups"]))
    assert len(tested) == 3


def test_tuning_trains_although_uneven_groups_leave_each_seed_other_rows():
    sizes = np.random.default_rng(0).choice([3, 4], 40, p=[0.8, 0.2])
    table = pd.DataFrame({"patient": np.repeat(np.arange(40), sizes)})
    table = table.assign(x=np.sqrt(table.index + 0.5), label=table.index % 2)
    entry = {"path": "t.csv", "target": "label", "groups": "patient"}
    prepare(entry, table)
    changes = {"tabular.datasets": [entry], "tabular.seeds": 5, "tabular.steps": 3}
    changes |= {"optimizers": ["sgd"], "candidate": "sgd", "tuning.tasks": "all"}
    _, update = updated("tabular", changes | NO_CONTROLS | {"tuning.trials": 5})
    trials = [cell for cell in update.trained if cell.recipe.validation_share]
    rows = {(cell.data.shapes["train_y"][0], len(cell_data(cell)["train_y"])) for cell in trials}
    assert len(rows) > len(dict(rows))
    assert not update.missing()


@given(st.lists(st.integers(0, 6), min_size=2, max_size=40).filter(np.ptp), st.floats(0.05, 0.95))
def test_tuning_never_splits_a_group_or_leaves_a_side_empty(groups, share):
    groups = np.array(groups)
    split = validation_split({"train_y": groups, "test_y": groups, "row_groups": groups}, share)
    assert sorted([*split["train_y"], *split["test_y"]]) == sorted(groups)
    assert len(split["train_y"]) and len(split["test_y"])
    assert not set(split["train_y"]) & set(split["test_y"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"split": "town"}, "t.csv has a, b, c in its split 'town'; allowed: some of train"),
        ({"split": "part", "groups": "town"}, "has the group 'a' of 'town' in both its training"),
        ({"groups": "part"}, "has 2 groups in 'part'; allowed: at least 3"),
        ({"groups": "label"}, "needs a column of its own for each of target, groups"),
        ({"groups": "ward"}, "has no column 'ward'"),
        ({"target": "town", "task": "regression"}, "has 'a' in its target 'town', but regression"),
        ({"test": "t.csv"}, "has the same rows as the training file"),
        ({"target": "patient", "drop": [], "split": "part"}, "training part lacks: 11, 12, 13, 14"),
        ({"test": "u.csv"}, "^u.csv lacks these columns of the training file: town"),
    ],
)
def test_a_role_that_cannot_hold_is_named(options, cause):
    TABLE.drop(columns="town").to_csv("u.csv", index=False)
    with pytest.raises(UserError, match=cause):
        prepare(CLASSES | options)
