"""The extra cells: nudged, longer and tuned."""

from dataclasses import replace

import numpy as np
import pytest
from support import (
    OPTIMIZERS,
    TINY_IMAGES,
    cells_of,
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
    "tabular.seeds": [0, 1_000_000],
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
    tabular = results("tabular", TUNED)
    assert [run.optimizer for run in tabular.runs(variant="tuned")] == OPTIMIZERS
    assert [run.optimizer for run in tabular.runs(variant="tuned-nudged")] == ["sgd"]
    for place, run in enumerate(tabular.runs(variant="tuned")):
        search = tabular.search(run)
        tried = [tabular.runs(variant=f"trial-{number}")[place].arguments for number in range(8)]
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
    task = {"setup": tuned.task.setup, "arguments": tuned.arguments}
    expected = plain_cell("tabular", task, prepared("tabular", TUNED)["wine/0"], "sgd", 0).losses
    np.testing.assert_allclose(tuned.traces["loss"][0], expected, rtol=1e-2)
    before, after = (run.traces["score.test_accuracy"][:, -1] for run in (untuned, tuned))
    assert after.min() > 0.9 > before.max()


def test_no_test_split_and_no_compared_seed_takes_part():
    def search(spoil):
        data = prepared("tabular", TUNED, seeds).items()
        tabular = results("tabular", changes, {key: arrays | spoil(arrays) for key, arrays in data})
        return tabular.search(*tabular.runs(variant="tuned"))

    changes, seeds = TUNED | {"optimizers": ["spgd"]}, plan(TUNED).testbeds["tabular"].trial_seeds
    assert seeds == [1_000_001, 1_000_002]
    spoilt = search(lambda a: {"test_x": a["test_x"] * np.nan, "test_y": a["test_y"][::-1]})
    np.testing.assert_equal(spoilt, search(lambda arrays: {}))


def test_a_score_is_not_tuned_on_arrays_whose_test_part_is_unknown():
    data = {"digit-images": {"x": np.zeros(3)}}
    with pytest.raises(UserError, match="for tuning to avoid the test data"):
        updated("images", {"tuning.tasks": "images"}, data)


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
