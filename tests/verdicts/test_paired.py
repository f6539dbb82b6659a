"""Verdicts on given numbers, through `spgd.compare`."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.weightstats import ttost_paired

import spgd
from spgd.reporting import wording
from spgd.verdicts.family import holm
from spgd.verdicts.frames import judge_results

nan, inf = math.nan, math.inf
ACCURACY, LOSS = "test_accuracy", "final_loss"


def frame(metric, task="t", **runs):
    return pd.concat(
        pd.DataFrame({"task": task, "optimizer": name, "seed": range(len(own)), metric: own})
        for name, own in runs.items()
    )


def compared(a, b, metric=ACCURACY, better=None, columns=None, **options):
    results = frame(metric, a=a, b=b).assign(**columns or {})
    return spgd.compare(results, "a", metric, better, **options).iloc[0]


def noisy(n, mean=0.8, spread=0.01, seed=0):
    return np.random.default_rng(seed).normal(mean, spread, n)


def test_the_published_cifar_deltas_are_undecided():
    deltas, b = np.array([4.42, 1.14, 5.77]) / 100, np.array([0.80, 0.81, 0.77])
    row = compared(b + deltas, b)
    assert [row.effect, row.ci_low, row.ci_high] == pytest.approx([0.0378, -0.021, 0.097], abs=5e-4)
    # With two degrees of freedom, Student's distribution has a closed form.
    t = deltas.mean() / (deltas.std(ddof=1) / math.sqrt(3))
    assert row.p_value == pytest.approx(1 - t / math.sqrt(2 + t * t))
    assert (row.wins, row.verdict, row.needs) == (3, "undecided", "seeds")


def test_the_verdict_follows_the_direction_of_the_metric():
    values = (noisy(5, 0.5), noisy(5, 0.8, seed=1))
    assert compared(*values, LOSS).verdict == compared(*values, "x", "lower").verdict == "better"
    assert compared(*values).verdict == compared(*values, "x", "higher").verdict == "worse"


def test_a_real_difference_within_the_margin_is_equivalent():
    b = np.linspace(0.7, 0.9, 12)
    a = b + np.linspace(0.001, 0.005, 12)
    row = compared(a, b)
    assert (row.p_value < 1e-4, row.verdict) == (True, "equivalent")
    assert row.p_equivalent == pytest.approx(2 * ttost_paired(a, b, -0.01, 0.01)[0])
    assert compared(a, b, margin=0.001).verdict == "better"


def test_losses_are_compared_as_ratios():
    a, b = np.exp(noisy(12, 0, 1)), np.exp(noisy(12, 1, 1, seed=1))
    row, expected = compared(a, b, LOSS), stats.ttest_rel(np.log(a), np.log(b))
    assert row.p_value == pytest.approx(expected.pvalue)
    assert [row.ratio_low, row.ratio_high] == pytest.approx(np.exp(expected.confidence_interval()))
    assert [row.mean_candidate, row.mean_baseline] == pytest.approx(stats.gmean([a, b], axis=1))
    assert row.effect == pytest.approx(row.mean_candidate - row.mean_baseline)


def test_one_huge_loss_hides_neither_a_loss_nor_a_gain():
    b = noisy(20, 1, 0.1)
    assert compared([9000, *3 * b[1:]], [9000, *b[1:]], LOSS).verdict == "worse"
    assert compared(b / 10, [500, *b[1:]], LOSS).verdict == "better"


def test_losses_that_reach_zero_or_below_are_compared_too():
    b = noisy(12, 1, 0.1)
    assert compared([0] * 6 + [*b[6:] / 50], b, LOSS).verdict == "better"
    row = compared(noisy(12, -3, 0.1, seed=1), b, LOSS)
    assert (row.verdict, row.scale, round(row.effect)) == ("better", "difference", -4)


def test_splits_of_one_table_get_nadeau_and_bengios_variance():
    a, b = noisy(200, 0.805), noisy(200, seed=1)
    row, deltas = compared(a, b, test_share=0.2), a - b
    t = deltas.mean() / math.sqrt((1 / 200 + 20 / 80) * deltas.var(ddof=1))
    assert row.p_value == pytest.approx(2 * stats.t.sf(t, 199))
    assert (row.verdict, row.needs) == ("undecided", "data")
    assert "but more data might" in wording.remark(row, "A", "B")
    assert compared(a, b, LOSS, test_share=0.2).p_value > 0.3
    assert compared(a, b, LOSS, columns={"test_share": 0.2}).p_value < 1e-4  # As in cells.csv.


def test_equal_deltas_on_three_seeds_prove_nothing():
    row = compared(np.array([34, 35, 36]) / 36, np.array([33, 34, 35]) / 36)
    assert (row.test, row.p_value, row.verdict) == ("sign", 0.25, "undecided")
    assert math.isnan(row.ci_low)


def test_equivalence_takes_ten_seeds_which_may_meet_a_collapse():
    rows = [compared(*[np.linspace(0.5, 0.9, n)] * 2) for n in (3, 5, 9, 10)]
    assert [row.verdict for row in rows] == ["undecided"] * 3 + ["equivalent"]
    assert rows[0].n_needed == 10
    b = noisy(10)
    assert compared([b[0] - 0.4, *b[1:]], b).verdict == "undecided"


def test_one_seed_has_no_interval():
    row = compared([0.75], [0.5])
    assert (row.effect, row.p_value, row.verdict) == (0.25, 1, "undecided")
    assert np.isnan([row.ci_low, row.n_needed]).all()


def test_float32_rounding_is_a_tie():
    b = np.linspace(300, 500, 30)
    row = compared(b + np.linspace(1e-5, 6e-5, 30), b, LOSS, margin=0)
    assert (row.wins, row.losses, row.effect) == (0, 0, 0)


def test_a_lead_on_the_runs_that_finished_does_not_outweigh_those_that_diverged():
    b = noisy(30)
    row = compared([nan] * 8 + [*b[8:] + 0.015], b)
    assert (row.verdict, row.diverged_candidate, row.diverged_baseline) == ("worse", 8, 0)
    assert row.mean_candidate < row.mean_baseline
    assert wording.remark(row, "A", "B") == "A diverged in 8 of 30 runs, and B in none."
    assert compared([nan, *b[1:] + 0.001], b).verdict == "undecided"


def test_the_baselines_failure_does_not_hide_a_lead():
    b = noisy(10)
    assert compared(b + noisy(10, 0.05, seed=1), [nan, *b[1:]]).verdict == "better"


def test_a_good_value_before_diverging_counts_for_nothing():
    status = {"status": ["diverged"] * 8 + ["ok"] * 8}
    assert compared([1e-9] * 8, noisy(8), "best_loss", columns=status).verdict == "worse"
    assert compared([1] * 8, [1] * 8, "success", columns=status).verdict == "worse"


@pytest.mark.parametrize("failure", [nan, inf])
def test_failing_alike_is_not_equivalence(failure):
    row = compared(*[[failure] * 25 + [7] * 5] * 2, LOSS)
    assert (row.verdict, row.wins, row.losses, row.needs) == ("undecided", 0, 0, "finished runs")


def test_a_score_that_is_infinite_until_a_target_is_reached_is_censored():
    row = compared(np.arange(90, 98), [inf] * 6 + [200, 300], "time", "lower")
    assert (row.verdict, row.censored_baseline, row.diverged) == ("better", 6, 0)
    assert compared(np.arange(90, 98), [inf] * 8, "time", "lower").verdict == "better"
    for never in (7, 10):
        a = [90] * (10 - never) + [inf] * never
        assert compared(a, noisy(10, 100, 5), "time", "lower").verdict == "worse"


def test_a_censored_time_is_at_least_the_length_of_the_run():
    columns = {"status": "ok", "steps": 1000}
    row = compared(np.arange(90, 98), [nan] * 8, "escape_step", columns=columns)
    assert (row.verdict, row.mean_baseline) == ("better", pytest.approx(1000))


def test_nothing_is_ruled_out_where_every_run_failed():
    row = compared([nan] * 12, [nan] * 12)
    assert "Nothing is ruled out yet" in wording.remark(row, "A", "B")
    assert compared([nan] * 9 + [0] * 51, [0] * 60, "success").verdict == "undecided"


def test_yes_or_no_is_told_by_the_values_and_not_by_the_name():
    row = compared([True] * 4 + [False] * 2, [False] * 6, "solved", "higher")
    assert (row.test, row.p_value) == ("mcnemar", 0.125)
    row = compared([0.81] * 16 + [0.1] * 4, [0.8] * 20, "success")
    assert (row.test, row.verdict) == ("t", "undecided")


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
def test_a_verdict_does_not_depend_on_the_unit_in_which_it_is_shown(unit):
    row = compared(unit * np.array([0] * 6 + [4] * 4), [0] * 10, "reward", "higher")
    assert (row.verdict, row.gain) == ("better", pytest.approx(2))
    assert float(wording.effect(row).replace(",", "")) == pytest.approx(1.6 * unit)


def test_durations_and_nullable_columns_are_read_for_what_they_are():
    times = frame("time", a=[nan] * 10, b=noisy(10, 100, 5))
    times = times.assign(time=pd.to_timedelta(times["time"], unit="s"))
    assert spgd.compare(times, "a", "time", "lower")["diverged_candidate"].tolist() == [10]
    marked = frame(LOSS, a=noisy(3), b=noisy(3)).assign(status=["Diverged"] + [None] * 5)
    assert spgd.compare(marked.convert_dtypes(), "a", LOSS)["diverged"].tolist() == [1]


def over_tasks(better, *tasks):
    runs = pd.concat(frame("x", str(n), a=a, b=b) for n, (a, b) in enumerate(tasks))
    return judge_results(runs, "a", "x", better, None)[1].iloc[0]


def test_wins_and_losses_of_the_same_size_cancel_over_tasks():
    high, low = noisy(3, 300, 1), noisy(3, 100, 1)
    assert over_tasks("higher", *[(high, low), (low, high)] * 15).gain == pytest.approx(0)


def test_ratios_and_differences_are_pooled_as_shares():
    row = over_tasks("lower", *[([1, 1], [9, 9])] * 4, ([-9, -9], [-1, -1]))
    assert (row.scale, row.gain) == ("difference", pytest.approx(8 / 5))


def test_success_rates_get_mcnemars_exact_test():
    a, b = [1] * 14 + [0] * 16, [1] * 3 + [0] * 11 + [1] * 2 + [0] * 14
    row = compared(a, b, "success")
    assert row.p_value == pytest.approx(mcnemar([[3, 11], [2, 14]], exact=True).pvalue)
    assert (row.test, row.effect, row.verdict) == ("mcnemar", pytest.approx(0.3), "better")


def test_no_successes_on_either_side_still_leave_an_interval():
    few, many = (compared([0] * n, [0] * n, "success") for n in (10, 40))
    assert (few.ci_high > 0.2, few.verdict, many.verdict) == (True, "undecided", "equivalent")


@pytest.mark.parametrize("p_values", [[0.3], [0.04, 0.01, 0.6, 0.01, 0.0, 0.011, 0.9, 1.0]])
def test_holm_agrees_with_statsmodels(p_values):
    np.testing.assert_array_equal(holm(p_values), multipletests(p_values, method="holm")[1])


def test_holm_steps_down_through_the_family_and_the_intervals_agree():
    spread = stats.zscore(np.arange(8), ddof=1)
    others = {f"b{shift}": 20 - spread - shift for shift in (3, 0.9, 1.14, 0)}
    rows = spgd.compare(frame("x", a=np.full(8, 20), **others), "a", "x", "higher", margin=0)
    np.testing.assert_allclose(rows["p_holm"], multipletests(rows["p_value"], method="holm")[1])
    assert rows["verdict"].tolist() == ["better", "undecided"] * 2
    assert (rows["p_value"] < 0.05).tolist() == [True, True, True, False]
    assert (rows["ci_low"] > 0).tolist() == [True, False] * 2


def test_the_headline_is_against_the_strongest_baseline():
    def headline(**others):
        verdicts = judge_results(frame(ACCURACY, a=noisy(12), **others), "a", ACCURACY, None, None)
        return verdicts[1].query("strongest == 1")[["baseline", "verdict"]].values.tolist()

    weak, close, erratic = noisy(12, 0.1, seed=1), noisy(12, 0.77, seed=2), noisy(12, 0.75, 0.1, 3)
    assert headline(close=close, weak=weak) == [["close", "better"]]
    assert headline(close=close, erratic=erratic, weak=weak) == [["erratic", "undecided"]]
    assert headline(erratic=erratic + 0.07, steady=noisy(12) + 0.015) == [["steady", "worse"]]


def test_an_undecided_verdict_says_what_it_has_ruled_out():
    row = compared(0.8 + 0.01 * stats.zscore(np.arange(9), ddof=1), [0.8] * 9)
    assert wording.remark(row, "A", "B").startswith("There is no gain above 0.77 points and no")


def test_pairing_is_measured_by_correlation_and_by_the_seeds_it_saves():
    rng = np.random.default_rng(0)
    runs = rng.normal(0, 3, 20_000) + rng.normal(0, 1, (2, 20_000))
    row = compared(*runs, "x", "higher")
    assert row.pairing_gain == pytest.approx(10, rel=0.03)
    assert row.correlation == pytest.approx(stats.pearsonr(*runs)[0])


values = st.integers(1, 50).map(lambda n: n / 50)
runs = st.lists(st.tuples(*[values | st.just(nan)] * 2), max_size=14)
metrics = st.sampled_from([ACCURACY, LOSS])


@settings(max_examples=25)
@given(runs, st.tuples(values, values), metrics)
def test_swapping_the_optimizers_mirrors_a_verdict_that_its_interval_shows(seeds, first, metric):
    a, b = zip(first, *seeds, strict=True)
    one, other = compared(a, b, metric, margin=0), compared(b, a, metric, margin=0)
    assert (one.wins, one.p_value) == (other.losses, pytest.approx(other.p_value))
    assert one.gain_low == pytest.approx(-other.gain_high, nan_ok=True)
    assert {one.verdict, other.verdict} in ({"undecided"}, {"better", "worse"})
    assert (one.verdict == "better") == (one.gain_low > 0)
    assert one.verdict != "better" or (one.mean_candidate > one.mean_baseline) == (metric != LOSS)


@settings(max_examples=25)
@given(runs, st.tuples(values, values), metrics)
def test_diverging_never_raises_the_gain(seeds, last, metric):
    a, b = zip((0.5, 0.5), *seeds, last, strict=True)
    # Another optimizer holds the task's worst value, so that it stays.
    before, after = (
        spgd.compare(frame(metric, a=own, b=b, c=[1] * len(a)), "a", metric).iloc[0]
        for own in (a, [*a[:-1], nan])
    )
    assert after.gain <= before.gain
