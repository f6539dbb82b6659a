from itertools import groupby
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import TruncatedSVD

from spgd.analysis import diagnostics
from spgd.analysis.cells import cell_metrics
from spgd.analysis.curves import curve
from spgd.analysis.diagnostics import plateau_steps
from spgd.analysis.landscape import principal_plane
from spgd.store.results import Run
from spgd.study.plan import PlannedTestbed

nan, inf = np.nan, np.inf


def metrics(loss, plateau=False, **traces):
    settings = {"eps": 0.1, "escape_drop": 0.05, "success_below": 0.01}
    cell = {
        "loss": np.array(loss, dtype=float),
        "grad_norm": np.ones(len(loss)),
        "score.test_accuracy": np.array([0.1, 0.9]),
        "finite": True,
        "steps_per_epoch": 1,
        "seconds": 1.0,
        "gradient_evals": len(loss),
        **dict.fromkeys(["seed", "phases", "accepted", "forward_evals"], 0),
        **dict.fromkeys(["weights", "train_size", "test_size"], 1),
    }
    nothing = {"tasks": [], "methods": {}, "compared": [], "higher_is_better": []}
    testbed = PlannedTestbed(name="bed", settings=settings, starts_on_plateau=plateau, **nothing)
    return cell_metrics(testbed, SimpleNamespace(resplit=False), cell | traces)


@given(st.lists(st.sampled_from([0, 0.05, 0.1, 1, nan]), min_size=1))
def test_episodes_are_the_maximal_runs_strictly_below_eps(norms):
    expected = [len(list(run)) for low, run in groupby(norm < 0.1 for norm in norms) if low]
    assert diagnostics.stagnation_episodes(np.array(norms), 0.1).tolist() == expected


def test_stagnation_columns():
    row = metrics([1] * 12, grad_norm=np.array([0, 0, 1, 0, 0, 0, 0, 0, 1, 1, 1, 0]))
    columns = ["stagnation_episodes", "stagnation_longest", "stagnant_steps", "long_episodes"]
    assert [row[column] for column in columns] == [3, 5, 8, 1]


def test_escape_ignores_the_penalty_and_is_checked_at_every_step():
    row = metrics([9, 1, 1, 1], plateau=True, data_loss=np.array([1, 0.96, 0.94, 0.99]))
    assert (row["escape_step"], row["escaped"]) == (2, 1)


def test_escape_is_censored_if_it_never_happens_and_undefined_off_a_plateau():
    censored = metrics([1, 0.99, 0.98], plateau=True)
    assert (censored["escape_step"], censored["escaped"]) == (None, 0)
    assert "escape_step" not in metrics([1, 0.5])


def test_success_is_the_first_step_near_the_optimum():
    row = metrics([3, 0.02, 0.005, 2])
    assert (row["success_step"], row["best_loss"], row["final_loss"]) == (2, 0.005, 2)


def test_with_minibatches_the_final_loss_is_the_mean_of_the_last_epoch():
    assert metrics([9, 8, 7, 3, 2, 4], steps_per_epoch=3)["final_loss"] == 3


@pytest.mark.parametrize(
    ("loss", "finite"),
    [([2, 1, nan], True), ([2, 1, inf, 3], True), ([2, 1, 1e9], True), ([2, 1], False)],
)
def test_a_diverged_cell_keeps_its_best_value_and_has_no_final_ones(loss, finite):
    row = metrics(loss, finite=finite)
    assert (row["status"], row["best_loss"]) == ("diverged", 1)
    assert np.isnan([row["final_loss"], row["test_accuracy"]]).all()


def test_a_curve_ends_where_a_seed_diverges_but_not_at_a_spike_that_passes():
    def mean(*losses):
        traces = {"loss": np.array(losses), "steps_per_epoch": np.ones(len(losses))}
        return curve(Run(None, "sgd", traces, {}), "loss", 10).mean

    np.testing.assert_array_equal(mean([1, 1, 1, 1], [1, 3, 1e9, inf]), [1, 2, nan, nan])
    np.testing.assert_array_equal(mean([1, 1e9, 1]), [1, 1e9, 1])
    assert metrics([1, 1e9, 1])["status"] == "ok"


def test_the_landscape_plane_is_the_top_two_directions():
    displacements = np.random.default_rng(0).normal(size=(40, 6)) * [1, 9, 1, 4, 1, 1] + 1
    plane, _ = principal_plane(displacements)
    expected = TruncatedSVD(2, algorithm="arpack").fit(displacements).components_
    np.testing.assert_allclose(np.abs(plane @ expected.T), np.eye(2), atol=1e-6)


@pytest.mark.parametrize(
    ("losses", "stuck_until", "expected"),
    [
        ([1, 1, 1, 0.5, 0, 0, 0], 0, 3),
        ([1, 0.6, 0.6, 0.6, 0.6, 0.6, 0.599], 0, 1),
        ([1, 1, 1, 1, 1, 1, 1], 7, 6),
    ],
)
def test_steps_on_a_plateau_are_those_with_a_descent_ahead(losses, stuck_until, expected):
    stagnant = np.array([1, 1, 1, 0, 1, 1, 1], bool)
    assert plateau_steps(stagnant, np.array(losses, float), stuck_until) == expected
