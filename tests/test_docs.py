"""The examples in the manual run as they are written."""

import re

import pytest
from project import Project
from ruamel.yaml import YAML
from support import ROOT


def examples(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.mark.filterwarnings("ignore:::lightning")
def test_the_optimizer_examples_train_the_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for code in examples("optimizers.md", "python"):
        exec(code, names)
    assert names["loss"] < 0.1
    assert names["optimizer"].phases == 19
    assert names["trainer"].optimizers[0].forward_evals == 9 * 11


def test_a_testbed_is_one_file_and_one_block(tmp_path):
    (code,), (block,) = examples("architecture.md", "python"), examples("architecture.md", "yaml")
    changes = {"testbeds": ["bowl"], "optimizers": ["sgd", "spgd"]}
    study = Project.create(tmp_path / "study", changes | YAML(typ="safe").load(block))
    (study.root / "spgd/testbeds/bowl.py").write_text(code)
    study.run("dvc", "repro")
    assert study.table("paired")[["task", "n"]].values.tolist() == [["bowl", 10]]
    assert '<figure id="bowl-loss">' in study.text("report/report.html")
