"""The extra runs: nudged, longer and tuned."""

import json

import numpy as np
import pytest
from support import OPTIMIZERS, TINY_IMAGES, plan, prepared, tiny_images, trained

from benchmarks.plain.models import plain_cell
from spgd.analysis.outcome import outcome
from spgd.errors import UserError
from spgd.store.results import cells
from spgd.training.job import run_job
from spgd.training.stage import run_stage
from spgd.training.tuning import tune, validation_split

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


def tuned(optimizer, changes=TUNED, spoil=lambda arrays: arrays):
    job = plan(changes)[f"train/tabular-{optimizer}"]
    data = prepared("tabular", changes, job["tuning"]["trial_seeds"])
    return tune(job, {key: spoil(arrays) for key, arrays in data.items()}, lambda done: None)


def test_nudged_sgd_starts_one_rounding_unit_away():
    changes = {
        "functions.names": ["rastrigin"],
        "functions.steps": 1,
        "functions.rastrigin.lr": 1e-30,
    }
    plain = trained("functions", "sgd", changes)["rastrigin-2"]["path"][0, 0]
    job = plan(changes)["train/functions-sgd"]
    (task,) = (each for each in job["tasks"] if each["name"] == "nudged:rastrigin-2")
    nudged = run_job(job | {"tasks": [task | {"path_every": 1}]}, {})[0][task["name"]]["path"][0, 0]
    np.testing.assert_array_equal(nudged, np.nextafter(plain, np.float32(np.inf)))


def test_longer_sgd_is_the_same_run_with_as_many_evaluations_as_spgd():
    changes = {"moons.steps": 40, "moons.iter_p": 8, "moons.n_p": 3, "moons.seeds": 2}
    (sgd, spgd) = (trained("moons", name, changes) for name in ("sgd", "spgd"))
    longer = spgd["longer:moons"]
    assert longer["loss"].shape[1] == 40 + spgd["moons"]["forward_evals"][0] == 56
    np.testing.assert_allclose(longer["loss"][:, :40], sgd["moons"]["loss"], rtol=1e-6)


def test_longer_sgd_on_images_ends_within_an_epoch():
    job = plan(TINY_IMAGES | {"controls.equal_compute": "all", "images.n_p": 1})[
        "train/images-spgd-0"
    ]
    (cell,) = cells(run_stage(job, {"digit-images": tiny_images()})[0]["longer:digit-images"])
    assert (len(cell["loss"]), cell["score_steps"][-1]) == (10, 10)
    assert outcome(cell)["final_loss"] == pytest.approx(cell["loss"][-3:].mean())


def test_every_optimizer_gets_the_same_budget_and_its_best_trial():
    for optimizer in OPTIMIZERS:
        groups = tuned(optimizer)
        trials, arguments = (
            groups["trials:wine"],
            list(map(json.loads, groups["trials:wine"]["arguments"])),
        )
        assert trials["validation"].shape == (8, 2)
        means = trials["validation"].mean(axis=1)
        assert means[trials["chosen"]] == pytest.approx(np.nanmax(means))
        multiples = sorted(each["lr"] / arguments[0]["lr"] for each in arguments[:4])
        assert multiples == pytest.approx(10 ** (np.arange(-1, 3) * 3.5 / 3), rel=0.01)
        varied = {name for name in arguments[0] if len({each[name] for each in arguments}) > 1}
        assert varied == {"lr", "amp", "n_p", "iter_p"} & arguments[0].keys()
        assert ("tuned-nudged:wine" in groups) == (optimizer == "sgd")


def test_the_tuned_run_is_a_plain_run_with_the_chosen_settings_and_rescues_a_small_rate():
    traces = tuned("sgd")["tuned:wine"]
    (task, *_), chosen = (
        plan(TUNED)["train/tabular-sgd"]["tasks"],
        json.loads(traces["arguments"][0]),
    )
    data = prepared("tabular", TUNED)["wine/0"]
    expected = plain_cell("tabular", task | {"arguments": chosen}, data, "sgd", 0).losses
    np.testing.assert_allclose(traces["loss"][0], expected, rtol=1e-2)
    untuned = trained("tabular", "sgd", TUNED)["wine"]
    assert (
        traces["score.test_accuracy"][:, -1].min()
        > 0.9
        > untuned["score.test_accuracy"][:, -1].max()
    )


def test_no_test_split_and_no_compared_seed_takes_part():
    assert plan(TUNED)["train/tabular-spgd"]["tuning"]["trial_seeds"] == [1_000_001, 1_000_002]
    honest = tuned("spgd")["trials:wine"]
    spoilt = tuned(
        "spgd", spoil=lambda a: a | {"test_x": a["test_x"] * np.nan, "test_y": a["test_y"][::-1]}
    )
    np.testing.assert_equal(spoilt["trials:wine"], honest)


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
    job = plan(changes | {"tuning.tasks": True})["train/functions-sgd"]
    trials = tune(job, {}, lambda done: None)["trials:rosenbrock-10"]
    diverged = np.isnan(trials["validation"]).any(axis=1)
    assert diverged.any()
    assert not diverged[trials["chosen"]].any()


def test_images_are_tuned_once_for_all_seeds():
    changes = {"tuning.tasks": "images", "tuning.trials": 5, "tuning.seeds": 1, "images.epochs": 1}
    files = plan(TINY_IMAGES | changes | {"images.seeds": [4, 2]})
    assert "tuning" not in files["train/images-adam-2"]
    groups = tune(files["train/images-adam-4"], {"digit-images": tiny_images()}, lambda done: None)
    assert groups["tuned:digit-images"]["seed"].tolist() == [4, 2]


def test_a_misspelt_task_is_refused():
    with pytest.raises(UserError, match=r'tuning\.tasks: got "whine"; allowed: all, full-batch'):
        plan({"tuning.tasks": ["wine", "whine"]})
