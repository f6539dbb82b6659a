import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from spgd.analysis.deltas import Pairs, Side
from spgd.analysis.verdicts import holm, judge
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.weightstats import ttost_paired

from spgd.analysis.ablation import cheapest_near_best
from spgd.analysis.cells import COLUMNS
from spgd.study.metric import metric_of

nan = math.nan
STEPS = 100


def pairs(candidate, baseline, metric="test_accuracy"):
    """NaN is a diverged run, or for escape times a censored one."""

    def side(values):
        lost = np.isnan(values) & (metric != "escape_step")
        status = np.where(lost, "diverged", "ok")
        cells = pd.DataFrame({metric: values, "status": status, "steps": STEPS})
        return Side.of(cells, metric)

    return Pairs(
        metric,
        side(np.array(candidate, float)),
        side(np.array(baseline, float)),
        1 if metric_of(metric).better == "higher" else -1,
    )


def compared(candidate, baseline, metric="test_accuracy", margin=0.01):
    both = pairs(candidate, baseline, metric)
    return pd.Series(judge([(both.evidence(margin), both.sign)])[0])


def test_the_published_cifar_deltas_are_undecided():
    deltas, baseline = np.array([4.42, 1.14, 5.77]) / 100, np.array([0.80, 0.81, 0.77])
    result = compared(baseline + deltas, baseline)
    assert [result.effect, result.ci_low, result.ci_high] == pytest.approx(
        [0.0378, -0.021, 0.097], abs=5e-4
    )
    # With two degrees of freedom, Student's distribution has a closed form.
    t = deltas.mean() / (deltas.std(ddof=1) / math.sqrt(3))
    assert result.p_value == pytest.approx(1 - t / math.sqrt(2 + t * t))
    assert (result.wins, result.verdict, result.n_needed) == (3, "undecided", 6)


def test_the_verdict_follows_the_direction_of_the_metric():
    values = ([1.0, 2.1, 3.0, 4.1], [2, 3, 4, 5])
    assert compared(*values, "final_loss").verdict == "better"
    assert compared(*values, "test_accuracy").verdict == "worse"


def test_every_accuracy_counts_as_better_when_higher():
    assert {metric_of(column).better for column in COLUMNS if "accuracy" in column} == {"higher"}


def test_a_real_difference_within_the_margin_is_equivalent():
    baseline = np.linspace(0.7, 0.9, 12)
    candidate = baseline + np.linspace(0.001, 0.005, 12)
    result = compared(candidate, baseline)
    assert (result.p_value < 1e-4, result.verdict) == (True, "equivalent")
    assert result.p_equivalent == pytest.approx(
        2 * ttost_paired(candidate, baseline, -0.01, 0.01)[0]
    )
    assert compared(candidate, baseline, margin=0.001).verdict == "better"


def test_the_margin_of_a_loss_is_a_share_of_the_baseline():
    baseline = np.linspace(900, 1100, 9)
    result = compared(baseline - np.linspace(2, 4, 9), baseline, "final_loss")
    assert (result.margin, result.verdict) == (pytest.approx(10), "equivalent")


def test_equal_deltas_on_three_seeds_prove_nothing():
    result = compared(np.array([34, 35, 36]) / 36, np.array([33, 34, 35]) / 36)
    assert (result.test, result.p_value, result.verdict) == ("sign", 0.25, "undecided")
    assert math.isnan(result.ci_low)


def test_identical_results_are_equivalent_once_there_are_enough():
    few, enough = (compared(*[np.linspace(0.5, 0.9, n)] * 2) for n in (3, 6))
    assert (few.verdict, few.n_needed, enough.verdict) == ("undecided", 6, "equivalent")


def test_one_seed_has_no_interval():
    result = compared([2], [1])
    assert (result.effect, result.p_value, result.verdict) == (1, 1, "undecided")
    assert math.isnan(result.ci_low)
    assert math.isnan(result.n_needed)


def test_float32_rounding_is_a_tie():
    baseline = np.linspace(300, 500, 30)
    result = compared(baseline + np.linspace(1e-5, 6e-5, 30), baseline, "final_loss", margin=0)
    assert (result.wins, result.losses, result.effect) == (0, 0, 0)


@pytest.mark.parametrize("metric", ["test_accuracy", "final_loss"])
def test_a_diverged_run_loses_and_is_not_dropped(metric):
    best = 5 if metric == "test_accuracy" else 0
    result = compared([nan] * 9 + [best, nan], [1] * 10 + [nan], metric)
    assert (result.n, result.wins, result.losses, result.verdict) == (11, 1, 9, "worse")
    assert result.p_value == pytest.approx(2 * 11 / 1024)


def test_a_good_value_before_diverging_counts_for_nothing():
    cells = pd.DataFrame({"status": ["diverged", "ok"], "best_loss": [0, 3], "success": [1, 1]})
    cells["steps"] = STEPS
    np.testing.assert_array_equal(Side.of(cells, "best_loss").values, [nan, 3])
    np.testing.assert_array_equal(Side.of(cells, "success").values, [0, 1])


@pytest.mark.parametrize("metric", ["final_loss", "escape_step"])
def test_failing_alike_is_not_equivalence(metric):
    result = compared([nan] * 25 + [7] * 5, [nan] * 25 + [7] * 5, metric)
    assert (result.verdict, result.wins, result.losses) == ("undecided", 0, 0)
    assert math.isnan(result.n_needed)


def test_a_censored_time_bounds_its_delta():
    result = compared(np.arange(90, 98), [nan] * 8, "escape_step")
    assert (result.verdict, result.ci_low, result.ci_high) == ("better", -math.inf, 97 - STEPS)
    assert math.isnan(result.effect)


def test_success_rates_get_mcnemars_exact_test():
    candidate, baseline = (
        [1] * 3 + [1] * 11 + [0] * 2 + [0] * 14,
        [1] * 3 + [0] * 11 + [1] * 2 + [0] * 14,
    )
    result = compared(candidate, baseline, "success")
    assert result.p_value == pytest.approx(mcnemar([[3, 11], [2, 14]], exact=True).pvalue)
    assert (result.test, result.effect, result.verdict) == ("mcnemar", 0.3, "better")


def test_no_successes_on_either_side_still_leave_an_interval():
    few, many = (compared([0] * n, [0] * n, "success", margin=0.1) for n in (10, 40))
    assert (few.ci_high > 0.2, few.verdict, many.verdict) == (True, "undecided", "equivalent")


@pytest.mark.parametrize(
    "p_values", [[0.3], [0.04, 0.01, 0.6, 0.01, 0.0, 0.011, 0.9, 1.0], [0.02, nan, 0.001, 0.5]]
)
def test_holm_agrees_with_statsmodels(p_values):
    np.testing.assert_array_equal(holm(p_values), multipletests(p_values, method="holm")[1])


def test_holm_steps_down_through_the_family():
    spread = stats.zscore(np.arange(8), ddof=1)
    family = [pairs(spread + shift, np.zeros(8)).evidence(0) for shift in (3, 0.9, 1.2, 0)]
    rows = pd.DataFrame(judge([(each, 1) for each in family])).sort_values("p_value")
    expected = np.minimum(np.maximum.accumulate(rows["p_value"] * [4, 3, 2, 1]), 1)
    np.testing.assert_allclose(rows["p_holm"], expected)
    assert ((rows["verdict"] == "better") == (expected < 0.05)).all()
    assert ((rows["p_value"] < 0.05) & (rows["verdict"] == "undecided")).any()


def test_pairing_is_measured_by_correlation_and_by_the_seeds_it_saves():
    rng = np.random.default_rng(0)
    shared, own = rng.normal(0, 3, 20_000), rng.normal(0, 1, (2, 20_000))
    both = pairs(*(shared + own))
    assert both.pairing() == pytest.approx({"correlation": 0.9, "pairing_gain": 10}, rel=0.03)
    assert both.pairing()["correlation"] == pytest.approx(stats.pearsonr(*(shared + own))[0])


values = st.integers(1, 50).map(float) | st.just(nan)


@given(
    st.lists(st.tuples(values, values), min_size=1, max_size=12),
    st.sampled_from(["test_accuracy", "final_loss", "escape_step"]),
)
def test_swapping_the_optimizers_mirrors_the_comparison(seeds, metric):
    first, second = zip(*seeds, strict=True)
    one, other = compared(first, second, metric, 0), compared(second, first, metric, 0)
    assert (one.wins, one.p_value) == (other.losses, pytest.approx(other.p_value))
    assert one.ci_low == pytest.approx(-other.ci_high, nan_ok=True)
    assert {one.verdict, other.verdict} in ({"undecided"}, {"equivalent"}, {"better", "worse"})
    assert one.test == "sign" or (one.verdict == "undecided") == (one.ci_low <= 0 <= one.ci_high)
    shares = pairs(first, second, metric).shares()
    np.testing.assert_array_equal(shares, -pairs(second, first, metric).shares())


def test_the_cheapest_setting_is_within_one_percent_of_the_best_and_did_not_diverge():
    grid = pd.DataFrame(
        {"test_accuracy": [nan, 0.88, 0.892, 0.9], "evaluations": [1, 2, 3, 4]}, index=list("abcd")
    )
    assert cheapest_near_best(grid) == "c"
    assert cheapest_near_best(grid[:1]) is None


def test_diverging_does_not_turn_a_negligible_lead_into_a_win():
    baseline = np.linspace(0.7, 0.9, 30)
    candidate = baseline + np.linspace(0.0005, 0.0015, 30)
    assert compared(candidate, baseline).verdict == "equivalent"
    assert compared([nan, *candidate[1:]], baseline).verdict == "undecided"


def test_a_diverged_run_loses_even_to_a_censored_one():
    diverged, censored = (Side(np.full(9, nan), np.full(9, limit)) for limit in (nan, STEPS))
    assert judge([(Pairs("escape_step", diverged, censored, -1).evidence(0), -1)])[0]["losses"] == 9
