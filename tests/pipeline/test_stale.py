"""Plain `dvc repro` notices each change that DVC cannot see by itself."""

import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from project import Project, eventually, stages_run, trained

from spgd.store.files import write_text

OPTIMIZERS = """
import os, pathlib, time, torch

class Lazy(torch.optim.SGD):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr=lr)
        self.steps = 0

    def step(self, closure=None):
        self.steps += 1
        if self.steps > 20:  # Too late for any trial run to see.
            from scale import SCALE

            for param in self.param_groups[0]["params"]:
                param.grad.mul_(SCALE)
        if self.steps == 30 and (pace := pathlib.Path(os.environ["PACE"])).exists():
            pace.with_name("waiting").touch()
            while pace.exists():
                time.sleep(0.05)
        super().step()
"""
OUTSIDE = """
import torch

class Far(torch.optim.SGD):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr=lr, momentum=0.5)
"""
STUDY = {
    "testbeds": ["tabular"],
    "optimizers": ["sgd", "lazy", "far"],
    "candidate": "lazy",
    "own_optimizers": {"lazy": {"path": "optimizers.py:Lazy"}, "far": {"path": "lab.far.Far"}},
    "tabular.datasets": ["wine"],
    "tabular.hidden": [8],
    "tuning.tasks": "none",
    "controls.noise_floor": "none",
    "curvature.tasks": "none",
}
LAZY, FAR = {("tabular", "lazy"): 2}, {("tabular", "far"): 2}


def with_package(project, folder):
    write_text(folder / "lab/__init__.py", "")
    write_text(folder / "lab/far.py", OUTSIDE)
    project.env["PYTHONPATH"] = str(folder)
    return project


def repro(project):
    """What was trained, and each optimizer's loss."""
    counts = trained(project.run("dvc", "repro", "analyze"))
    return counts, final_losses(project)


def final_losses(project):
    return project.table("cells").groupby("optimizer")["final_loss"].mean().to_dict()


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stale")
    project = with_package(Project.create(folder / "study", STUDY), folder / "outside")
    write_text(project.root / "optimizers.py", OPTIMIZERS)
    write_text(project.root / "scale.py", "SCALE = 1")
    project.run("dvc", "repro")
    project.losses = final_losses(project)
    return project


@pytest.fixture
def study(baseline, tmp_path):
    return with_package(baseline.copy(tmp_path / "study"), tmp_path / "outside")


def test_a_module_that_is_imported_late_in_a_project_that_was_copied(baseline, tmp_path):
    subprocess.run(["cp", "-rL", baseline.root, tmp_path / "copy"], check=True)
    copy = with_package(Project(tmp_path / "copy"), tmp_path / "outside")
    assert stages_run(copy.run("dvc", "repro")) == set()
    assert baseline.losses["lazy"] == baseline.losses["sgd"]
    copy.edit("scale.py", "1", "0")
    counts, losses = repro(copy)
    assert counts == LAZY
    assert losses["lazy"] > losses["sgd"]
    copy.edit("optimizers.py", "lr=0.1", "lr=0.2")
    assert repro(copy)[0] == LAZY


@pytest.mark.slow
def test_a_package_outside_the_project(baseline, study, tmp_path):
    study.edit(tmp_path / "outside/lab/far.py", "momentum=0.5", "momentum=0.0")
    counts, losses = repro(study)
    assert (counts, losses["far"]) == (FAR, losses["sgd"])
    assert repro(with_package(study, tmp_path / "another checkout")) == ({}, baseline.losses)


@pytest.mark.slow
def test_an_edit_during_a_run_and_its_undoing(baseline, study):
    study.configure(STUDY | {"tabular.seeds": 3})
    study.pace(1)
    run = study.start("dvc", "repro", "analyze")
    assert eventually(Path(study.env["PACE"]).with_name("waiting").exists)
    study.edit("optimizers.py", "mul_(SCALE)", "mul_(0)")
    Path(study.env["PACE"]).unlink()
    log = run.communicate(timeout=120)[0]
    assert (run.returncode != 0, "changed during this run" in log) == (True, True)

    counts, losses = repro(study)
    assert counts == {("tabular", "lazy"): 3}
    assert losses["lazy"] > losses["sgd"]
    study.edit("optimizers.py", "mul_(0)", "mul_(SCALE)")
    counts, losses = repro(study)
    assert (counts, losses["lazy"]) == ({}, losses["sgd"])


def test_an_edit_to_spgd_itself_during_a_run(study):
    """DVC would record the stage, and keep it in its run cache, against the code from before."""
    script = (
        "import spgd.analysis.summary as s; open(s.__file__, 'a').write('# Edited.')\n    study ="
    )
    study.edit("stages/analyze.py", "study =", script)
    assert "spgd/analysis changed during this run" in study.run("dvc", "repro", fails=True)


@pytest.mark.slow
def test_another_release_of_torch(study, tmp_path):
    (other := tmp_path / "outside/torch").mkdir()
    for each in Path(torch.__file__).parent.iterdir():
        if each.name != "version.py":
            (other / each.name).symlink_to(each)
    (other / "__pycache__").unlink(missing_ok=True)
    version = Path(torch.version.__file__).read_text()
    write_text(other / "version.py", version.replace(torch.__version__, "2.99.0+cpu"))
    assert repro(study)[0] == LAZY | FAR | {("tabular", "sgd"): 2}
    assert set(study.table("cells")["torch"]) == {"2.99.0+cpu"}
    shutil.rmtree(other)
    assert repro(study)[0] == {}
    assert set(study.table("cells")["torch"]) == {torch.__version__}


def test_whatever_is_deleted_comes_back(study):
    for name in (".spgd", "data/store", "data/prepared"):
        shutil.rmtree(study.root / name)
    (study.root / "mlruns/mlflow.db").unlink()
    assert stages_run(study.run("dvc", "repro")) == {"prepare", "track"}
    assert len(study.runs()) == 6
    assert study.is_clean()
