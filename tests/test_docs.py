"""The examples in the manual run as they are written."""

import re

import numpy as np
import pytest
from project import Project
from ruamel.yaml import YAML
from support import examples

import spgd


@pytest.mark.filterwarnings("ignore:::lightning")
def test_the_optimizer_examples_train_the_model():
    names = {"__name__": "example"}
    for code in examples("optimizers.md", "python"):
        exec(code, names)
    assert names["loss"] < 0.1
    assert names["optimizer"].phases == 19
    assert names["trainer"].optimizers[0].forward_evals == 9 * 11


def test_the_example_of_a_comparison_finds_the_winner():
    exec(*examples("compare.md", "python"), names := {})
    assert names["paired"]["verdict"].tolist() == ["better", "better"]


@pytest.mark.parametrize("number", [pytest.param(n, marks=pytest.mark.slow) for n in (1, 2)])
def test_a_testbed_is_one_file_and_one_block(tmp_path, number):
    code = [each for each in examples("extending.md", "python") if "class Settings" in each][number]
    name = re.match(r"# testbeds/(\w+)\.py", code)[1]
    (block,) = (each for each in examples("extending.md", "yaml") if f"\n{name}:" in each)
    changes = {"optimizers": ["sgd", "spgd"], "tuning.tasks": "all"} | YAML(typ="safe").load(block)
    changes[name]["seeds"] = 3
    study = Project.create(tmp_path / "study", changes)
    (study.root / "testbeds").mkdir()
    (study.root / f"testbeds/{name}.py").write_text(code)
    study.run("dvc", "repro")
    assert study.table("paired")[["task", "n"]].values.tolist() == [[name, 3]]
    assert study.table("verdicts")["view"].tolist() == ["configured", "equal-compute", "tuned"]
    assert "end" in set(study.table("curvature")["point"])
    assert f'<figure id="{name}-loss">' in study.text("report/report.html")


def test_a_model_and_its_data_are_a_testbed_with_a_speed_up(tmp_path):
    (code,) = (each for each in examples("extending.md", "python") if "(ModelTestbed)" in each)
    (block,) = (each for each in examples("extending.md", "yaml") if "\nwaves:" in each)
    changes = {"optimizers": ["sgd", "adam"], "candidate": "adam", "tuning.tasks": "all"}
    changes |= YAML(typ="safe").load(block)
    changes["waves"] |= {"seeds": 3, "steps": 40, "budgets": [0.5]}
    study = Project.create(tmp_path / "study", changes | {"tuning.seeds": 1})
    (study.root / "testbeds").mkdir()
    (study.root / "testbeds/waves.py").write_text(code)
    assert "How many times sooner Adam reaches the target" in study.run("dvc", "repro")

    results = spgd.load(study.root)
    assert set(results.times["view"]) == {"tuned"}
    assert set(results.cells.query("variant == 'tuned-budget-0.5'")["steps"]) == {20}
    assert results.speedups["cost"].tolist() == ["steps", "evaluations", "seconds"]
    np.testing.assert_allclose(
        results.speedups["speedup"], study.table("speedups")["speedup"], 1e-5
    )
    assert results.curves.query("variant == '' and optimizer == 'sgd'")["test_loss"].count() == 27
    for name in ("waves-loss", "validation", "profile"):
        assert f'<figure id="{name}">' in study.text("report/report.html")
    assert "by_evaluations/test_loss" in study.runs("spgd/waves")[0].data.metrics
    assert '"cost": "evaluations"' in study.run("dvc", "plots", "show", "--json")
