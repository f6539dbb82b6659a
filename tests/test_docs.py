"""The examples in the manual run as they are written."""

import re

import pytest
from project import Project
from ruamel.yaml import YAML
from support import examples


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


@pytest.mark.parametrize("number", [pytest.param(0, marks=pytest.mark.slow), 1])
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
