import numpy as np
import pandas as pd
import pytest

from spgd.analysis.replication import replicate


def judged(testbed, task, optimizer, metric, values):
    """The agreement of each published row about this metric, by its statistic."""
    cells = pd.DataFrame({"testbed": testbed, "task": task, "optimizer": optimizer, metric: values})
    published = ["best_loss", "final_loss", "test_accuracy", "stagnant_steps", "success"]
    published += ["train_mse", "test_rmse", "acceptance_rate", "escape_step"]
    cells = cells.assign(seed=cells.index, **{name: 0 for name in published if name != metric})
    rows = replicate(cells).query("task == @task and optimizer == @optimizer and metric == @metric")
    return dict(zip(rows["statistic"], rows["agreement"], strict=True))


@pytest.mark.parametrize(("value", "expected"), [(8.96, "agrees"), (8.97, "differs")])
def test_seed_0_must_match_to_a_thousandth(value, expected):
    assert judged("functions", "rastrigin-2", "sgd", "best_loss", [value, 0]) == {
        "seed 0": expected
    }


@pytest.mark.parametrize(
    ("values", "expected"),
    [([0.73, 0.75, 0.77], "agrees"), ([0.60, 0.61, 0.62], "differs"), ([0.716, np.nan], "differs")],
)
def test_a_mean_must_lie_within_seed_noise(values, expected):
    assert judged("tabular", "vehicle", "spgd", "test_accuracy", values) == {"mean": expected}


@pytest.mark.parametrize(("successes", "expected"), [(24, "agrees"), (8, "differs")])
def test_success_counts_are_compared_as_rates(successes, expected):
    values = np.arange(30) < successes
    assert judged("functions", "rastrigin-2", "spgd", "success", values) == {"count": expected}


def test_escape_times_are_rounded_up_as_the_published_ones_were():
    agreement = judged("completion", "movielens-100k", "sgd", "escape_step", [331, 332, 333])
    assert agreement == {"mean": "agrees"}


def test_other_data_never_stands_in_for_the_published():
    cells = pd.DataFrame([{"testbed": "images", "task": "mine", "optimizer": "sgd", "seed": 0}])
    assert set(replicate(cells)["agreement"]) == {"not run"}
