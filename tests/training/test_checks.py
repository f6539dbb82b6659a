"""The extra cells: nudged, longer and tuned."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import (
    OPTIMIZERS,
    TINY_IMAGES,
    cells_of,
    examples,
    plan,
    prepared,
    tiny_images,
    train_cells,
    updated,
)

from benchmarks.plain.models import plain_cell
from spgd.errors import UserError
from spgd.study.cell import Recipe
from spgd.study.outcome import outcome
from spgd.training.data import validation_split

pytestmark = pytest.mark.usefixtures("bundled_data")
TUNED = {
    "tabular.datasets": ["wine"],
    "tabular.steps": 30,
    "tabular.iter_p": 6,
    "tabular.lr": 0.003,
    "tabular.seeds": [0, 7],
    "tuning.tasks": "tabular",
    "tuning.trials": 8,
}


def results(name, changes, data=None):
    return updated(name, changes, data)[0].testbeds[name]


def test_nudged_sgd_starts_one_rounding_unit_away():
    changes = {
        "functions.names": ["rastrigin"],
        "functions.steps": 1,
        "functions.rastrigin.lr": 1e-30,
    }
    cell = cells_of("functions", "sgd", changes)["rastrigin-2"][0]
    plain, nudged = (
        train_cells([replace(cell, recipe=Recipe(nudge=nudge))])["path"][0, 0]
        for nudge in (False, True)
    )
    np.testing.assert_array_equal(nudged, np.nextafter(plain, np.float32(np.inf)))


def test_longer_sgd_is_the_same_run_with_as_many_evaluations_as_spgd():
    changes = {"moons.steps": 40, "moons.iter_p": 8, "moons.n_p": 3, "moons.seeds": 2}
    moons = results("moons", changes | {"optimizers": ["sgd", "spgd"]})
    (sgd, spgd), (longer,), (nudged,) = (moons.runs(variant=v) for v in ("", "longer", "nudged"))
    assert longer.traces["loss"].shape[1] == 40 + spgd.traces["forward_evals"][0] == 56
    np.testing.assert_array_equal(longer.traces["loss"][:, :40], sgd.traces["loss"])
    assert (nudged.traces["loss"] != sgd.traces["loss"]).any()


def test_longer_sgd_on_images_ends_within_an_epoch():
    changes = {"controls.equal_compute": "all", "images.n_p": 1, "images.seeds": [0]}
    changes |= {"optimizers": ["sgd", "spgd"]}
    images = results("images", TINY_IMAGES | changes, {"digit-images": tiny_images()})
    (cell,) = images.runs(variant="longer")[0].cells()
    assert (len(cell["loss"]), cell["score_steps"][-1]) == (10, 10)
    assert outcome(cell)["final_loss"] == pytest.approx(cell["loss"][-3:].mean())


def test_every_optimizer_gets_the_same_budget_and_its_best_trial():
    changes = {"moons.steps": 30, "moons.iter_p": 6, "moons.seeds": [0, 1_000_000]}
    moons = results("moons", changes | {"tuning.tasks": "moons", "tuning.trials": 8})
    assert moons.trial_seeds == [1_000_001, 1_000_002]
    assert [run.optimizer for run in moons.runs(variant="tuned")] == OPTIMIZERS
    assert [run.optimizer for run in moons.runs(variant="tuned-nudged")] == ["sgd"]
    for place, run in enumerate(moons.runs(variant="tuned")):
        search = moons.search(run)
        tried = [moons.runs(variant=f"trial-{number}")[place].arguments for number in range(8)]
        assert search["validation"].shape == (8, 2)
        means = search["validation"].mean(axis=1)
        assert means[search["chosen"]] == pytest.approx(np.nanmax(means))
        assert run.arguments == tried[search["chosen"].argmax()]
        assert [each["lr"] / tried[0]["lr"] for each in tried[:3]] == pytest.approx([1, 4, 1 / 4])
        varied = {name for name in tried[0] if len({each[name] for each in tried}) > 1}
        assert {"lr", "amp"} & tried[0].keys() <= varied <= {"lr", "amp", "n_p", "iter_p"}


def test_the_tuned_run_is_a_plain_run_with_the_chosen_settings_and_rescues_a_small_rate():
    tabular = results("tabular", TUNED | {"optimizers": ["sgd"]})
    (untuned,), (tuned,) = tabular.runs(), tabular.runs(variant="tuned")
    for place, seed in enumerate((0, 7)):
        task = {"setup": tuned.task.setup, "arguments": tuned.arguments_by_seed[place]}
        data = prepared("tabular", TUNED)[f"wine/{seed}"]
        expected = plain_cell("tabular", task, data, "sgd", seed).losses
        np.testing.assert_allclose(tuned.traces["loss"][place], expected, rtol=1e-2)
    before, after = (run.traces["score.test_accuracy"][:, -1] for run in (untuned, tuned))
    assert after.min() > 0.9 > before.max()


def test_a_seeds_settings_depend_neither_on_its_test_rows_nor_on_other_seeds():
    """Which train on those rows."""

    def search(data):
        tabular = results("tabular", TUNED | {"optimizers": ["spgd"]}, data)
        record = tabular.search(*tabular.runs(variant="tuned"))
        return {name: column[record["seed"] == 0] for name, column in record.items()}

    own, other = (data := prepared("tabular", TUNED))["wine/0"], data["wine/7"]
    spoilt = {
        "wine/0": own | {"test_x": -own["test_x"], "test_y": own["test_y"][::-1]},
        "wine/7": other | {"train_y": other["train_y"][::-1]},
    }
    np.testing.assert_equal(search(spoilt), search(data))


def test_a_rate_that_survived_only_its_trial_gives_way_to_the_next_best():
    changes = {"tabular.seeds": [3], "tabular.steps": 500, "tabular.lr": 0.1, "tuning.trials": 5}
    tabular = results("tabular", TUNED | changes | {"optimizers": ["sgd"]})
    (tuned,), (discarded,) = (tabular.runs(variant=name) for name in ("tuned", "trial-5"))
    assert not np.isfinite(discarded.traces["loss"]).all()
    assert tuned.arguments["lr"] < discarded.arguments["lr"]
    assert tuned.traces["score.test_accuracy"][0, -1] > 0.9


def test_a_score_is_not_tuned_on_arrays_whose_test_part_is_unknown():
    data = {"digit-images": {"x": np.zeros(3)}}
    with pytest.raises(UserError, match="has no validation part to tune on; have prepare name"):
        updated("images", {"tuning.tasks": "images"}, data)


def test_a_testbed_with_a_split_of_its_own_is_tuned_on_its_own_validation_part_or_not_at_all():
    def tuned(*names):
        arrays = {f"{part}_{axis}": each for part in names for axis, each in rows[part].items()}
        changes = {"regression": block, "optimizers": ["sgd"], "tuning.tasks": "all"}
        testbed = results("regression", changes | {"tuning.trials": 5}, {"diabetes/0": arrays})
        return testbed.search(*testbed.runs(variant="tuned"))["validation"]

    (code,) = (each for each in examples("extending.md", "python") if "class Regression" in each)
    Path("testbeds").mkdir()
    Path("testbeds/regression.py").write_text(code.replace("independent_rows = True", ""))
    block = {"seeds": 1, "steps": 30, "lr": 0.05, "eps": 0.001}
    x = np.random.default_rng(0).normal(size=(60, 10))
    rows = {part: {"x": x, "y": x[:, 0]} for part in ("train", "test")}
    rows["val"] = {"x": x, "y": -x[:, 0]}  # Other patients, on whom what was learnt fails.
    assert np.nanmax(tuned("train", "val", "test")) < 0
    with pytest.raises(UserError, match="have prepare return val_x and val_y, split off as the"):
        tuned("train", "test")


def test_validation_rows_are_not_trained_on():
    rows = np.arange(50)
    split = validation_split(
        {"train_x": rows, "train_y": -rows, "test_x": [99], "test_y": [99]}, 0.2
    )
    assert (len(split["test_x"]), sorted([*split["train_x"], *split["test_x"]])) == (10, list(rows))
    np.testing.assert_array_equal(split["test_y"], -split["test_x"])


def test_a_trial_that_diverges_is_never_chosen():
    changes = {
        "functions.names": ["rosenbrock"],
        "functions.dimensions": [10],
        "functions.steps": 50,
    }
    functions = results("functions", changes | {"tuning.tasks": True, "optimizers": ["sgd"]})
    search = functions.search(*functions.runs(variant="tuned"))
    diverged = np.isnan(search["validation"]).any(axis=1)
    assert diverged.any()
    assert not diverged[search["chosen"]].any()


def test_images_are_tuned_once_for_all_seeds():
    changes = {"tuning.tasks": "images", "tuning.trials": 5, "tuning.seeds": 1, "images.epochs": 1}
    changes |= {"images.seeds": [4, 2], "optimizers": ["sgd"]}
    study, update = updated("images", TINY_IMAGES | changes, {"digit-images": tiny_images()})
    assert sum(cell.variant.startswith("trial") for cell in update.trained) == 5
    assert study.testbeds["images"].runs(variant="tuned")[0].traces["seed"].tolist() == [4, 2]


def test_a_misspelt_task_is_refused():
    with pytest.raises(UserError, match=r'tuning\.tasks: got "whine"; allowed: all, full-batch'):
        plan({"tuning.tasks": ["wine", "whine"]})
