import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import optimize
from support import (
    NO_CONTROLS,
    REAL_DATA,
    TINY_IMAGES,
    needs_real_data,
    plan,
    prepared,
    tiny_images,
    trained,
    updated,
)
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from benchmarks.plain.models import plain_model
from spgd import paths
from spgd.analysis.saddle import predicted_escapes
from spgd.curvature.hessian import _lanczos, label
from spgd.curvature.table import curvature_table
from spgd.datasets.catalog import CATALOG
from spgd.datasets.sources import Access, fetch
from spgd.selfcheck.plain_loop import plain_loop
from spgd.store.cells import Store
from spgd.study.outcome import escape_step
from spgd.testbeds.core.formulas import FUNCTIONS
from spgd.testbeds.core.models import IMAGE_MODELS

pytestmark = pytest.mark.usefixtures("bundled_data")


def curvature(name, optimizer, changes, data=None):
    """Train a study of that testbed and optimizer, and measure."""
    study, _ = updated(
        name, changes | NO_CONTROLS | {"optimizers": [optimizer], "tuning.tasks": "none"}, data
    )
    return curvature_table(study, Store()), study.testbeds[name], data or prepared(name, changes)


def dense_ends(name, task, arrays, seed, steps):
    """Those of the float64 Hessian of the plain model, after that many plain steps of SGD."""
    params, loss = plain_model(name, task.setup, arrays, seed)
    plain_loop(params, [loss] * steps, "sgd", seed, **task.arguments["sgd"])
    point = parameters_to_vector(params).detach().double()
    wide = {
        key: each.astype(float) if each.dtype == np.float32 else each
        for key, each in arrays.items()
    }
    torch.set_default_dtype(torch.float64)
    try:
        params, loss = plain_model(name, task.setup, wide, seed)
    finally:
        torch.set_default_dtype(torch.float32)
    vector_to_parameters(point, params)
    gradient = parameters_to_vector(torch.autograd.grad(loss(), params, create_graph=True))
    rows = [
        torch.autograd.grad(each, params, retain_graph=True, materialize_grads=True)
        for each in gradient
    ]
    hessian = torch.stack([torch.cat([part.flatten() for part in row]) for row in rows])
    return torch.linalg.eigvalsh(hessian)[[0, -1]].numpy()


def small_matrix():
    rng = np.random.default_rng(0)
    places = np.stack(np.divmod(rng.choice(30 * 20, 300, replace=False), 20), axis=1)
    values = rng.standard_normal(300).astype(np.float32)
    parts = {
        "train_x": places[:250],
        "train_y": values[:250],
        "test_x": places[250:],
        "test_y": values[250:],
    }
    return {"china-photo/5": parts | {"shape": np.array([30, 20])}}


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("functions", {"dimensions": [7, 90], "names": ["ackley", "rastrigin"]}),
        ("moons", {"hidden": [12, 12]}),
        ("moons", {"hidden": [4]}),
        ("tabular", {"datasets": ["wine"], "hidden": [16]}),
        ("completion", {"lr": 3}),
        ("convex", {}),
    ],
)
def test_eigenvalues_match_a_dense_float64_hessian(name, changes):
    changes = {
        f"{name}.{key}": value for key, value in (changes | {"steps": 40, "seeds": [5]}).items()
    }
    rows, testbed, data = curvature(
        name, "sgd", changes, small_matrix() if name == "completion" else None
    )
    assert {"start", "end"} <= set(rows["point"])
    for row in rows.itertuples():
        (task,) = (each for each in testbed.tasks if each.name == row.task)
        expected = dense_ends(name, task, data[f"{task.data}/5"], 5, row.step)
        np.testing.assert_allclose([row.smallest, row.largest], expected, rtol=1e-3, atol=1e-6)


def test_gradient_descent_stagnates_in_a_rastrigin_minimum():
    changes = {
        "functions.names": ["rastrigin"],
        "functions.dimensions": [2],
        "functions.rastrigin.lr": 0.002,
    }
    rows = curvature("functions", "sgd", changes)[0]
    stalls = rows[rows["point"] == "stagnation"]
    assert len(stalls) > 20
    assert set(zip(stalls["label"], stalls["stationary"], strict=True)) == {("minimum", 1)}
    assert stalls["largest"].max() == pytest.approx(2 + 40 * np.pi**2, rel=1e-3)
    assert "saddle" in set(rows.loc[rows["point"] == "start", "label"])


def test_the_stagnation_point_is_the_one_that_training_saw():
    rows, testbed, _ = curvature("saddle", "rpgd", {"saddle.dimensions": [50], "saddle.seeds": 6})
    norms = testbed.runs()[0].traces["grad_norm"]
    stalls = rows[rows["point"] == "stagnation"]
    assert len(stalls) == 6
    np.testing.assert_allclose(
        stalls["grad_norm"], norms[stalls["seed"], stalls["step"]], rtol=1e-3
    )
    ends = rows.groupby("point")[["smallest", "largest"]].mean()
    np.testing.assert_allclose(ends.loc[["start", "end"]], [[-0.2, 0.01], [0.01, 0.2]])


def test_a_plateau_is_flat_and_a_diverged_run_has_no_end():
    changes = {
        "functions.names": ["easom", "rosenbrock"],
        "functions.dimensions": [50],
        "functions.steps": 20,
    }
    rows = curvature("functions", "sgd", changes)[0].query("point == 'end'")
    assert rows.query("task == 'easom-2'")["label"].mode().item() == "flat"
    assert len(rows.query("task == 'rosenbrock-50'")) == 30 - 19
    assert label(np.nan, 0, 1e-3) == ""


def test_a_shallow_saddle_is_one_and_stagnation_at_zero_loss_is_not():
    start = curvature("completion", "sgd", {"completion.steps": 2, "completion.seeds": 1})[0].iloc[
        0
    ]
    assert (start["label"], start["stationary"], start["smallest"] > -1e-3) == ("saddle", 1, True)
    rows = curvature("tabular", "adam", {"tabular.datasets": ["wine"], "tabular.seeds": 1})[0]
    assert rows.query("point == 'stagnation'")["label"].tolist() == ["flat"]


@needs_real_data
def test_the_start_of_movielens_is_a_saddle():
    movielens = CATALOG["movielens-100k"]
    fetch(movielens, Access(local_dir=str(REAL_DATA)), movielens.path)
    changes = {"completion.dataset": "movielens-100k", "completion.steps": 2, "completion.seeds": 1}
    rows, _, data = curvature("completion", "sgd", changes)
    start, ratings = rows.iloc[0], data["movielens-100k/0"]
    assert (start["point"], start["label"], start["stationary"]) == ("start", "saddle", 1)
    # At U = V = 0 the extremes are ±2s/N, for the top singular value s of the ratings.
    matrix = np.zeros(ratings["shape"])
    matrix[*ratings["train_x"].T] = ratings["train_y"]
    extreme = 2 * np.linalg.norm(matrix, 2) / len(ratings["train_y"])
    assert [start["smallest"], start["largest"]] == pytest.approx([-extreme, extreme], rel=0.03)


def test_images_are_measured_when_asked(monkeypatch):
    def small_network(channels, classes):
        layers = [torch.nn.Conv2d(channels, 4, 8), torch.nn.Tanh(), torch.nn.Flatten()]
        return torch.nn.Sequential(*layers, torch.nn.Linear(4, classes))

    monkeypatch.setitem(IMAGE_MODELS, "small-cnn", small_network)
    assert not plan().testbeds["images"].tasks[0].curvature
    changes = TINY_IMAGES | {"curvature.tasks": "all", "images.seeds": [0, 1]}
    rows = curvature("images", "sgd", changes, {"digit-images": tiny_images()})[0]
    assert rows[["seed", "point", "label"]].values.tolist() == [
        [0, "start", "saddle"],
        [0, "end", "saddle"],
    ]


@pytest.mark.parametrize(
    ("lr", "unstable", "drop"), [(0.1, 0.2, 0.05), (0.5, 1.0, 0.4), (0.3, 0.06, 0.01)]
)
def test_gradient_descent_leaves_the_strict_saddle_at_the_step_of_the_closed_form(
    lr, unstable, drop
):
    changes = {"saddle.lr": lr, "saddle.unstable": unstable, "saddle.dimensions": [2, 10, 1000]}
    for name, traces in trained("saddle", "sgd", changes | {"controls.noise_floor": False}).items():
        task = SimpleNamespace(setup={"unstable": unstable})
        run = SimpleNamespace(task=task, arguments={"lr": lr}, traces=traces)
        measured = [escape_step(losses, drop) for losses in traces["loss"]]
        assert measured == predicted_escapes(run, drop).tolist(), name


@pytest.mark.parametrize(
    ("name", "optimum", "elsewhere"),
    [  # The last is the published formula's value at (0.5, −1), less its minimum.
        ("peaks", (0.2283, -1.6255), None),
        (
            "easom",
            (np.pi, np.pi),
            1 - np.cos(0.5) * np.cos(1) * np.exp(-((0.5 - np.pi) ** 2) - (1 + np.pi) ** 2),
        ),
        ("levi13", (1, 1), 1 + 0.25 + 4),
        ("dropwave", (0, 0), 1 - (1 + np.cos(12 * 1.25**0.5)) / 2.625),
    ],
)
def test_the_planar_functions_have_their_minimum_of_0_where_published(name, optimum, elsewhere):
    def value(point):
        return FUNCTIONS[name].value(torch.tensor(point, dtype=torch.float64)).item()

    line = torch.linspace(-10, 10, 401, dtype=torch.float64)
    assert FUNCTIONS[name].value(torch.cartesian_prod(line, line)).min() >= 0
    found = optimize.minimize(value, optimum, method="Nelder-Mead", tol=1e-9)
    assert (found.fun, *found.x) == pytest.approx((0, *optimum), abs=1e-4)
    assert elsewhere is None or value([0.5, -1]) == pytest.approx(elsewhere)
    assert FUNCTIONS[name].value_and_gradient(torch.tensor([optimum]).float())[1].abs().max() < 0.01


def test_a_slightly_negative_eigenvalue_is_found_among_many_zeros():
    spectrum = torch.cat([torch.zeros(9000), torch.logspace(-3, 1, 1000), torch.tensor([-1e-3])])
    ends = _lanczos(lambda vector: spectrum * vector, torch.zeros(1, len(spectrum)), flat=1e-4)
    assert ends == pytest.approx([-1e-3, 10], rel=0.02)


def test_only_new_cells_are_measured_and_each_as_if_the_study_had_always_held_it(monkeypatch):
    changes = {"saddle.dimensions": [10], "saddle.steps": 300}
    few = curvature("saddle", "spgd", changes | {"saddle.seeds": [3]})[0]
    more = curvature("saddle", "spgd", changes | {"saddle.seeds": 5})[0]
    shutil.rmtree(paths.STORE)
    pd.testing.assert_frame_equal(
        curvature("saddle", "spgd", changes | {"saddle.seeds": 5})[0], more, check_exact=True
    )
    monkeypatch.setattr("spgd.curvature.table._measure", None)
    pd.testing.assert_frame_equal(
        curvature("saddle", "spgd", changes | {"saddle.seeds": [3]})[0], few, check_exact=True
    )
