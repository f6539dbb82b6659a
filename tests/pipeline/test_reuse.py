"""Each kind of change trains only the cells that were never trained, through the real DVC."""

import shutil

import numpy as np
import pandas as pd
import pytest
from project import Project, trained

from spgd.store.arrays import read_groups

STUDY = {
    "testbeds": ["tabular", "completion"],
    "optimizers": ["sgd", "rpgd", "spgd"],
    "tabular.datasets": ["wine"],
    "tuning.tasks": "none",
    "tabular.hidden": [16],
}
EACH = ["sgd", "rpgd", "spgd", "nudged sgd", "longer sgd"]


def cells(testbed, kinds, count):
    return {(testbed, kind): count for kind in kinds}


def train(project, changes=None):
    """What the stage says it trained, which must be what the store has gained."""
    if changes is not None:
        project.configure(STUDY | changes)
    before = {*project.root.glob("data/store/*/*")}
    counts = trained(project.run("dvc", "repro", "train"))
    assert len({*project.root.glob("data/store/*/*")} - before) == sum(counts.values())
    return counts


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("reuse") / "study", STUDY)
    log = project.run("dvc", "repro")
    assert trained(log) == cells("tabular", EACH, 2) | cells("completion", EACH, 2)
    project.commit()
    return project


@pytest.fixture
def study(baseline, tmp_path):
    return baseline.copy(tmp_path / "study")


def test_a_study_grown_step_by_step_trains_only_new_cells_and_equals_a_cold_run(study, tmp_path):
    changes = {"tabular.seeds": 3, "completion.seeds": [1, 0, 9]}
    assert train(study, changes) == cells("tabular", EACH, 1) | cells("completion", EACH, 1)
    changes["tabular.datasets"] = ["breast-cancer", "wine"]
    changes["optimizers"] = ["adam", *STUDY["optimizers"]]
    adam = {("tabular", "adam"): 6, ("completion", "adam"): 3}
    assert train(study, changes) == cells("tabular", EACH, 3) | adam
    changes["tuning.tasks"] = ["wine"]
    tuning = train(study, changes)
    assert tuning["tabular", "trial sgd"] == 5 * 3
    assert all(kind.startswith(("trial", "tuned")) for _, kind in tuning)
    changes["tabular.seeds"] = 6
    assert train(study, changes)["tabular", "trial sgd"] == 5 * 3

    cold = Project.create(tmp_path / "cold", STUDY | changes)
    for project in (study, cold):
        project.run("dvc", "repro", "analyze", "curvature")
    for name in ("tabular", "completion"):
        ours, theirs = (read_groups(each.root / f"data/runs/{name}.npz") for each in (study, cold))
        np.testing.assert_equal(
            *({g: t | {"seconds": 0} for g, t in e.items()} for e in (ours, theirs))
        )
    for name in ("cells", "extra_cells", "trials", "paired", "verdicts", "curvature"):
        ours, theirs = (
            each.table(name).drop(columns="train_seconds", errors="ignore")
            for each in (study, cold)
        )
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True)


@pytest.mark.slow
def test_messages_figures_margins_curvature_and_other_testbeds_train_nothing(study):
    study.edit("spgd/training/loop.py", "must yield self.steps batches", "ran out of batches")
    study.edit("spgd/optim/perturbed.py", "Gradient descent, with a", "Descent, with a")
    study.edit("spgd/reporting/figures/style.py", '"font.size": 8', '"font.size": 9')
    study.edit("spgd/testbeds/saddle.py", "offset < 0.5", "offset <= 0.5")
    changes = {"margins.accuracy": 0.5, "curvature.tasks": ["wine"], "curvature.seeds": 2}
    assert train(study, changes | {"tabular.eps": 0.5, "device": "auto"}) == {}


@pytest.mark.slow
def test_only_a_changed_testbed_is_drawn_again_and_all_figures_equal_a_cold_runs(study, tmp_path):
    def figures(project, testbed):
        return {f.name: f.read_bytes() for f in project.root.glob(f"plots/figures/{testbed}-*")}

    before = figures(study, "tabular")
    train(study, changes := {"tabular.lr": 0.02})
    study.run("dvc", "repro", "analyze", "curvature", "landscapes")
    held = {*study.root.glob("data/store/*/*")}
    study.run("dvc", "repro", "figures")
    assert len({*study.root.glob("data/store/*/*")} - held) == len(before) // 2
    (cold := Project.create(tmp_path / "cold", STUDY | changes)).run("dvc", "repro", "figures")
    assert before != figures(study, "tabular") == figures(cold, "tabular")
    assert figures(study, "completion") == figures(cold, "completion") != {}


def test_an_edit_to_code_trains_the_cells_that_run_it(study):
    study.edit("spgd/testbeds/completion.py", "test_mse.sqrt()", "test_mse**0.5")
    study.edit("spgd/optim/methods.py", "losses.argmin(dim=0)", "losses.argmin(0)")
    assert train(study) == cells("completion", EACH, 2) | cells("tabular", ["rpgd", "spgd"], 2)


@pytest.mark.slow
def test_another_branch_and_earlier_settings_share_the_store(study):
    study.run("git", "switch", "--create", "faster")
    assert train(study, {"tabular.amp": 0.2}) == cells("tabular", ["rpgd", "spgd"], 2)
    study.commit()
    study.run("git", "switch", "main")
    assert train(study) == {}
    assert train(study, {"tabular.amp": 0.2, "completion.seeds": 1}) == {}


@pytest.mark.slow
def test_a_colleague_pulls_and_trains_nothing_but_what_they_add(study, tmp_path):
    study.run("dvc", "remote", "add", "--default", "shared", str(tmp_path / "remote"))
    study.commit()
    study.run("dvc", "push")
    pushed = {file.read_bytes() for file in (tmp_path / "remote").rglob("*") if file.is_file()}
    data = (
        file for name in ("raw", "prepared") for file in study.root.glob(f"data/{name}/**/*.npz")
    )
    assert not pushed & {file.read_bytes() for file in data}
    study.run("git", "clone", ".", str(tmp_path / "clone"))
    shutil.rmtree(study.root)

    clone = Project(tmp_path / "clone")
    clone.run("dvc", "pull")
    log = clone.run("dvc", "repro")
    assert "Stage 'train' didn't change" in log
    assert clone.run("git", "status", "--porcelain") == ""
    assert len(clone.runs()) == 12
    clone.configure(STUDY | {"completion.seeds": 3})
    assert trained(clone.run("dvc", "repro", "train")) == cells("completion", EACH, 1)
