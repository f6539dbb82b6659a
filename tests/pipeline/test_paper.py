"""The paper profile on the published data."""

import os

import numpy as np
import pytest
from project import Project, stages_run, trained
from support import REAL_DATA, needs_real_data, settings

from spgd.analysis.replication import replicate

FULL_SIZE = {
    "tabular": settings()["tabular"] | {"seeds": 1},
    "completion": settings()["completion"] | {"seeds": 1, "steps": 400},
}


@needs_real_data
@pytest.mark.slow
def test_sgd_reaches_the_published_values_on_the_real_tables_and_ratings(tmp_path):
    changes = FULL_SIZE | {"testbeds": list(FULL_SIZE), "optimizers": ["sgd"]}
    study = Project.create(tmp_path / "study", changes)
    # Relative to the workspace, although the experiment runs in a copy.
    local_dir = f"data.local_dir={os.path.relpath(REAL_DATA, study.root)}"
    study.run("dvc", "exp", "run", "--temp", "-n", "paper", "-S", "profile=paper", "-S", local_dir)
    study.run("dvc", "exp", "apply", "paper")

    cells = study.table("cells")
    seed_0 = replicate(cells).query("statistic == 'seed 0' and testbed == 'tabular'")
    assert seed_0["agreement"].tolist() == ["agrees"] * 10
    # A plain loop has the MSE at 95.1% of its start on step 346, and at 94.98% on step 347.
    assert cells.query("task == 'movielens-100k'")["escape_step"].tolist() == [347]
    report = study.text("report/report.html")
    assert "Replication</h2>" in report
    assert "<td>not run</td>" in report


@needs_real_data
@pytest.mark.slow
def test_the_resnet_learns_on_real_photographs_under_their_own_name(tmp_path):
    (folder := tmp_path / "my photos").mkdir()
    for part, count in (("train", 1600), ("test", 400)):
        whole = np.load(REAL_DATA / f"cifar10/{part}.npz")
        np.savez(folder / f"{part}.npz", **{name: whole[name][:count] for name in whole})
    changes = {
        "profile": "paper",
        "testbeds": [],
        "optimizers": ["spgd"],
        "data.own_images": {"photos": str(folder)},
        "images.dataset": "photos",
        "images.seeds": [0],
        "images.batch_size": 32,
        "images.iter_p": 20,
    }
    study = Project.create(tmp_path / "study", changes)
    assert trained(study.run("dvc", "repro")) == {("images", "spgd"): 1}
    (cell,) = study.table("cells").itertuples()
    assert (cell.task, cell.weights, cell.phases) == ("photos", 11_172_170, 2)
    assert cell.test_accuracy > 0.17  # Chance is 0.1, give or take 0.015.

    np.savez(folder / "test.npz", images=[])
    assert "fetch@own" in stages_run(study.run("dvc", "repro", fails=True))


def test_a_missing_data_set_stops_the_study_before_any_training(tmp_path):
    changes = {"profile": "paper", "tabular.datasets": ["credit-g"], "data.local_dir": "nowhere"}
    log = Project.create(tmp_path / "study", changes).run("dvc", "repro", fails=True)
    assert "nowhere/openml/31/dataset.arff does not exist" in log
    assert "Traceback" not in log
    assert "prepare" not in stages_run(log)
    assert "train" not in stages_run(log)
