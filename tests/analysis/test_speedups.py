from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import NO_CONTROLS, plan, trained, updated

from spgd.analysis.speedups import performance_profile, speedups_table
from spgd.analysis.times import crossing, times_table
from spgd.errors import UserError

STUDY = SimpleNamespace(candidate="a", margins={"relative": 0.01})
DECAY = """
import torch
from spgd.testbed import Hyperparameters, Problem, Task, Testbed, stack_weights

class Bowl(Problem):
    pure = True
    def __init__(self, seeds, data, device, steps):
        self.steps = steps
        self.weights = stack_weights(([torch.tensor([1.0 + seed])] for seed in seeds), device)
    def loss(self, batch): return self.weights[0].square().sum(dim=1) / 2
    def scores(self): return {"test_rmse": self.weights[0][:, 0].abs()}

class Settings(Testbed, Hyperparameters):
    problem, compared, fresh_data = Bowl, ("test_rmse",), True
    steps: int
    def tasks(self):
        return [Task(name="bowl", data="bowl", hyper=self, setup={"steps": self.steps})]
"""


def race(**block):
    """Gradient descent shrinks the distance by 1 − lr in each step."""
    Path("testbeds").mkdir(exist_ok=True)
    Path("testbeds/bowl.py").write_text(DECAY)
    changes = NO_CONTROLS | {
        "bowl": {"seeds": 4, "steps": 100, "lr": 0.02, "eps": 1} | block,
        "own_optimizers": {"fast": {"path": "torch.optim.SGD", "arguments": {"lr": 0.05}}},
        "optimizers": ["sgd", "fast"],
        "candidate": "fast",
    }
    study, _ = updated("bowl", changes)
    return study, times_table(study)


def frame(ours, theirs, horizon=100, **columns):
    both = pd.DataFrame({"a": ours, "b": theirs}).rename_axis("seed").reset_index()
    times = both.melt("seed", var_name="optimizer", value_name="steps")
    names = dict.fromkeys(["testbed", "task", "view", "metric", "read_from", "timing"], "x")
    shared = {"status": "ok", "target": 1, "strongest": 1, "at_most": 0} | names
    shared |= {f"max_{cost}": horizon for cost in ("steps", "evaluations", "seconds")}
    return times.assign(evaluations=times["steps"], seconds=times["steps"], **shared | columns)


def judged(times):
    return speedups_table(STUDY, times).set_index("cost")


def test_times_and_the_speed_up_are_those_of_the_closed_form():
    study, times = race(target=0.6)
    rates = times["optimizer"].map({"sgd": 0.02, "fast": 0.05})
    expected = np.log(0.6 / (1 + times["seed"])) / np.log(1 - rates)
    np.testing.assert_allclose(times["steps"], expected, rtol=0.01)
    row = speedups_table(study, times).iloc[0]
    assert row["speedup"] == pytest.approx(np.log(0.95) / np.log(0.98), rel=0.01)
    assert row["verdict"] == "better"


def test_the_default_target_is_where_the_baseline_ends_and_those_above_it_are_censored():
    _, times = race()
    assert times["target"].tolist() == pytest.approx([2.5 * 0.98**100] * 8, rel=1e-4)
    assert np.isinf(times["steps"]).tolist() == [False, False, True, True] + [False] * 4


def test_under_decay_only_the_ends_of_whole_schedules_count():
    assert race(schedule="linear")[1].empty
    study, times = race(schedule="linear", target=0.5)
    assert study.testbeds["bowl"].tasks[0].budgets == [0.5, 1, 2]
    ends = [np.prod(1 - 0.02 * (1 - np.arange(steps) / steps)) for steps in (100, 50)]
    expected = np.exp(np.interp(0.5, ends, np.log([100, 50])))
    first = times[times["seed"] == 0].set_index("optimizer")
    assert first.loc["sgd", "steps"] == pytest.approx(expected, rel=1e-4)
    assert first.loc["fast", ["steps", "at_most", "max_steps"]].tolist() == [50, 1, 200]


@pytest.mark.parametrize(
    ("shortfalls", "expected"),
    [
        ([3, 1, -1, 1], (20, False)),
        ([3, 2, 1, 1], (np.inf, False)),
        ([3, -1, 1, -1], (10, True)),
        ([-1, 1, 1, 1], (10, True)),
        ([3, np.nan, -1, -1], (40, True)),
    ],
)
def test_a_crossing_is_the_first_one(shortfalls, expected):
    spent, at_most = crossing(np.array(shortfalls, float), np.array([[0.0], [10], [40], [80]]))
    assert (spent[0], at_most) == pytest.approx(expected)


def test_the_interval_is_the_paired_one_on_logarithms():
    ours, theirs = np.random.default_rng(0).uniform(10, 20, (2, 8)) * [[1], [2]]
    row = judged(frame(ours, theirs)).loc["steps"]
    expected = np.exp(stats.ttest_rel(np.log(theirs), np.log(ours)).confidence_interval())
    np.testing.assert_allclose(row[["speedup_low", "speedup_high"]].astype(float), expected)


def test_seconds_allow_for_the_load_and_bounds_are_no_equivalence():
    steps = np.linspace(40, 60, 30)
    assert judged(frame(1.08 * steps, steps))["verdict"].tolist() == ["worse", "worse", "undecided"]
    assert judged(frame(2 * steps, steps)).loc["seconds", "verdict"] == "worse"
    assert judged(frame(steps, steps)).loc["steps", "verdict"] == "equivalent"
    assert judged(frame(steps, steps, at_most=1)).loc["steps", "verdict"] == "undecided"


def test_a_time_that_is_only_a_bound_can_win_but_not_lose():
    steps = np.linspace(40, 60, 10)
    for ours, verdict in ((steps / 2, "better"), (2 * steps + steps % 3, "undecided")):
        times = frame(ours, steps)
        row = judged(times.assign(at_most=1 * (times["optimizer"] == "a"))).loc["steps"]
        assert (row["verdict"], row["speedup_high"]) == (verdict, np.inf)
    assert judged(frame(2 * steps, steps, at_most=1)).loc["steps", "verdict"] == "undecided"


@pytest.mark.usefixtures("bundled_data")
def test_the_same_sgd_as_a_custom_optimizer_is_not_compared_in_seconds():
    Path("mine.py").write_text("import torch\nclass Mine(torch.optim.SGD): pass")
    changes = {"optimizers": ["sgd", "mine"], "candidate": "mine", "moons.steps": 50}
    changes["own_optimizers"] = {"mine": {"path": "mine.py:Mine", "arguments": {"lr": "lr"}}}
    study, _ = updated("moons", NO_CONTROLS | changes)
    rows = speedups_table(study, times_table(study)).set_index("cost")
    assert (rows.loc["steps", "speedup"], rows.loc["seconds", "verdict"]) == (1, "not comparable")
    assert len(trained("moons", "sgd", changes)["moons"]["score_steps"][0]) == 51


@pytest.mark.parametrize("seeds", [3, 10])
def test_equal_optimizers_with_noisy_curves_get_no_verdict(seeds):
    """Although the target comes from the baseline's own runs."""
    rng, steps, false = np.random.default_rng(0), np.arange(0, 101, 5.0), 0
    for _ in range(studies := 100):
        curves = np.exp(-steps / 20) + rng.normal(0, 0.02, (2, seeds, 1))
        curves += rng.normal(0, 0.01, curves.shape)
        shortfalls = curves - curves[1, :, -1].mean()
        times = [[crossing(run, steps[:, None])[0][0] for run in side] for side in shortfalls]
        false += judged(frame(*times)).loc["steps", "verdict"] in ("better", "worse")
    assert false <= 0.05 * studies


def test_the_profile_weighs_tasks_alike_and_never_counts_a_failure():
    times = pd.concat(
        [frame([10], [30]), frame([20, np.inf, np.inf, 5], [10, 10, np.inf, np.nan], task="y")],
        ignore_index=True,
    )
    assert performance_profile(times, "steps").values.tolist() == [
        ["a", 1, 0.625],
        ["a", 2, 0.75],
        ["b", 1, 0.25],
        ["b", 3, 0.75],
    ]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (
            {"functions.target": 1},
            "functions: target and budgets need a main metric that is scored",
        ),
        (
            {"tabular.target": {"wien": 0.9}},
            "tabular.target.wien: no such setting; allowed: breast",
        ),
        ({"tabular.target": 0.9, "tabular.datasets": ["wine", "diabetes"]}, "one for each task"),
        ({"moons.budgets": [0]}, "moons.budgets: got .0.; allowed: null or a list"),
        ({"tabular.target": 95}, "tabular.target: got 95; allowed: a share from 0 to 1"),
    ],
)
def test_a_goal_that_cannot_hold_is_refused(changes, cause):
    with pytest.raises(UserError, match=cause):
        plan(changes)


def test_waiting_for_a_core_is_not_charged():
    Path("mine.py").write_text(
        "import time, torch\nclass Mine(torch.optim.SGD):\n"
        "    def step(self): time.sleep(0.05); super().step()"
    )
    changes = {"optimizers": ["mine"], "candidate": "mine", "saddle.steps": 20, "saddle.seeds": 1}
    changes["own_optimizers"] = {"mine": {"path": "mine.py:Mine", "arguments": {"lr": "lr"}}}
    study, _ = updated("saddle", NO_CONTROLS | changes | {"saddle.dimensions": [2]})
    assert 0 < study.testbeds["saddle"].runs()[0].traces["seconds"] < 0.5
