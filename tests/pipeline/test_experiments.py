"""DVC experiments and comparisons between branches."""

import json
import re

import pytest
from project import Project, trained

STUDY = {"testbeds": ["moons", "completion"], "optimizers": ["sgd", "rpgd", "spgd"]}
STUDY |= {"curvature.tasks": "none"}
CELLS = 12
# Two Moons already has n_p = 10.
CHANGED = {("completion", kind): 2 for kind in ("rpgd", "spgd", "longer sgd")}


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("experiments") / "study", STUDY)
    project.run("dvc", "repro")
    project.commit()
    return project


@pytest.fixture
def study(baseline, tmp_path):
    return baseline.copy(tmp_path / "study")


def assert_only_the_changed_cells_are_new(study):
    runs = study.runs()
    new = [run.data.params for run in runs if run.data.tags["dvc.experiment"] == "ten"]
    assert len(runs) == CELLS + 4
    assert sorted(
        (each["testbed"], each["optimizer"], each["seed"], each["n_p"]) for each in new
    ) == [("completion", optimizer, seed, "10") for optimizer in ("rpgd", "spgd") for seed in "01"]


def test_an_experiment_trains_what_changed_and_going_back_trains_nothing(study):
    before, lock = study.text("metrics/cells.csv"), study.text("dvc.lock")
    log = study.run("dvc", "exp", "run", "--name=ten", "-S", "optimizer.n_p=10")
    assert trained(log) == CHANGED
    assert study.table("cells").query("task == 'china-photo'")["forward_evals"].max() == 7 * 11
    assert_only_the_changed_cells_are_new(study)

    log = study.run("dvc", "exp", "run", "-S", "optimizer.n_p=null")
    assert trained(log) == {}
    assert "'figures' is cached" in log
    assert study.text("metrics/cells.csv") == before
    assert study.text("dvc.lock") == lock
    assert_only_the_changed_cells_are_new(study)


@pytest.mark.slow
def test_a_temporary_experiment_leaves_the_workspace_but_reaches_its_mlflow(study):
    log = study.run("dvc", "exp", "run", "--temp", "--name=ten", "-S", "optimizer.n_p=10")
    assert trained(log) == CHANGED
    assert study.run("git", "status", "--porcelain") == ""
    assert_only_the_changed_cells_are_new(study)
    (report,) = (run for run in study.runs("spgd/reports") if run.info.run_name == "ten")
    assert "report.html" in {each.path for each in study.mlflow.list_artifacts(report.info.run_id)}

    saved = study.run(
        "git", "ls-tree", "-r", "--name-only", study.run("dvc", "exp", "list", "--sha-only").strip()
    )
    assert "metrics/cells.csv" in saved
    assert not re.search("^data/", saved, re.MULTILINE)  # Some data may not be passed on.

    study.run("dvc", "exp", "apply", "ten")
    assert trained(study.run("dvc", "repro")) == {}
    assert_only_the_changed_cells_are_new(study)


@pytest.mark.slow
def test_a_queued_experiment_runs_the_code_that_was_queued(study):
    study.run("dvc", "exp", "run", "--queue", "--name=ten", "-S", "optimizer.n_p=10")
    (study.root / "spgd/optim/methods.py").write_text(
        "raise SystemExit('the workspace was imported')"
    )
    study.run("dvc", "exp", "run", "--run-all")
    assert trained(study.run("dvc", "queue", "logs", "ten")) == CHANGED
    assert_only_the_changed_cells_are_new(study)


@pytest.mark.slow
def test_a_fresh_clone_without_a_remote_can_compare_two_branches(study, tmp_path):
    study.run("git", "switch", "--create", "try/faster")
    study.configure(STUDY | {"moons.lr": 0.5})
    study.run("dvc", "repro", "analyze")
    study.commit()
    study.run("git", "clone", ".", str(tmp_path / "clone"))
    clone, branches = Project(tmp_path / "clone"), ["origin/main", "try/faster"]

    diff = json.loads(clone.run("dvc", "metrics", "diff", *branches, "--json"))
    change = diff["metrics/summary.json"]["moons.test_accuracy.sgd"]
    assert change["new"] > change["old"] > 0

    plots = json.loads(clone.run("dvc", "plots", "diff", *branches, "--json"))["data"]
    for name, column in (("plots/curves/moons.csv", "loss"), ("plots/deltas.csv", "mean_delta")):
        points = plots[name][0]["content"]["data"]["values"]
        old, new = ([point[column] for point in points if point["rev"] == rev] for rev in branches)
        assert len(old) == len(new) > 0
        assert old != new


@pytest.mark.slow
def test_a_testbed_that_diverges_entirely_still_reaches_every_output(study):
    study.run("dvc", "exp", "run", "-S", "moons.lr=1e12", "-S", "completion.lr=1e9")
    assert study.table("cells")["status"].tolist() == ["diverged"] * CELLS
    assert (study.table("paired")["n"] == 2).all()
    moons = json.loads(study.text("metrics/summary.json"))["moons"]
    assert (moons["diverged"], moons["test_accuracy"]["sgd"]) == (6, None)
    assert "SGD (2†)" in study.text("report/report.html")
    assert sum(run.data.tags["status"] == "diverged" for run in study.runs()) == CELLS


@pytest.mark.slow
def test_a_study_too_short_for_a_phase_or_overflowing_from_the_start_says_so(study):
    changes = {"testbeds": ["functions", "moons"], "optimizers": ["spgd"], "moons.steps": 1}
    study.configure(changes | {"functions.names": ["rosenbrock"], "functions.rosenbrock.box": 1e10})
    study.run("dvc", "repro")
    report = study.text("report/report.html")
    assert "Training ended before the first phase" in report
    assert "of which 8 diverged" in report
