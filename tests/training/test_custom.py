"""Users' own optimizers and testbeds, against the loop that they would write themselves."""

import numpy as np
import pytest
import torch
from support import NO_CONTROLS, cells_of, plan, prepared, settings, trained, updated

from benchmarks.plain.models import plain_model
from spgd.errors import UserError
from spgd.store.loading import resolve
from spgd.study.inputs import data_sources
from spgd.study.params import parse_params

pytestmark = pytest.mark.usefixtures("own_files")
OPTIMIZERS = '''
import torch
from helper import unit

class Careless(torch.optim.Optimizer):
    """Ignores the closure, gives the weights new memory, and keeps the gradient itself."""
    def __init__(self, params, lr=0.05, keep=0.5):
        super().__init__(params, {"lr": lr, "keep": keep})
    def step(self, closure=None):
        for group in self.param_groups:
            for p in group["params"]:
                before = self.state[p].get("grad", p.grad)
                p.data = p.data - group["lr"] * (p.grad + group["keep"] * before)
                self.state[p]["grad"] = p.grad

class Normalised(torch.optim.SGD):
    def step(self):
        for p in self.param_groups[0]["params"]:
            p.grad = unit(p.grad)
        super().step()

class Sharp(torch.optim.SGD):
    """Reads the gradient, climbs along it, and asks for the gradient there."""
    def step(self, closure):
        moves = {p: 0.05 * unit(p.grad) for p in self.param_groups[0]["params"]}
        for p, move in moves.items():
            p.data += move
        self.zero_grad()
        closure()
        for p, move in moves.items():
            p.data -= move
        super().step()

class Spectral(torch.optim.SGD):
    def step(self):
        for p in self.param_groups[0]["params"]:
            torch.linalg.svdvals(p.grad.view(1, -1).expand(2, -1))
        super().step()

def muon(params, lr=0.02):
    from pytorch_optimizer import Muon
    kinds = [[p for p in params if (p.ndim == 2) == matrix] for matrix in (True, False)]
    return Muon([{"params": each, "use_muon": each[0].ndim == 2} for each in kinds], lr=lr)
'''
SMALL = NO_CONTROLS | {"moons.steps": 8, "moons.seeds": [4, 1], "moons.samples": 200}


@pytest.fixture
def own_files(tmp_path):
    (tmp_path / "my code").mkdir()
    (tmp_path / "my code/mine.py").write_text(OPTIMIZERS)
    (tmp_path / "my code/helper.py").write_text("def unit(g):\n    return g / g.norm()\n")
    return tmp_path


def study(**custom):
    return SMALL | {
        "optimizers": ["sgd", "mine"],
        "candidate": "mine",
        "own_optimizers": {"mine": custom},
    }


def by_hand(custom, closure_kind, seed):
    data = prepared("moons", SMALL)[f"moons/{seed}"]
    params, loss = plain_model("moons", {"hidden": [32, 32], "binary": True}, data, seed)
    optimizer, values = resolve(custom["path"])(params, **custom.get("arguments", {})), []
    getattr(optimizer, "train", lambda: None)()

    def closure():
        optimizer.zero_grad()
        values.append(value := loss())
        value.backward()
        return value

    losses = []
    for _ in range(SMALL["moons.steps"]):
        losses.append(loss().item())
        if closure_kind != "first":
            closure()
        optimizer.step(*[closure] * (closure_kind != "never"))
    return losses, len(values)


@pytest.mark.parametrize(
    ("custom", "closure_kind"),
    [
        ({"path": "torch.optim.AdamW", "arguments": {"lr": 0.01, "betas": [0.8, 0.9]}}, "first"),
        ({"path": "torch.optim:RMSprop", "arguments": {"lr": 0.001}}, "first"),
        ({"path": "torch.optim.LBFGS", "arguments": {"max_iter": 3, "lr": 0.1}}, "first"),
        ({"path": "pytorch_optimizer.Lamb", "arguments": {"lr": 0.01}}, "first"),
        ({"path": "pytorch_optimizer.ScheduleFreeSGD", "arguments": {"lr": 0.1}}, "first"),
        ({"path": "my code/mine.py:muon"}, "first"),
        ({"path": "my code/mine.py:Careless"}, "never"),
        ({"path": "my code/mine.py:Normalised", "arguments": {"lr": 0.02}}, "never"),
        ({"path": "my code/mine.py:Sharp", "arguments": {"lr": 0.1}}, "later"),
    ],
    ids=str,
)
def test_any_optimizer_runs_as_it_would_in_a_loop_of_its_own(custom, closure_kind):
    traces = trained("moons", "mine", study(**custom))["moons"]
    for cell, seed in enumerate(SMALL["moons.seeds"]):
        losses, evaluations = by_hand(custom, closure_kind, seed)
        np.testing.assert_allclose(traces["loss"][cell], losses, rtol=2e-3)
        assert traces["gradient_evals"][cell] == evaluations


def test_spgd_with_other_options_can_be_a_custom_optimizer():
    arguments = {"lr": "lr", "amp": 0.3, "iter_p": 2, "n_p": 3, "relative": True}
    traces = trained("moons", "mine", study(path="spgd.SPGD", arguments=arguments))["moons"]
    assert traces["forward_evals"].tolist() == [12, 12]
    assert traces["accepted"].all()


def test_sgd_gets_a_step_for_each_evaluation_of_a_costly_candidate():
    controls = {"controls.equal_compute": "all"}
    sharp = study(path="my code/mine.py:Sharp") | controls
    (longer,) = updated("moons", sharp)[0].testbeds["moons"].runs(variant="longer")
    assert longer.traces["loss"].shape == (2, 16)
    cheap = study(path="my code/mine.py:Careless") | controls
    assert not updated("moons", cheap)[0].testbeds["moons"].runs(variant="longer")


def test_a_costly_baseline_gets_only_as_many_steps_as_the_evaluations_pay_for():
    changes = study(path="my code/mine.py:Sharp") | {"controls.equal_compute": "all"}
    changes |= {"optimizers": ["sgd", "mine", "spgd"], "candidate": "spgd", "baseline": "mine"}
    moons = updated("moons", changes | {"moons.iter_p": 2, "moons.n_p": 7})[0].testbeds["moons"]
    (longer,), spgd = moons.runs(variant="longer"), moons.runs()[-1]
    assert (longer.optimizer, longer.traces["loss"].shape[1]) == ("mine", 16)
    assert longer.evaluations[0, -1] == spgd.evaluations[0, -1] == 8 + 3 * 8


def test_an_optimizer_that_gives_up_on_overflow_has_diverged():
    changes = study(path="my code/mine.py:Spectral", arguments={"lr": 1.0})
    changes |= {"functions.names": ["rosenbrock"], "functions.seeds": 1, "functions.steps": 20}
    assert not trained("functions", "mine", changes)["rosenbrock-10"]["finite"].any()


@pytest.mark.parametrize(
    ("custom", "cause"),
    [
        ({"path": "torch.optim.Adamw"}, r"\.path: cannot import torch.optim.Adamw: AttributeError"),
        ({"path": "gone.py:Mine"}, "cannot import gone.py:Mine: FileNotFoundError"),
        ({"path": "torch.optim.SGD", "arguments": {"momentun": 1}}, "unexpected keyword argument"),
        ({"path": "builtins.list"}, "failed in a trial run"),
        (
            {"path": "my code/mine.py:Careless", "arguments": {"keep": "all"}},
            r"\(mine.py, line 13\)",
        ),
        ({"path": "pytorch_optimizer.Lamb", "arguments": {"weight_decy": 0.5}}, "decy: .* never"),
        ({"path": "pytorch_optimizer.SPAM", "arguments": {"weight_decy": 0.5}}, "decy: .* never"),
        ({"path": "pytorch_optimizer.AdaHessian"}, "set create_graph: true"),
        ({"path": "pytorch_optimizer.Muon"}, "only groups of weights; .* name a function"),
        ({"path": "spgd.SPGD", "arguments": {"base": "torch.optim.Adamm"}}, "base: cannot import"),
        ({"path": "torch.optim.Adam", "tune": {"betas": 2}}, r"for a member, write betas\.0"),
        (
            {"path": "torch.optim.Adam", "tune": {"eps": {"min": 0, "max": 1, "scale": "log"}}},
            "got",
        ),
        ({"path": "torch.optim.SGD", "tune": {"momentum": 2}}, r"tune\.momentum: needs a number"),
    ],
    ids=str,
)
def test_the_plan_refuses_what_would_fail_or_mislead(custom, cause):
    with pytest.raises(UserError, match=rf"^own_optimizers\.mine.*{cause}"):
        plan(study(**custom))


def test_a_name_that_a_shell_would_read_is_refused():
    with pytest.raises(UserError, match=r"^optimizers: got"):
        plan({"optimizers": ["a; b"], "own_optimizers": {"a; b": {"path": "torch.optim.SGD"}}})


TESTBED = """
from dataclasses import dataclass
import torch
from spgd.testbed import Hyperparameters, Problem, Task, Testbed

class Net(Problem):
    stacked = False
    def __init__(self, seeds, data, device, *, steps):
        self.steps, self.x = steps, torch.randn(32, 4)
        self.model = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(4, 1))
        self.weights = list(self.model.parameters())
    def loss(self, batch):
        return (self.model(self.x) - 1).square().mean()
    def scores(self):
        return {"r2": -self.weights[0].norm().item()}

@dataclass(frozen=True, kw_only=True)
class Settings(Testbed, Hyperparameters):
    problem, compared, better = Net, ("r2",), {"r2": "higher"}
    steps: int
    def tasks(self):
        return [Task(name="net", data="net", hyper=self, setup={"steps": self.steps})]
"""
BLOCK = {
    "seeds": 2,
    "steps": 9,
    "lr": 0.1,
    "adam_lr": 0.1,
    "amp": 50,
    "n_p": 2,
    "iter_p": 2,
    "eps": 1,
}


def test_an_ordinary_model_is_paired_even_with_an_optimizer_that_draws(own_files):
    (own_files / "testbeds").mkdir()
    (own_files / "testbeds/net.py").write_text(TESTBED)
    drawing = "import torch\nclass Drawing(torch.optim.SGD):\n"
    (own_files / "drawing.py").write_text(f"{drawing} def step(s): torch.rand(9); super().step()")
    changes = study(path="drawing.Drawing", arguments={"lr": "lr"}) | {
        "testbeds": ["net"],
        "net": BLOCK,
    }
    changes["optimizers"] = ["sgd", "spgd", "mine"]
    sgd, *others = (trained("net", name, changes)["net"]["loss"] for name in changes["optimizers"])
    assert not torch.equal(*torch.from_numpy(sgd))
    for losses in others:
        np.testing.assert_array_equal(losses, sgd)
    assert "r2" in plan(changes).testbeds["net"].higher_is_better

    (own_files / "testbeds/net.py").write_text(TESTBED.replace('{"r2": "higher"}', "{}"))
    with pytest.raises(UserError, match=r'testbeds/net\.py: Settings must set better = \{"r2"'):
        plan(changes)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("    stacked = False\n", "", "Net must set stacked = False"),
        ("list(self.model.parameters())", "self.model.parameters()", "self.weights to a list"),
        ("self.steps, self.x = steps,", "self.x =", "Net must set self.steps"),
        ('{"r2": -self', '{"R2": -self', "r2 is compared, but Net.scores lacks it"),
        (".square().mean()", ".square().mean(1)", "a value for each of its 1 seeds"),
    ],
)
def test_a_mistake_in_a_testbed_is_named(own_files, old, new, cause):
    (own_files / "testbeds").mkdir()
    (own_files / "testbeds/net.py").write_text(TESTBED.replace(old, new))
    with pytest.raises(UserError, match=cause):
        trained("net", "sgd", {"testbeds": ["net"], "net": BLOCK})


def test_a_study_of_an_own_optimizer_needs_its_candidate_and_keeps_data_out_of_harms_way():
    with pytest.raises(UserError, match='candidate: got "spgd"; allowed: one of sgd, mine'):
        plan(study(path="torch.optim.AdamW") | {"candidate": "spgd"})
    unsafe = settings({"tabular.datasets": [{"path": "data/prepared/mine.csv", "target": "y"}]})
    with pytest.raises(UserError, match="the pipeline clears data/prepared"):
        data_sources(parse_params(unsafe))


STACKED = """
from dataclasses import dataclass
import torch
from spgd.testbed import Hyperparameters, Problem, Task, Testbed, stack_weights

class Bowl(Problem):
    def __init__(self, seeds, data, device, *, steps):
        self.steps = steps
        rngs = [GENERATOR for seed in seeds]
        self.weights = stack_weights(([torch.randn(3, generator=rng)] for rng in rngs), device)
    def loss(self, batch):
        return self.weights[0].square().sum(1)

@dataclass(frozen=True, kw_only=True)
class Settings(Testbed, Hyperparameters):
    problem, compared = Bowl, ("final_loss",)
    steps: int
    def tasks(self):
        return [Task(name="bowl", data="bowl", hyper=self, setup={"steps": self.steps})]
"""


@pytest.mark.parametrize(
    ("generator", "width"), [("torch.Generator().manual_seed(seed)", 30), ("None", 1)]
)
def test_a_problem_that_draws_from_the_global_generator_is_not_stacked(own_files, generator, width):
    (own_files / "testbeds").mkdir()
    (own_files / "testbeds/bowl.py").write_text(STACKED.replace("GENERATOR", generator))
    both, one = ({"testbeds": ["bowl"], "bowl": BLOCK | {"seeds": each}} for each in (2, [1]))
    assert cells_of("bowl", "sgd", both)["bowl"][0].width == width
    together, alone = (trained("bowl", "sgd", each)["bowl"]["loss"] for each in (both, one))
    assert together[0, 0] != together[1, 0] == alone[0, 0]


def test_a_problem_may_be_a_local_class_and_change_its_arrays_in_place(own_files):
    source = STACKED.replace("GENERATOR", "torch.Generator().manual_seed(seed)")
    source = source.replace("self.steps = steps", "self.steps, self.data = steps, data")
    source = source.replace("        rngs =", "        for d in data: d['a'] += 1\n        rngs =")
    source = source.replace("self.weights[0].sq", "self.data[0]['a'] + 0 * self.weights[0].sq")
    source = source.replace("self.data[0]['a']", "self.data[0]['a'].item()")
    source = source.replace("= Bowl, (", "= type('Local', (Bowl,), {}), (")
    (own_files / "testbeds").mkdir()
    prepare = "    def prepare(self, data, seed): return {'a': [2.0]}"
    (own_files / "testbeds/bowl.py").write_text(source + prepare)
    traces = trained("bowl", "sgd", {"testbeds": ["bowl"], "bowl": BLOCK})["bowl"]
    assert (traces["loss"] == 3).all()


def test_the_built_in_optimizers_train_alike_through_torchs_wrapper_of_step(monkeypatch):
    expected = trained("moons", "adam", SMALL)["moons"]["loss"]
    monkeypatch.delattr(torch.optim.Adam.step, "__wrapped__")
    np.testing.assert_array_equal(trained("moons", "adam", SMALL)["moons"]["loss"], expected)
