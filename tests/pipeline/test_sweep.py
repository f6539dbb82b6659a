import subprocess

import pandas as pd
import pytest
from project import Project, trained
from support import NO_CONTROLS, examples

from spgd.project.sweep import experiment_name

STUDY = NO_CONTROLS | {
    "testbeds": ["saddle"],
    "saddle.dimensions": [2],
    "saddle.seeds": 3,
    "optimizers": ["sgd", "spgd"],
    "curvature.tasks": "none",
}


@pytest.fixture
def study(tmp_path):
    return Project.create(tmp_path / "a study", STUDY)


def test_a_sweep_shares_cells_and_draws_the_experiments_own_verdicts(study):
    study.env["MLFLOW_TRACKING_URI"] = "sqlite:///runs.db"
    first, _, second = study.run("spgd", "sweep", "optimizer.n_p=10,1").partition("n_p-1\n")
    assert trained(first) == {("saddle", "sgd"): 3, ("saddle", "spgd"): 3}
    assert trained(second) == {("saddle", "spgd"): 3}
    swept = pd.read_csv(study.root / "plots/sweeps/optimizer-n_p.csv")
    assert swept["experiment"].tolist() == ["optimizer.n_p-1", "optimizer.n_p-10"]
    assert swept["optimizer.n_p"].tolist() == [1, 10]
    assert (study.root / "plots/sweeps/optimizer-n_p.png").exists()
    assert (study.root / "runs.db").exists()

    (commands,) = (each for each in examples("running.md", "sh") if "--keep" in each)
    show = next(line for line in commands.splitlines() if "--keep" in line).partition("#")[0]
    head = study.run("sh", "-c", f"{show} --csv").splitlines()[0].split(",")
    assert {"Experiment", "saddle.verdict", "saddle.effect"} <= {*head}
    assert len(head) < 8
    study.run("dvc", "exp", "apply", "optimizer.n_p-10")
    assert study.table("verdicts")["gain_low"].tolist() == swept["gain_low"].tolist()[1:]


@pytest.mark.slow
def test_queued_experiments_are_drawn_but_not_one_that_differs_in_more(study):
    study.run(
        "dvc", "exp", "run", "--queue", "-S", "optimizer.n_p=1,5", "-S", "saddle.amp=0.01,0.1"
    )
    study.run("dvc", "exp", "run", "--run-all")
    study.run("dvc", "exp", "run", "--temp", "-S", "saddle.steps=100")
    assert "Left out: 1," in study.run("spgd", "sweep", "optimizer.n_p", "saddle.amp")
    swept = pd.read_csv(study.root / "plots/sweeps/optimizer-n_p--saddle-amp.csv")
    expected = [[1, 0.01], [5, 0.01], [1, 0.1], [5, 0.1]]
    assert swept[["optimizer.n_p", "saddle.amp"]].values.tolist() == expected


def test_a_wrong_value_stops_it_before_any_experiment(study):
    log = study.run("spgd", "sweep", "optimizer.n_p=5,0", fails=True)
    assert log == "error: optimizer.n_p: got 0; allowed: null or an integer from 1 to 1,000\n"


@pytest.mark.parametrize("value", ["0.1", "[8, 8]", "a/b..c.", "x.lock", "{path: é~}"])
def test_any_value_makes_a_name_that_git_takes(value):
    name = experiment_name({"a.b": value})
    assert "/" not in name
    subprocess.run(["git", "check-ref-format", f"refs/exps/{name}"], check=True)
