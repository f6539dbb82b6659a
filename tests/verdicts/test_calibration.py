"""Seeded simulations of whole studies, in which the truth is known."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.calibration import (
    MAX_SEEDS,
    WINNER,
    accuracy,
    coin_flips,
    comparison,
    failing,
    sequential_studies,
    share,
    skewed_loss,
    studies,
)
from spgd.verdicts.family import judge
from spgd.verdicts.paired import paired_rows
from spgd.verdicts.pooled import pooled_rows

RUNS = 600
SEEDS = pytest.mark.parametrize("seeds", [3, 10, 30])
# How far a rate of exactly 5% can stray in that many runs, but for once in a thousand times.
SLACK = stats.binom.ppf(0.999, RUNS, 0.05) / RUNS - 0.05


def loss(rng, seeds, effect=0, margin=0):
    ours, theirs = rng.lognormal(0, 1, seeds) * rng.lognormal(0, 0.06, (2, seeds))
    return comparison(ours / np.exp(effect), theirs, "final_loss", margin=margin)


def success(rng, seeds, effect=0):
    rate = rng.uniform(0.1, 0.6, seeds)
    ours, theirs = (1.0 * (rng.random(seeds) < rate + shift) for shift in (effect, 0))
    return comparison(ours, theirs, "success")


def censored(rng, seeds, effect=0):
    times = rng.lognormal(5.7, 0.1, seeds) * rng.lognormal(0, 0.06, (2, seeds))
    times[0] /= np.exp(effect)
    return comparison(*np.where(times > 335, np.inf, times), "escape_step", steps=335)


def both_diverge(rng, seeds):
    values = np.where(rng.random((2, seeds)) < 0.1, np.nan, rng.normal(5, 1, (2, seeds)))
    return comparison(*values, "final_loss")


@SEEDS
@pytest.mark.parametrize("draw", [loss, accuracy, success, censored])
def test_intervals_cover_the_true_effect(draw, seeds):
    rows = studies(partial(draw, effect=0.1), seeds, RUNS)
    missed = ((rows["low"] > 0.1) | (rows["high"] < 0.1)).mean()
    assert missed <= 0.05 + SLACK
    # The others are conservative by design.
    assert draw in (success, censored) or missed >= 0.05 - SLACK


@SEEDS
@pytest.mark.parametrize("draw", [loss, accuracy, success, censored, both_diverge])
def test_identical_optimizers_have_a_winner_in_one_study_of_twenty(draw, seeds):
    assert share(studies(draw, seeds, RUNS), WINNER) <= 0.05 + SLACK


@SEEDS
def test_skewed_losses_have_no_winner_unless_there_is_one(seeds):
    assert share(studies(skewed_loss, seeds, RUNS), WINNER) <= 0.05
    tripled = studies(partial(skewed_loss, ratio=3), seeds, RUNS)
    assert share(tripled, ["better", "equivalent"]) == 0
    assert seeds < 30 or share(tripled, ["worse"]) > 0.7


@pytest.mark.parametrize("seeds", [30, 200])
@pytest.mark.parametrize("tuned", [False, True])
def test_coin_flip_labels_have_no_winner(seeds, tuned):
    rows = studies(partial(coin_flips, tuned=tuned), seeds, RUNS)
    assert share(rows, WINNER) <= 0.05 + SLACK * (not tuned)


def test_they_would_if_new_splits_counted_as_new_data():
    assert share(studies(partial(coin_flips, corrected=False), 200, 100), WINNER) > 0.5


@pytest.mark.parametrize(("seeds", "rate"), [(10, 0.2), (30, 0.2), (30, 0.1), (100, 0.05)])
def test_failures_on_one_side_do_not_help_it(seeds, rate):
    rows = studies(partial(failing, share=rate), seeds, RUNS)
    assert share(rows, ["better", "equivalent"]) <= 0.05 + SLACK * (seeds == 10)


def test_stopping_at_the_first_verdict_keeps_the_error_rate_and_saves_seeds():
    none, at_margin, clear = (sequential_studies(effect, 300) for effect in (0, 0.01, 0.02))
    assert share(none, WINNER) <= 0.05
    assert share(at_margin, ["equivalent", "worse"]) <= 0.05
    assert share(none, ["equivalent"]) > 0.85
    assert share(clear, ["better"]) > 0.99
    assert clear["n"].mean() < MAX_SEEDS / 3


def test_an_effect_at_the_margin_is_seldom_called_equivalent():
    assert share(studies(partial(accuracy, effect=0.01), 60, RUNS), ["equivalent"]) <= 0.05


def test_a_family_of_nulls_seldom_holds_any_false_verdict():
    rng = np.random.default_rng(0)
    families = ([loss(rng, 10).evidence for _ in range(12)] for _ in range(150))
    rows = [pd.DataFrame(judge(family)) for family in families]
    assert np.mean([(each["p_value"] < 0.05).any() for each in rows]) > 0.35
    assert np.mean([(each["verdict"] != "undecided").any() for each in rows]) <= 0.08


@pytest.mark.parametrize(("effect", "margin"), [(0.04, 0), (0, 0.04), (0.02, 0.04)])
def test_the_seeds_needed_settle_it_about_four_times_in_five(effect, margin):
    typical = np.exp(stats.zscore(np.arange(5), ddof=1) * 0.06 * np.sqrt(2) - effect)
    (row,) = judge([comparison(typical, np.ones(5), "final_loss", margin=margin).evidence])
    rows = studies(partial(loss, effect=effect, margin=margin), int(row["n_needed"]), RUNS)
    assert 1 - share(rows, ["undecided"]) == pytest.approx(0.8, abs=0.07)


def pool(tasks):
    family = [replace(each, names={"baseline": "sgd"}) for each in tasks]
    return pooled_rows(family, paired_rows(family))[0]


def test_many_seeds_do_not_turn_a_few_tasks_into_many():
    rng = np.random.default_rng(0)

    def pooled(tasks, mean):
        return pool([accuracy(rng, 100, effect) for effect in rng.normal(mean, 0.03, tasks)])

    rows = pd.DataFrame(pooled(tasks=4, mean=0) for _ in range(200))
    assert (rows["tasks_better"] + rows["tasks_worse"]).mean() > 2
    assert share(rows, WINNER) <= 0.08
    assert pooled(tasks=12, mean=0.06)["verdict"] == "better"


def test_coin_flip_tables_have_no_winner_together():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(pool([coin_flips(rng, 30) for _ in range(5)]) for _ in range(100))
    assert share(rows, WINNER) <= 0.05


def test_luck_that_the_tasks_share_through_their_seeds_widens_the_interval():
    rng = np.random.default_rng(0)

    def shared_luck():
        scores = 0.5 + rng.normal(0, 0.02, 10) + rng.normal(0, 0.005, (6, 10))
        return [comparison(ours, np.full(10, 0.5), "test_accuracy") for ours in scores]

    assert share(pd.DataFrame(pool(shared_luck()) for _ in range(150)), WINNER) <= 0.08
