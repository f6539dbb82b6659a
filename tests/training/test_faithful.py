"""Optimizers and models that a shortcut in the loop would train wrongly."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import NO_CONTROLS, TINY_IMAGES, cells_of, plan, tiny_images, trained, updated

from spgd.errors import UserError
from spgd.training.data import cell_data
from spgd.training.loop import train
from spgd.training.stacks import Stack
from spgd.training.trainer import build_driver

WINE = NO_CONTROLS | {"tabular.datasets": ["wine"], "tabular.hidden": [8], "tabular.steps": 60}
MORE = """
import torch
from spgd import SPGD

def skipping(params, lr=0.1):
    optimizer = torch.optim.ASGD(params, lr=lr, lambd=0)
    optimizer.register_step_pre_hook(lambda *_: optimizer.zero_grad())
    return optimizer

def signed(params, lr=0.1):
    for p in params:
        p.register_hook(torch.sign)
    return torch.optim.SGD(params, lr=lr)

class Sign(torch.optim.SGD):
    def step(self):
        for p in self.param_groups[0]["params"]:
            p.grad.sign_()
        super().step()

class Freezing(torch.optim.SGD):
    def step(self):
        super().step()
        self.param_groups[0]["params"][0].requires_grad_(False)

class Dropping(torch.optim.SGD):
    def step(self):
        if hasattr(self, "has_stepped"):
            self.param_groups[0]["params"][0].grad = None
        super().step()
        self.has_stepped = True

class Clearing(torch.optim.SGD):
    def step(self, closure):
        self.zero_grad(set_to_none=False)
        closure()
        super().step()

class OfLoss(torch.optim.SGD):
    def step(self, loss):
        assert loss > 0
        super().step()

class Halving(torch.optim.SGD):
    steps = 0
    def step(self):
        self.steps += 1
        self.param_groups[0]["lr"] /= 1 + (self.steps == 30)
        super().step()

class Logged(SPGD):
    def step(self, closure=None):
        return super().step(closure)

def renamed(params, learning_rate):
    return torch.optim.SGD(params, learning_rate)

def on_spgd(params, lr=0.1):
    return SPGD(params, lr, amp=0.05, iter_p=50, n_p=10)

class Fixed(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1):
        super().__init__(params, {"lr": lr})
        self.lr = lr
    def step(self):
        for p in self.param_groups[0]["params"]:
            p.data -= self.lr * p.grad

class Twice(torch.optim.SGD):
    def step(self, closure):
        first = closure(), [p.grad.clone() for p in self.param_groups[0]["params"]]
        torch.rand(5)
        second = closure(), [p.grad for p in self.param_groups[0]["params"]]
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        super().step()

class Noisy(torch.optim.SGD):
    def step(self):
        for p in self.param_groups[0]["params"]:
            p.grad += torch.randn_like(p)
        super().step()
"""


@pytest.fixture(autouse=True)
def cases(bundled_data, tmp_path):
    shutil.copytree(Path(__file__).with_name("cases"), tmp_path, dirs_exist_ok=True)
    (tmp_path / "more.py").write_text(MORE)


def own(path, **entry):
    listed = {"optimizers": ["sgd", "mine"], "candidate": "mine", "tuning.tasks": "none"}
    return listed | {"own_optimizers": {"mine": {"path": path, **entry}}}


def edited(name, *replacements):
    text = (file := Path(f"testbeds/{name}.py")).read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    file.write_text(text)


def test_a_closure_that_is_first_wanted_late_is_there_and_is_paid_for():
    def run(every):
        changes = {"functions.names": ["ackley"], "functions.dimensions": [2]}
        changes |= own("optimizers.py:Hop", arguments={"every": every}) | {"functions.steps": 200}
        testbed = updated("functions", changes)[0].testbeds["functions"]
        return testbed.runs()[1], testbed.runs(variant="longer")[0]

    for every in (12, 13):
        hop, longer = run(every)
        assert hop.traces["loss"].min(axis=1).mean() < 0.5  # SGD's is above 6.
        assert longer.traces["loss"].shape[1] == pytest.approx(200 + 11 * (200 // every), abs=2)
        assert hop.traces["evaluations"][0, :every].tolist() == [1] * (every - 1) + [12]


@pytest.mark.parametrize("path", ["optimizers.py:hooked", "more.py:skipping"])
def test_what_a_hook_does_to_the_gradient_stands(path):
    traces = trained("tabular", "mine", WINE | own(path))["wine"]
    np.testing.assert_allclose(traces["loss"][:, -1], traces["loss"][:, 0], rtol=1e-6)
    assert (traces["gradient_evals"] == 60).all()


@pytest.mark.parametrize(
    "path", ["optimizers.py:LateClip", "pytorch_optimizer.DAdaptSGD", "more.py:Noisy"]
)
def test_a_seeds_bits_depend_neither_on_elementwise_nor_on_its_neighbours(path):
    plain, promised, alone = (
        trained("tabular", "mine", WINE | own(path, elementwise=flag) | {"tabular.seeds": seeds})
        for flag, seeds in ((False, 10), (True, 10), (True, [7]))
    )
    assert cells_of("tabular", "mine", WINE | own(path))["wine"][0].width > 1
    np.testing.assert_array_equal(plain["wine"]["loss"], promised["wine"]["loss"])
    np.testing.assert_array_equal(plain["wine"]["loss"][7], alone["wine"]["loss"][0])


@pytest.mark.parametrize("name", ["momentun", "weight_decay"])
def test_an_argument_that_is_swallowed_is_refused(name):
    assert plan(own("optimizers.py:Loose", arguments={"momentum": 0.9})).custom
    with pytest.raises(UserError, match=rf"^own_optimizers.mine.arguments.{name}: .* never reads"):
        plan(own("optimizers.py:Loose", arguments={name: 0.9}))


def test_an_argument_that_is_passed_on_or_looked_up_is_not():
    sam = {"base_optimizer": "torch.optim.SGD", "lr": 0.1, "momentum": 0.9}
    assert plan(own("pytorch_optimizer.SAM", arguments=sam)).custom
    assert plan(own("pytorch_optimizer.ScheduleFreeAdamW", arguments={"use_palm": True})).custom


@pytest.mark.parametrize("path", ["more.py:Fixed", "torch.optim.Rprop", "more.py:Halving"])
def test_a_schedule_is_refused_for_an_optimizer_that_would_not_follow_it(path):
    assert trained("tabular", "mine", WINE | own(path))["wine"]["finite"].all()
    with pytest.raises(UserError, match=r"schedule: (mine|Halving) ignores or sets the lr"):
        trained("tabular", "mine", WINE | own(path) | {"tabular.warmup": 0.1})


def test_a_weight_that_its_optimizer_freezes_gets_no_gradient():
    frozen, dropped = (
        trained("tabular", "mine", WINE | own(f"more.py:{name}", arguments={"lr": 0.1}))["wine"]
        for name in ("Freezing", "Dropping")
    )
    np.testing.assert_array_equal(frozen["loss"], dropped["loss"])


@pytest.mark.parametrize("told", [True, False])
def test_hooks_on_the_weights_run_in_a_stack(monkeypatch, told):
    expected = trained("tabular", "mine", WINE | own("more.py:Sign", arguments={"lr": 0.1}))
    if not told:
        monkeypatch.setattr(torch.nn.Parameter, "_post_accumulate_grad_hooks", property(), False)
    hooked = trained("tabular", "mine", WINE | own("more.py:signed"))
    np.testing.assert_array_equal(hooked["wine"]["loss"], expected["wine"]["loss"])


@pytest.mark.parametrize(
    ("path", "rate"), [("Clearing", "lr"), ("OfLoss", "lr"), ("renamed", "learning_rate")]
)
def test_other_ways_to_write_sgd_give_sgd_at_its_cost(path, rate):
    changes = WINE | own(f"more.py:{path}", arguments={rate: "lr"}, tune={rate: 3})
    changes["tuning.tasks"] = "all"
    sgd, mine = (trained("tabular", name, changes)["wine"] for name in ("sgd", "mine"))
    np.testing.assert_allclose(mine["loss"], sgd["loss"], rtol=1e-5)
    assert (mine["gradient_evals"] == 60).all()


def test_a_schedule_free_optimizer_is_scored_with_statistics_of_its_averaged_weights():
    changes = own("pytorch_optimizer.ScheduleFreeSGD", arguments={"lr": 0.1})
    traces = trained("images", "mine", changes | {"images.epochs": 1, "images.seeds": [0]})
    assert traces["digit-images"]["score.test_accuracy"][0, -1] > 0.9  # With stale ones, 0.31.


@pytest.mark.parametrize(
    ("path", "arguments", "evaluations"),
    [
        ("pytorch_optimizer.SAM", {"base_optimizer": "torch.optim.SGD", "lr": 0.01}, 12),
        ("pytorch_optimizer.ScheduleFreeSGD", {"lr": 0.01}, 6),
        ("spgd.SPGD", {"base": "torch.optim.Adam"}, 6),
        ("pytorch_optimizer.AdaHessian", {"update_period": 2}, 9),
    ],
)
def test_batch_norm_is_updated_once_a_step(path, arguments, evaluations):
    changes, data = (
        TINY_IMAGES | own(path, arguments=arguments, create_graph="Hess" in path),
        {"digit-images": tiny_images()},
    )
    cell = cells_of("images", "mine", changes, data)["digit-images"][0]
    driver = build_driver(Stack([cell]), [cell_data(cell)], torch.device("cpu"))
    assert train(driver, cell.recipe, [0])["gradient_evals"] == evaluations
    assert (driver.problem.model[1].num_batches_tracked, driver.problem.model[1].momentum) == (
        6,
        0.1,
    )


SKIPNET = {"testbeds": ["skipnet"], "skipnet": {"seeds": 2, "steps": 40, "eps": 1, "adam_lr": 0.01}}


@pytest.mark.parametrize(
    "changes", [{"optimizers": ["adam"]}, own("torch.optim.Adam", arguments={"lr": 0.01})]
)
def test_an_absent_gradient_stays_absent(changes):
    name = changes["optimizers"][-1]
    changes = changes | SKIPNET | {"optimizers": [name], "images.seeds": []}
    scores = trained("skipnet", name, changes)["skipnet"]["score.full_mse"][:, -1]
    assert scores == pytest.approx([1.432, 0.323], abs=1e-3)


STACKED = """
class Net(Problem):
    pure = True
    def __init__(self, seeds, data, device, *, steps):
        from spgd.testbed import stack_weights
        self.steps = steps
        self.weights = stack_weights(([torch.full((3,), 1.0 + s)] * 2 for s in seeds), device)
    def batches(self):
        return range(self.steps)
    def loss(self, batch):
        return sum(w.square().sum(1) for w in self.weights[: 1 + (batch % 4 == 3)])
    def scores(self):
        return {"full_mse": self.loss(3)}


@dataclass("""


@pytest.mark.parametrize("name", ["adam", "adamw", "muon"])
def test_also_in_a_stack(name):
    edited("skipnet", ("@dataclass(", STACKED))
    changes = SKIPNET | {"optimizers": [name], "images.seeds": []}
    weights = [torch.full((3,), 2.0, requires_grad=True) for _ in range(2)]
    optimizer = torch.optim.Adam(weights, lr=0.01)
    for step in range(40):
        optimizer.zero_grad()
        sum(w.square().sum() for w in weights[: 1 + (step % 4 == 3)]).backward()
        optimizer.step()
    final = trained("skipnet", name, changes)["skipnet"]["final_weights"][1]
    np.testing.assert_allclose(final, torch.cat(weights).detach(), rtol=1e-5)


def test_a_frozen_parameter_stays_frozen():
    edited(
        "skipnet",
        (
            "        self.weights =",
            "        self.main.requires_grad_(False)\n        self.weights =",
        ),
        ("range(self.steps)", "[3] * self.steps"),
    )
    changes = SKIPNET | {"optimizers": ["adam"]}
    first, last = (
        trained("skipnet", "adam", changes | {"skipnet": changes["skipnet"] | {"steps": steps}})
        for steps in (1, 9)
    )
    moved = first["skipnet"]["final_weights"] != last["skipnet"]["final_weights"]
    assert moved[0].tolist() == [False] * 5 + [True] * 5


def test_extra_evaluations_see_the_same_dropout_and_a_shuffling_loader_stays_paired():
    edited(
        "skipnet",
        (
            "return range(self.steps)",
            "return (int(torch.randint(4, ())) for _ in range(self.steps))",
        ),
        ("self.main(self.x)", "self.main(nn.functional.dropout(self.x))"),
    )
    changes = own("more.py:Twice", arguments={"lr": "lr"}) | {"testbeds": ["skipnet"]}
    changes["skipnet"] = {"seeds": 2, "steps": 20, "eps": 1, "lr": 0.05}
    Path("more.py").write_text(
        MORE.replace("p.grad.clone() for", "p.grad is None or p.grad.clone() for").replace(
            "[p.grad for", "[p.grad is None or p.grad for"
        )
    )
    sgd, twice = (trained("skipnet", name, changes)["skipnet"] for name in ("sgd", "mine"))
    np.testing.assert_array_equal(sgd["loss"], twice["loss"])
    assert twice["gradient_evals"].tolist() == [40, 40]


@pytest.mark.parametrize("path", ["torch.optim.SGD", "torch.optim.SparseAdam", "spgd.SPGD"])
def test_a_sparse_gradient_stays_sparse(path):
    block = {"seeds": 1, "steps": 30, "eps": 1, "lr": 0.1, "amp": 0.1, "n_p": 2, "iter_p": 9}
    changes = own(path, arguments={"lr": 0.1}) | {"testbeds": ["sparsenet"]}
    changes["sparsenet"] = block | {"clip": 0.5}
    (losses,) = trained("sparsenet", "mine", changes)["sparsenet"]["loss"]
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize("entry", [{"path": "more.py:on_spgd"}, {"path": "more.py:Logged"}])
def test_the_overrides_reach_an_optimizer_built_on_spgd(entry):
    changes = WINE | own(**entry) | {"optimizer.n_p": 20, "optimizer.iter_p": 25}
    traces = trained("tabular", "mine", changes)["wine"]
    assert (traces["forward_evals"][0], traces["phases"][0]) == (2 * 21, 2)
    assert np.flatnonzero(traces["evaluations"][0] > 1).tolist() == [25, 50]
