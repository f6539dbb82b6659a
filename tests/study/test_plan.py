import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, plan, settings

from spgd.errors import UserError
from spgd.running import gpus
from spgd.running.placement import check_devices
from spgd.study.params import parse_params, read_params
from spgd.study.planner import plan_study


def checked(changes):
    check_devices(study := plan(changes), settings(changes)["device"])
    return study


def test_the_paper_profile_has_the_published_number_of_cells():
    cells = {
        name: len(testbed.tasks) * len(testbed.optimizers) * len(testbed.settings["seeds"])
        for name, testbed in plan({"profile": "paper"}).testbeds.items()
    }
    names = ["functions", "moons", "ablation", "tabular", "images", "completion"]
    assert [cells[name] for name in names] == [1350, 25, 80, 75, 15, 15]


def test_without_a_gpu_the_paper_profile_offers_two_ways_on(monkeypatch):
    monkeypatch.setattr(gpus, "find_gpus", lambda: gpus.Gpus([], []))
    paper = {"profile": "paper", "device": "auto"}
    with pytest.raises(UserError, match=r"images\.seeds=\[\].*device=cpu"):
        checked(paper)
    assert "images" not in checked(paper | {"images.seeds": []}).testbeds
    assert "images" in checked(paper | {"device": "cpu"}).testbeds
    monkeypatch.setenv("SPGD_EXECUTOR", '{"slurm": true, "gpus": 1}')
    assert checked(paper).testbeds["images"].tasks[0].device == "cuda"


def test_an_unknown_key_with_a_line_break_is_refused_in_one_line():
    with pytest.raises(UserError, match=r"^moons\.'a\\nb': no such setting"):
        plan({"moons.a\nb": 1})


def test_overrides_leave_the_ablation_grid_alone():
    testbeds = plan({"optimizer.n_p": 3, "optimizer.iter_p": 7, "optimizer.amp": 0.2}).testbeds
    grid = [task.arguments["spgd"] for task in testbeds["ablation"].tasks]
    assert len({(each["n_p"], each["iter_p"]) for each in grid}) == 16
    assert {each["amp"] for each in grid} == {0.2}
    (moons,) = testbeds["moons"].tasks
    assert moons.arguments["spgd"] == {"lr": 0.05, "amp": 0.2, "iter_p": 7, "n_p": 3}


@pytest.mark.parametrize(
    ("key", "value", "allowed"),
    [
        ("optimizer.n_p", 0, "an integer from 1"),
        ("optimizer.n_p", True, "an integer from 1"),
        ("optimizer.n_p", 2.5, "an integer from 1"),
        ("optimizer.amp", -0.1, "a number of at least 0"),
        ("optimizer.np", 10, "n_p, iter_p, amp, noise"),
        ("optimiser", {}, "optimizers, optimizer"),
        ("optimizers", ["sgd", "lion"], "one of sgd, nesterov, adam, adamw, muon, pgd"),
        ("optimizers", [], "a non-empty list"),
        ("testbeds", ["mons"], "language, moons"),
        ("moons.seeds", [0, 1, 0], "without repeats"),
        ("images.seeds", [2, 2], "without repeats"),
        ("images.seeds", 0, "how many seeds"),
        ("moons.seeds", [], "a non-empty list"),
        ("moons.lr", "fast", "a number above 0"),
        ("moons.lr", math.nan, "a number above 0"),
        ("moons.lr", 1e300, "a number above 0"),
        ("moons", 3, "a block with the keys"),
        ("functions.ackley.lr", 0, "a number above 0"),
        ("functions.dimensions", [1], "from 2"),
        ("functions.steps", 1_000_000, "at most 200,000,000"),
        ("tabular.lr.quik", 0.1, "quick, paper"),
        ("tabular.datasets", ["iris"], "wine"),
        ("images.dataset", "mnist", "one of digit-images, cifar-10"),
        ("data.mirrors.openml", "openml.example", "an http or https address"),
        ("data.own_images", {"CIFAR-10": "folder"}, "other than a built-in"),
        ("data.own_images", {"a; rm": "folder"}, "letters, digits"),
        ("convex.start", [1], "a list of 2 numbers"),
        ("profile", "full", "one of quick, paper"),
        ("device", "gpu", "auto, cpu, cuda"),
        ("device", f"cuda:{torch.cuda.device_count()}", "one of auto, cpu"),
    ],
)
def test_bad_input_gets_one_line_with_the_key_and_what_is_allowed(key, value, allowed):
    with pytest.raises(UserError) as refusal:
        checked({key: value})
    (line,) = str(refusal.value).splitlines()
    assert line.startswith(f"{key}: ")
    assert allowed in line.partition("allowed: ")[2]


def test_the_seeds_of_images_may_be_a_count():
    assert plan({"images.seeds": 2}) == plan({"images.seeds": [0, 1]})


def test_a_missing_key_is_named():
    content = settings()
    del content["moons"]["eps"]
    with pytest.raises(UserError, match=r"^moons\.eps: missing; allowed: a number"):
        parse_params(content)


def test_a_setting_is_needed_only_if_an_optimizer_takes_it():
    content = settings({"optimizers": ["sgd", "pgd"], "testbeds": ["moons", "functions"]})
    for block in (content["moons"], content["functions"], content["functions"]["ackley"]):
        block.pop("n_p", 0), block.pop("adam_lr", 0)
    assert plan_study(parse_params(content)).testbeds["moons"].optimizers == ["sgd", "pgd"]
    content["optimizers"] = ["sgd", "spgd"]
    with pytest.raises(UserError, match=r"^functions\.n_p: missing, but spgd needs it"):
        plan_study(parse_params(content))
    content["optimizer"]["n_p"] = 3
    (task,) = plan_study(parse_params(content)).testbeds["moons"].tasks
    assert task.arguments["spgd"]["n_p"] == 3


def test_an_empty_study_is_refused():
    with pytest.raises(UserError, match="nothing would be trained"):
        plan({"testbeds": ["ablation"], "optimizers": ["sgd"], "images.seeds": []})


def keys(block, prefix=""):
    for name, value in block.items():
        yield prefix + name
        if isinstance(value, dict):
            yield from keys(value, f"{prefix}{name}.")


@given(
    key=st.sampled_from(list(keys(settings()))),
    value=st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
        max_leaves=4,
    ),
)
def test_any_value_is_planned_or_refused_in_one_line(key, value):
    try:
        assert plan({key: value}).testbeds
    except UserError as refusal:
        assert len(str(refusal).splitlines()) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_params_as_dvc_and_windows_editors_save_them(tmp_path, encoding):
    text = (ROOT / "params.yaml").read_text(encoding="utf-8").replace("1.0e-4", "1e-04")
    (tmp_path / "params.yaml").write_text(text, encoding=encoding, newline="\r\n")
    saved, clean = (plan_study(read_params(root / "params.yaml")) for root in (tmp_path, ROOT))
    assert saved == clean
