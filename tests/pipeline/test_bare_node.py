"""`spgd pack`, `train`, `collect` and `check`, with only torch, torchvision and NumPy."""

import re
import shutil

import pytest
from project import Project, trained
from support import ROOT


def test_cells_trained_on_a_bare_node_give_the_same_study(cold, undisturbed, tmp_path):
    assert "is neither empty nor a bundle" in cold.run("spgd", "pack", "stages", fails=True)
    assert "moons: 6 cells" in cold.run("spgd", "pack", "bundle")
    node = cold.bare(shutil.move(cold.root / "bundle", tmp_path / "on the node"))
    assert "No module named" in node.run("python", "-c", "import pandas.api", fails=True)

    mark = node.text("bundle.json")
    node.edit("bundle.json", '"torch": "2', '"torch": "1')
    log = node.run("python", "-m", "spgd", "train", fails=True)
    assert re.fullmatch(r"error: this bundle was packed with torch 1.*; install one .*\n", log)
    (node.root / "bundle.json").write_text(mark)
    assert trained(node.run("python", "-m", "spgd", "train"))["moons", "paced"] == 2

    assert "is not a bundle" in cold.run("spgd", "collect", "stages", fails=True)
    damaged = next(node.root.glob("data/store/*/*"))
    damaged.write_bytes(damaged.read_bytes()[:-1])
    cold.run("spgd", "collect", node.root)
    assert sum(trained(cold.run("dvc", "repro", "analyze")).values()) == 1
    assert cold.text("metrics/paired.csv") == undisturbed.text("metrics/paired.csv")


def test_all_that_trains_can_be_imported_on_a_bare_node(tmp_path):
    packages = ("training", "testbeds", "solvers", "optim", "selfcheck")
    files = (file for name in packages for file in (ROOT / "spgd" / name).rglob("[!_]*.py"))
    modules = [".".join(file.relative_to(ROOT).with_suffix("").parts) for file in files]
    assert "spgd.solvers.logistic" in modules
    Project(tmp_path / "study").bare(ROOT).run("python", "-c", f"import {', '.join(modules)}")


@pytest.mark.slow
def test_tuning_takes_one_trip_and_each_round_of_seeds_another(tmp_path):
    changes = {"testbeds": ["moons"], "tuning.tasks": "all", "moons.max_seeds": 10}
    study = Project.create(tmp_path / "study", changes | {"optimizers": ["sgd", "spgd"]})
    node, trips = study.bare(tmp_path / "bundle"), []
    while "nothing to train" not in study.run("spgd", "pack", node.root):
        trips.append(trained(node.run("python", "-m", "spgd", "train"))["moons", "tuned spgd"])
        study.run("spgd", "collect", node.root)
    assert trips == [2, 8]
    assert not trained(study.run("dvc", "repro"))


@pytest.mark.slow
def test_the_whole_check_runs_on_a_bare_node(tmp_path):
    log = Project(tmp_path / "study").bare(ROOT).run("python", "-m", "spgd", "check", "--seconds=1")
    assert re.search(r"plain loop .* ms .* spgd .* ms .*All results agree", log, re.DOTALL)
