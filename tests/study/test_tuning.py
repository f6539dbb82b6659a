"""The search, on objectives whose best settings are known."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import NO_CONTROLS, updated

from spgd.analysis.trials import trials_table
from spgd.study.cell import Optimizer
from spgd.study.tuning import Search, sobol_points


def searched(loss, budget, space=None, training=None, **configured):
    method = Optimizer(name="", path="", space=space or {})
    method = replace(method, points=sobol_points(method, budget))
    search = Search(method, {"lr": 0.01} | configured, budget, higher_is_better=False)
    search.round_sizes = []
    for settings in search.rounds():
        search.round_sizes.append(len(settings))
        search.values += [[loss(**each)] for each in settings]
        search.losses += [(training or loss)(**each) for each in settings]
    return search


def decades(a, b):
    return abs(math.log10(a / b))


def best(search):
    return search.tried[search.best]


@given(st.integers(5, 64), st.floats(-6, 2), st.booleans(), st.booleans())
def test_the_budget_is_spent_exactly_in_few_rounds(budget, power, flat, more):
    space = {"amp": 10, "kind": ["a", "b"]} if more else {}
    loss = lambda lr, **_: 0 if flat else decades(lr, 10**power)  # noqa: E731
    search = searched(loss, budget, space, amp=0.1, kind="a")
    assert len(search.tried) == budget
    assert len(search.round_sizes) <= 12
    assert search.tried[0] == {"lr": 0.01, "amp": 0.1, "kind": "a"}


@given(st.floats(-3.5, 0))
def test_eight_trials_come_within_a_factor_of_two_from_far_off(power):
    search = searched(lambda lr: decades(lr, 10**power), 8)
    assert decades(best(search)["lr"], 10**power) <= math.log10(2)


def test_a_plateau_is_crossed_and_divergence_is_left():
    assert best(searched(lambda lr: 1 if lr < 0.5 else 0, 8))["lr"] >= 0.5
    assert best(searched(lambda lr: math.nan if lr > 1e-4 else 1, 8))["lr"] <= 1e-4


@pytest.mark.parametrize("space", [{}, {"amp": 10}])
def test_a_lucky_score_does_not_hold_the_search_among_rates_that_barely_train(space):
    score = lambda lr, amp: 0 if lr > 0.5 else 0.9 if lr == 0.01 else 1  # noqa: E731
    search = searched(score, 8, space, training=lambda lr, amp: 1 / (1 + lr), amp=0.1)
    assert best(search)["lr"] > 0.5


def test_the_search_moves_past_the_edge_of_a_range():
    rates = {"lr": {"min": 1e-3, "max": 1e-2, "scale": "log"}}
    assert best(searched(lambda lr: decades(lr, 0.3), 8, rates))["lr"] > 0.1
    decays = {"decay": {"min": 1e-4, "max": 1e-2, "scale": "log"}}
    assert (
        best(
            searched(
                lambda lr, decay: decades(lr, 0.01) / 9 + decades(decay, 1), 16, decays, decay=1e-3
            )
        )["decay"]
        > 0.02
    )


@pytest.mark.parametrize(
    "entry", [1.2, 5, {"min": 0.5, "max": 0.95}, {"min": 0.5, "max": 0.99, "scale": "1-x"}]
)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_momentum_stays_from_zero_to_below_one(entry, sign):
    search = searched(lambda lr, momentum: sign * momentum, 32, {"momentum": entry}, momentum=0.9)
    tried = [each["momentum"] for each in search.tried]
    assert 0 <= min(tried) < 0.9 < max(tried) < 1


def test_members_choices_and_integers():
    space = {"betas.1": {"min": 0.9, "max": 0.9999, "scale": "1-x"}, "kind": ["a", "b"], "n": 4}
    loss = lambda lr, betas, kind, n: decades(lr, 0.01) + 9 * (kind == "a")  # noqa: E731
    search = searched(loss, 16, space, betas=[0.9, 0.99], kind="a", n=8)
    assert best(search)["kind"] == "b"
    assert {each["betas"][0] for each in search.tried} == {0.9}
    assert len({each["betas"][1] for each in search.tried}) > 4
    assert all(type(each["n"]) is int and each["n"] >= 1 for each in search.tried)


def test_a_value_that_the_optimizer_refuses_is_a_diverged_trial(bundled_data):
    entry = {"path": "torch.optim.Adam", "tune": {"betas.0": [0.8, 1.5], "amsgrad": [False, True]}}
    changes = {"optimizers": ["mine"], "candidate": "mine", "own_optimizers": {"mine": entry}}
    changes |= NO_CONTROLS | {"tabular.datasets": ["wine"], "tabular.steps": 10}
    changes |= {"tuning.tasks": "all", "tabular.seeds": 1}
    trials = trials_table(updated("tabular", changes)[0])
    np.testing.assert_array_equal(trials["diverged"] > 0, trials["betas.0"] == 1.5)
    assert trials["diverged"].any()
    assert set(trials["amsgrad"]) == {"false", "true"}
