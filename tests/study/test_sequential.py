"""Seeds until decided, and which verdicts lead."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import NO_CONTROLS, plan, updated

from spgd import paths
from spgd.analysis.cells import cells_table, extra_cells_table
from spgd.analysis.speedups import speedups_table
from spgd.analysis.times import times_table
from spgd.analysis.views import compare_views
from spgd.errors import UserError
from spgd.reporting.terminal import summary_text
from spgd.study.sequential import more_seeds

CONVEX = NO_CONTROLS | {"convex.seeds": 3, "convex.max_seeds": 40, "convex.steps": 100}
CONVEX |= {"convex.solvers.epochs": 1, "convex.solvers.svm_iterations": 1}


def judged(name, changes):
    study, update = updated(name, changes)
    return study, update, *compare_views(study, cells_table(study), extra_cells_table(study))


@given(st.lists(st.integers(0, 60), min_size=1, max_size=30, unique=True), st.integers(1, 999))
def test_rounds_are_few_and_end_at_the_limit_without_a_repeat(seeds, most):
    rounds = more_seeds(seeds, most)
    everything = seeds + [seed for each in rounds for seed in each]
    assert len(set(everything)) == len(everything) == max(most, len(seeds))
    assert len(rounds) <= 8


def test_seeds_stop_when_all_is_decided_whatever_the_store_holds():
    changes = CONVEX | {"optimizers": ["sgd", "spgd"]}
    _, _, cold, _ = judged("convex", changes)
    assert cold[["verdict", "n"]].values.tolist() == [["equivalent", 10]]
    before = (paths.RUNS / "convex.npz").read_bytes()
    assert judged("convex", changes | {"convex.seeds": 40})[2]["n"].tolist() == [40]
    assert judged("convex", changes)[1].trained == []
    assert (paths.RUNS / "convex.npz").read_bytes() == before


def test_what_stays_undecided_gets_all_seeds_and_an_interval_that_allows_for_the_looks():
    changes = NO_CONTROLS | {"optimizers": ["rpgd", "spgd"], "margins.accuracy": 0}
    changes |= {"moons.steps": 12, "moons.iter_p": 5, "moons.amp": 0.001, "moons.samples": 2000}
    grown, fixed = (
        judged("moons", changes | seeds)[2].iloc[0]
        for seeds in ({"moons.seeds": 3, "moons.max_seeds": 20}, {"moons.seeds": 20})
    )
    assert (grown.verdict, grown.n, grown.deltas) == ("undecided", 20, fixed.deltas)
    assert grown.ci_low < fixed.ci_low
    assert grown.p_holm == pytest.approx(min(1, 3 * fixed.p_holm))


def test_tuned_runs_and_controls_grow_with_the_seeds_as_in_a_cold_run():
    def losses(changes):
        study = updated("convex", tuned | changes)[0]
        runs = (study.testbeds["convex"].runs(variant=v) for v in ("tuned", "nudged", "longer"))
        return [run.traces["loss"] for own in runs for run in own]

    tuned = CONVEX | {"optimizers": ["sgd", "spgd"], "tuning.tasks": "all", "tuning.trials": 5}
    tuned |= {"controls.noise_floor": "all", "controls.equal_compute": "all"}
    grown = losses({})
    shutil.rmtree(paths.STORE)
    assert [len(each) for each in grown] == [10] * 4
    np.testing.assert_equal(grown, losses({"convex.seeds": 10, "convex.max_seeds": None}))


def test_a_limit_beyond_what_can_be_recorded_is_refused():
    with pytest.raises(UserError, match=r"with moons\.max_seeds, that makes"):
        plan({"moons.max_seeds": 10_000, "moons.steps": 100_000})


def test_a_broken_baseline_neither_sets_the_headline_nor_takes_the_controls():
    own = {
        "broken": {"path": "torch.optim.SGD", "arguments": {"lr": 1e-9}},
        "mine": {"path": "torch.optim.RMSprop", "arguments": {"lr": 0.003}},
    }
    changes = {"optimizers": ["adam", "broken", "mine"], "candidate": "mine", "own_optimizers": own}
    study, _, paired, verdicts = judged("moons", changes | {"moons.steps": 60})
    (headline,) = verdicts.query("headline == 1").itertuples()
    assert (headline.baseline, headline.noise_floor >= 0) == ("adam", True)
    text = summary_text(study, paired, verdicts, speedups_table(study, times_table(study)))
    for line in ("with Adam as the baseline", "compute: not needed on moons", "measured on moons"):
        assert line in text


def test_the_verdict_on_rosenbrock_shows_who_diverged():
    changes = {"functions.names": ["rosenbrock"], "functions.dimensions": [10]}
    study, _, paired, verdicts = judged("functions", changes | {"optimizers": ["adam", "spgd"]})
    text = summary_text(study, paired, verdicts, speedups_table(study, times_table(study)))
    assert "SPGD diverged in 7 of 30 runs, and Adam in none." in text
    assert verdicts.query("headline == 1")["verdict"].tolist() == ["undecided"]
