import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spgd.analysis.ablation import cheapest_near_best
from spgd.analysis.cells import COLUMNS
from spgd.analysis.paired import HIGHER_IS_BETTER, compare

nan = math.nan


def compared(candidate, baseline, higher_is_better=True):
    return compare(np.array(candidate, float), np.array(baseline, float), higher_is_better)


def test_the_published_cifar_deltas_are_undecided():
    result = compared(np.add([80, 81, 77], [4.42, 1.14, 5.77]), [80, 81, 77])
    assert (result.mean_delta, result.ci_low, result.ci_high) == pytest.approx(
        (3.78, -2.1, 9.7), abs=0.05
    )
    # With two degrees of freedom, Student's distribution has a closed form.
    t = np.mean([4.42, 1.14, 5.77]) / (np.std([4.42, 1.14, 5.77], ddof=1) / math.sqrt(3))
    assert result.p_value == pytest.approx(1 - t / math.sqrt(2 + t * t))
    assert (result.wins, result.verdict) == (3, "undecided")


def test_the_verdict_follows_the_direction_of_the_metric():
    values = ([1.0, 2.1, 3.0, 4.1], [2, 3, 4, 5])
    assert compared(*values, higher_is_better=False).verdict == "better"
    assert compared(*values, higher_is_better=True).verdict == "worse"


def test_every_accuracy_counts_as_better_when_higher():
    assert {column for column in COLUMNS if "accuracy" in column} <= HIGHER_IS_BETTER


def test_equal_deltas_on_three_seeds_prove_nothing():
    result = compared(np.array([34, 35, 36]) / 36, np.array([33, 34, 35]) / 36)
    assert (result.test, result.p_value, result.verdict) == ("sign", 0.25, "undecided")


def test_one_seed_has_no_interval():
    result = compared([2], [1])
    assert (result.mean_delta, result.p_value, result.verdict) == (1, 1, "undecided")
    assert math.isnan(result.ci_low)


def test_float32_rounding_is_a_tie():
    baseline = np.linspace(300, 500, 30)
    result = compared(baseline + np.linspace(1e-5, 6e-5, 30), baseline)
    assert (result.wins, result.mean_delta, result.verdict) == (0, 0, "undecided")


def test_a_run_without_a_value_loses_and_is_not_dropped():
    result = compared([nan] * 9 + [5, nan], [1] * 10 + [nan])
    assert (result.n, result.wins, result.losses, result.verdict) == (11, 1, 9, "worse")
    assert result.p_value == pytest.approx(2 * 11 / 1024)
    assert math.isnan(result.mean_delta)


values = st.integers(-50, 50).map(float) | st.just(nan)


@given(st.lists(st.tuples(values, values), min_size=1, max_size=12), st.booleans())
def test_swapping_the_optimizers_mirrors_the_comparison(pairs, higher_is_better):
    first, second = zip(*pairs, strict=True)
    one, other = (
        compared(first, second, higher_is_better),
        compared(second, first, higher_is_better),
    )
    assert (one.wins, one.p_value) == (other.losses, pytest.approx(other.p_value))
    assert {one.verdict, other.verdict} in ({"undecided"}, {"better", "worse"})
    assert one.test == "sign" or (one.verdict == "undecided") == (one.ci_low <= 0 <= one.ci_high)


def test_the_cheapest_setting_is_within_one_percent_of_the_best_and_did_not_diverge():
    grid = pd.DataFrame(
        {"test_accuracy": [nan, 0.88, 0.892, 0.9], "evaluations": [1, 2, 3, 4]}, index=list("abcd")
    )
    assert cheapest_near_best(grid) == "c"
    assert cheapest_near_best(grid[:1]) is None
