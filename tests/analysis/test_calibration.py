"""Seeded simulations of whole studies, in which the truth is known."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from spgd.analysis.deltas import Side
from spgd.analysis.paired import Comparison, paired_table
from spgd.analysis.pooled import pooled_table
from spgd.analysis.verdicts import judge

from spgd.analysis import deltas as pairs

RUNS = 1000
SEEDS = pytest.mark.parametrize("seeds", [3, 10, 30])
# How far a rate of 5% can stray in that many runs, but for once in a thousand times.
SLACK = stats.binom.ppf(0.999, RUNS, 0.05) / RUNS - 0.05


def paired(metric, ours, theirs):
    return pairs.Pairs(metric, ours, theirs, 1 if metric in ("test_accuracy", "success") else -1)


def side(values, limit=np.inf):
    censored = values >= limit
    return Side(np.where(censored, np.nan, values), np.where(censored, limit, np.nan))


def loss(rng, seeds, effect):
    ours, theirs = rng.normal(5, 1, seeds) + rng.normal(0, 0.3, (2, seeds))
    return paired("final_loss", side(ours + effect), side(theirs))


def accuracy(rng, seeds, effect):
    """On 170 test rows, so with many ties."""
    rate = rng.uniform(0.7, 0.8, seeds)
    ours, theirs = (rng.binomial(170, rate + shift) / 170 for shift in (effect, 0))
    return paired("test_accuracy", side(ours), side(theirs))


def success(rng, seeds, effect):
    rate = rng.uniform(0.1, 0.6, seeds)
    ours, theirs = (1.0 * (rng.random(seeds) < rate + shift) for shift in (effect, 0))
    return paired("success", side(ours), side(theirs))


def escape(rng, seeds, effect):
    """About a fifth of the runs are censored."""
    ours, theirs = rng.normal(300, 30, seeds) + rng.normal(0, 20, (2, seeds))
    return paired("escape_step", side(ours + 100 * effect, 335), side(theirs, 335))


def diverging(rng, seeds, effect):
    values = rng.normal(5, 1, (2, seeds)) + np.array([[effect], [0]])
    ours, theirs = np.where(rng.random((2, seeds)) < 0.1, np.nan, values)
    return paired("final_loss", side(ours), side(theirs))


def simulate(make, seeds, effect, margin=0):
    rng = np.random.default_rng([seeds, 0])
    drawn = (make(rng, seeds, effect) for _ in range(RUNS))
    return pd.DataFrame(judge([(each.evidence(margin), each.sign)])[0] for each in drawn)


@SEEDS
@pytest.mark.parametrize("make", [loss, accuracy, success, escape])
def test_intervals_cover_the_true_effect(make, seeds):
    rows, truth = simulate(make, seeds, 0.1), 10 if make is escape else 0.1
    covered = 1 - ((rows["ci_low"] > truth) | (rows["ci_high"] < truth)).mean()
    assert covered >= 0.95 - SLACK
    # The exact methods can only be conservative.
    assert make in (success, escape) or covered <= 0.95 + SLACK


@SEEDS
@pytest.mark.parametrize("make", [loss, accuracy, success, escape, diverging])
def test_a_true_null_is_seldom_called_better_or_worse(make, seeds):
    assert simulate(make, seeds, 0)["verdict"].isin(["better", "worse"]).mean() <= 0.05 + SLACK


def test_an_effect_at_the_margin_is_seldom_called_equivalent():
    assert (simulate(accuracy, 30, 0.03, margin=0.03)["verdict"] == "equivalent").mean() <= 0.05


def test_a_family_of_nulls_seldom_holds_any_false_verdict():
    rng = np.random.default_rng(0)
    families = ([(loss(rng, 10, 0).evidence(0), 1) for _ in range(12)] for _ in range(300))
    rows = [pd.DataFrame(judge(family)) for family in families]
    assert np.mean([(each["p_value"] < 0.05).any() for each in rows]) > 0.35
    assert np.mean([(each["verdict"] != "undecided").any() for each in rows]) <= 0.08


@pytest.mark.parametrize(("effect", "margin"), [(0.2, 0), (0, 0.04), (0.1, 0.04)])
def test_the_seeds_needed_settle_it_about_four_times_in_five(effect, margin):
    typical = stats.zscore(np.arange(5), ddof=1) * 0.3 * np.sqrt(2) + effect
    evidence = paired("final_loss", side(5 + typical), side(np.full(5, 5.0))).evidence(margin)
    needed = int(judge([(evidence, -1)])[0]["n_needed"])
    settled = (simulate(loss, needed, effect, margin)["verdict"] != "undecided").mean()
    assert settled == pytest.approx(0.8, abs=0.07)


def pool(tasks):
    study = SimpleNamespace(
        candidate="spgd",
        margins={"accuracy": 0},
        testbeds={"bed": SimpleNamespace(compared=["test_accuracy"])},
    )
    compared = [Comparison("bed", str(n), "sgd", [], 0, each, None) for n, each in enumerate(tasks)]
    return pooled_table(study, compared, paired_table(study, compared)).iloc[0]


def pooled(rng, tasks, seeds, mean):
    return pool([accuracy(rng, seeds, effect) for effect in rng.normal(mean, 0.03, tasks)])


def test_many_seeds_do_not_turn_a_few_tasks_into_many():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(pooled(rng, tasks=4, seeds=100, mean=0) for _ in range(300))
    assert (rows["tasks_better"] + rows["tasks_worse"]).mean() > 2
    assert (rows["verdict"] != "undecided").mean() <= 0.08
    assert pooled(rng, tasks=12, seeds=100, mean=0.06)[["verdict", "n"]].tolist() == ["better", 12]


def test_luck_that_the_tasks_share_through_their_seeds_widens_the_interval():
    rng = np.random.default_rng(0)

    def shared_luck():
        luck = rng.normal(0, 0.02, 10)
        draws = (side(0.5 + luck + rng.normal(0, 0.005, 10)) for _ in range(6))
        return [paired("test_accuracy", ours, side(np.full(10, 0.5))) for ours in draws]

    rows = pd.DataFrame(pool(shared_luck()) for _ in range(200))
    assert (rows["verdict"] != "undecided").mean() <= 0.08
