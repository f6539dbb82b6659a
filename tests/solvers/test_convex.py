import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from sklearn.metrics import log_loss
from support import OPTIMIZERS, prepared, trained

from spgd.solvers import logistic, svm


@pytest.fixture(scope="module")
def data():
    return prepared("convex")


def solved(method, data):
    (traces,) = trained("solvers", method, data=data).values()
    return traces


def signed(cell):
    return cell["train_y"][:, None] * cell["train_x"]


def test_newton_reaches_scikit_learns_optimum_within_ten_iterations(data):
    assert solved("newton", data)["score.distance"][:, 10].max() < 1e-6


@pytest.mark.parametrize("method", ["descent", "descent-minibatch", "newton-minibatch"])
def test_the_other_solvers_come_near_the_minimum(data, method):
    minimum = solved("newton", data)["loss"][:, -1]
    np.testing.assert_allclose(solved(method, data)["loss"][:, -1], minimum, rtol=0.02)


def test_the_svms_objectives_bracket_scikit_learns_optimum_at_every_iteration(data):
    traces = solved("projected-gradient", data)
    for cell, primal, dual in zip(
        data.values(), traces["loss"], traces["score.dual_objective"], strict=True
    ):
        w = cell["svm_optimum"]
        optimum = np.maximum(0, 1 - signed(cell) @ w).sum() + w @ w
        assert dual.max() <= optimum <= primal.min()
    gaps = traces["score.duality_gap"]
    assert gaps[:, 50].min() > 0.05
    assert gaps[:, 1000].mean() < 0.01


def test_the_dual_step_is_the_one_written_with_the_kernel_matrix(data):
    z = signed(data["logistic/0"])
    kernel, alpha = z @ z.T, np.random.default_rng(5).uniform(size=len(z))
    for _ in range(20):
        alpha = np.clip(alpha + 0.003 * (1 - kernel @ alpha / (2 * 0.7)), 0, 1)
    run = svm.projected_gradient(z, 0.7, 0.003, 20, np.random.default_rng(5))
    assert run["dual"][-1] == pytest.approx(alpha.sum() - alpha @ kernel @ alpha / (4 * 0.7))


def test_loss_and_derivatives_match_independent_ones(data):
    cell, w = data["logistic/0"], np.array([0.3, -0.8])
    problem = logistic.Logistic(signed(cell), ridge=2)
    chances = 1 / (1 + np.exp(-cell["train_x"] @ w))
    assert problem.loss(w) == pytest.approx(
        log_loss(cell["train_y"], chances, normalize=False) + 2 * w @ w
    )
    np.testing.assert_allclose(problem.gradient(w), approx_fprime(w, problem.loss), rtol=1e-5)
    np.testing.assert_allclose(problem.hessian(w), approx_fprime(w, problem.gradient), rtol=1e-4)


def test_an_epochs_batches_add_up_to_the_whole_loss(data):
    problem, w = logistic.Logistic(signed(data["logistic/0"]), ridge=2), np.array([0.3, -0.8])
    batches = np.split(np.arange(200), range(16, 200, 16))
    assert sum(problem.batch(rows).loss(w) for rows in batches) == pytest.approx(problem.loss(w))


@given(start=st.tuples(*[st.floats(-1e4, 1e4)] * 2))
def test_newton_never_raises_the_loss_even_from_huge_margins(data, start):
    problem, rng = logistic.Logistic(signed(data["logistic/0"]), 1), np.random.default_rng(0)
    path = logistic.minimise(problem, logistic.newton, np.array(start), 1, 25, 200, rng)
    assert (np.diff([problem.loss(w) for w in path]) < 1e-9).all()
    np.testing.assert_allclose(path[-1], data["logistic/0"]["logistic_optimum"], atol=1e-6)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_in_the_negative_control_only_blind_noise_misses_the_optimum(optimizer):
    distances = trained("convex", optimizer)["logistic"]["score.distance"][:, -1]
    assert (distances.max() < 1e-3) == (optimizer != "pgd")
