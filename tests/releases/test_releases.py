"""What earlier releases stored opens whole.

Each archive holds a tiny study as `dvc repro` left it at that release's commit (0.1.0: 8802bc5,
0.2.0: b6771ff), without its data, figures and MLflow artifacts. That of 0.2.0 also has a checkpoint
at step 7, and the dvc.yaml that its `spgd init` wrote.
"""

import json
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from project import Project, trained
from ruamel.yaml import YAML
from support import cells_of, settings

import spgd
from benchmarks.workspace import copy_sources
from spgd.store.checkpoints import read_checkpoint
from spgd.study.params import read_params
from spgd.study.plan import read_study
from spgd.study.planner import plan_study
from spgd.training.stacks import Stack
from spgd.training.trainer import train_stack

RELEASES = ["0.1.0", "0.2.0"]


def unpack(release, folder):
    with tarfile.open(Path(__file__).with_name(f"{release}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("release", RELEASES)
def test_settings_give_the_same_tasks(release, tmp_path):
    study = plan_study(read_params(unpack(release, tmp_path) / "params.yaml"))
    for name, testbed in read_study().testbeds.items():
        for ours, theirs in zip(study.testbeds[name].tasks, testbed.tasks, strict=True):
            optimizer = "spgd" if ours.problem else next(iter(ours.arguments))
            assert (ours.name, ours.setup) == (theirs.name, ours.setup | theirs.setup)
            assert ours.arguments[optimizer] == theirs.arguments[optimizer]
    assert study.margins == settings()["margins"]


@pytest.mark.parametrize("release", RELEASES)
def test_results_give_the_metrics_that_they_gave_then(release, tmp_path):
    project = Project.create(tmp_path / "study", {})
    old = unpack(release, tmp_path / "old")
    expected = {file.stem: pd.read_csv(file) for file in old.glob("metrics/*.csv")}
    shutil.rmtree(old / "metrics")
    project.run("python", "-m", "stages.analyze", str(old))
    # Verdicts follow today's rules, and curvature is not part of the analysis.
    for name in expected.keys() & {"cells", "extra_cells", "trials"}:
        ours = pd.read_csv(old / f"metrics/{name}.csv")
        pd.testing.assert_frame_equal(ours[expected[name].columns], expected[name])
    ours = pd.read_csv(old / "metrics/paired.csv")
    assert set(ours) >= set(expected["paired"])
    both = ours.merge(expected["paired"], on=["testbed", "task", "metric", "baseline"])
    assert len(both) == len(expected["paired"])
    np.testing.assert_allclose(both["mean_delta_x"], both["mean_delta_y"], atol=1e-4)


@pytest.mark.parametrize("release", RELEASES)
def test_results_load_as_frames(release, tmp_path):
    results = spgd.load(old := unpack(release, tmp_path))
    cells, expected = results.cells.query("variant == ''"), pd.read_csv(old / "metrics/cells.csv")
    np.testing.assert_allclose(cells["final_loss"], expected["final_loss"], rtol=1e-6)
    assert cells.query("testbed == 'moons' and optimizer == 'sgd'")["lr"].tolist() == [0.05] * 2
    assert len(results.curves) == (results.cells["steps"] + 1).sum()
    assert results.verdicts["headline"].sum() == results.paired["testbed"].nunique()


def test_a_checkpoint_goes_on_to_the_result_that_it_led_to(tmp_path):
    old = unpack("0.2.0", tmp_path)
    state = read_checkpoint(*old.glob("data/checkpoints/*/*.pt"))
    assert state["recorder"]["steps"] == 7
    expected = read_study().testbeds["convex"].runs()[-1].traces["loss"]
    block = YAML(typ="safe").load(old / "params.yaml")["convex"]
    cells = [
        replace(cell, width=2) for cell in cells_of("convex", "spgd", {"convex": block})["logistic"]
    ]
    traces, _ = train_stack(
        Stack(cells), checkpoint=SimpleNamespace(load=lambda: state, due=False, cells=cells)
    )
    np.testing.assert_allclose([each["loss"] for each in traces], expected, rtol=1e-5)


@pytest.mark.parametrize("release", [pytest.param("0.1.0", marks=pytest.mark.slow), "0.2.0"])
def test_a_project_upgrades_with_its_results_runs_and_history(release, tmp_path):
    """0.2.0's as `spgd init` made it, and 0.1.0's as a clone that pulls the new code."""
    project = Project(unpack(release, tmp_path / "study"))
    (project.root / ".dvc").mkdir()
    if release == "0.2.0":
        (project.root / "dvc.yaml.from-init").rename(project.root / "dvc.yaml")
    project.init_git()
    runs, results = {run.info.run_id for run in project.runs(".*")}, project.root / "data/runs"
    before = {file.relative_to(results): file.read_bytes() for file in results.rglob("*.npz")}

    if release == "0.2.0":
        project.run("spgd", "init", ".")
    else:
        copy_sources(project.root)
    project.edit("params.yaml", "\n  - 0\n  - 1\n", "\n    []\n")
    project.edit("params.yaml", "  lr: 0.05\n", "  lr: 0.5\n")
    assert trained(project.run("dvc", "repro"))["moons", "sgd"] == 2

    (kept,) = project.root.glob("data/archive/*/data/runs")
    assert {file.relative_to(kept): file.read_bytes() for file in kept.rglob("*.npz")} == before
    assert runs < {run.info.run_id for run in project.runs(".*")}
    diff = json.loads(project.run("dvc", "metrics", "diff", "HEAD", "--json"))
    assert diff["metrics/summary.json"]["moons.test_accuracy.sgd"]["diff"] > 0
    log = project.run("dvc", "plots", "diff", "HEAD", "--json")
    plots = json.loads(log.splitlines()[-1])["data"]
    # The deltas of 0.1.0 had other columns.
    for name in ["plots/curves/moons.csv", "plots/deltas.csv"][: 1 + (release == "0.2.0")]:
        points = plots[name][0]["content"]["data"]["values"]
        assert {point["rev"] for point in points} == {"HEAD", "workspace"}
