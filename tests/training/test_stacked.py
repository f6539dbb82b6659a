import math

import numpy as np
import pytest
import torch
from plain_loop import mlp, plain_loop
from support import OPTIMIZERS, plan, prepared, trained
from torch.nn import functional

from spgd.testbeds.functions import FUNCTIONS

SEEDS = [3, 0, 11]
SMALL = {
    "functions": {"dimensions": [3], "steps": 25},
    "moons": {"steps": 60, "iter_p": 7},
    "tabular": {"datasets": ["wine"], "steps": 60, "iter_p": 7},
    "completion": {"steps": 40, "init_std": 0.1},
    "convex": {"steps": 40, "iter_p": 3},
}
FORMULAS = {
    "rastrigin": lambda x: 30 + sum(v**2 - 10 * torch.cos(2 * math.pi * v) for v in x),
    "ackley": lambda x: (
        -20 * torch.exp(-0.2 * (x**2).mean().sqrt())
        - torch.exp(torch.cos(2 * math.pi * x).mean())
        + 20
        + math.e
    ),
    "rosenbrock": lambda x: sum(
        100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2 for i in (0, 1)
    ),
}


def small(name, **more):
    return {
        f"{name}.{key}": value for key, value in ({"seeds": SEEDS} | SMALL[name] | more).items()
    }


def plain_model(name, setup, data, seed):
    """The weights and loss of one cell, written the obvious way."""
    torch.manual_seed(seed)
    if name == "functions":
        x = (torch.rand(3) * 2 * setup["box"] - setup["box"]).requires_grad_()
        return [x], lambda: FORMULAS[setup["function"]](x)
    x, y = torch.from_numpy(data["train_x"]), torch.from_numpy(data["train_y"])
    if name == "completion":
        u, v = ((0.1 * torch.randn(int(size), 5)).requires_grad_() for size in data["shape"])
        penalty = lambda: 0.05 * (u.square().mean() + v.square().mean())  # noqa: E731
        return [u, v], lambda: functional.mse_loss((u @ v.T)[x[:, 0], x[:, 1]], y) + penalty()
    if name == "convex":
        w = torch.tensor([0.5, 1], requires_grad=True)
        return [w], lambda: torch.log(1 + torch.exp(-y * (x.float() @ w))).sum() + w @ w
    if name == "moons":
        model = mlp([2, 32, 32, 1], seed)
        loss = lambda: functional.binary_cross_entropy_with_logits(model(x)[:, 0], y.float())  # noqa: E731
        return list(model.parameters()), loss
    model = mlp([13, 64, 64, 64, 3], seed)
    return list(model.parameters()), lambda: functional.cross_entropy(model(x), y)


@pytest.mark.usefixtures("bundled_data")
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("name", SMALL)
def test_the_stacked_loop_matches_a_plain_loop(name, optimizer):
    changes = small(name) | {"functions.rosenbrock.lr": 1e-4, "functions.rosenbrock.amp": 0.3}
    data, traces = prepared(name, changes), trained(name, optimizer, changes)
    for task in plan(changes)[f"train/{name}-{optimizer}"]["tasks"]:
        ours, setup = traces[task["name"]], task["setup"]
        for cell, seed in enumerate(SEEDS):
            params, loss = plain_model(name, setup, data[f"{task['data']}/{seed}"], seed)
            losses, norms, accepted = plain_loop(
                params, loss, optimizer, seed, setup["steps"], **task["arguments"]
            )
            np.testing.assert_allclose(ours["loss"][cell], losses, rtol=1e-3)
            np.testing.assert_allclose(
                ours["grad_norm"][cell], norms, rtol=0.01, atol=max(norms) / 200
            )
            assert ours["accepted"][cell] == accepted


def test_sgd_reaches_the_published_rastrigin_values():
    traces = trained("functions", "sgd", {"functions.names": ["rastrigin"]})
    assert traces["rastrigin-2"]["loss"][0].min() == pytest.approx(8.9546, rel=1e-3)
    assert traces["rastrigin-10"]["loss"][0].min() == pytest.approx(62.682, rel=1e-3)


def test_sgd_reaches_the_published_two_moons_values():
    moons = trained("moons", "sgd")["moons"]
    assert moons["loss"][0, -1] == pytest.approx(0.10809, rel=1e-3)
    assert moons["score.test_accuracy"][0, -1] == pytest.approx(0.970, rel=1e-3)
    assert moons["weights"][0] == 1185
    assert moons["path"].shape == (1, 201, 1185)


@pytest.mark.usefixtures("bundled_data")
@pytest.mark.parametrize("name", SMALL)
def test_rpgd_equals_spgd_with_one_candidate(name):
    random, steepest = (trained(name, each, small(name, n_p=1)) for each in ("rpgd", "spgd"))
    assert any(traces["accepted"].any() for traces in random.values())
    for task, traces in random.items():
        np.testing.assert_array_equal(traces["loss"], steepest[task]["loss"])


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_cell_is_unaffected_by_its_neighbours_even_if_they_diverge(optimizer):
    changes = {
        "functions.names": ["rosenbrock"],
        "functions.dimensions": [10],
        "functions.steps": 20,
    }
    together = trained("functions", optimizer, changes)["rosenbrock-10"]
    assert together["finite"].all() == (optimizer == "adam")
    seed = int(np.flatnonzero(together["finite"])[-1])
    alone = trained("functions", optimizer, changes | {"functions.seeds": [seed]})["rosenbrock-10"]
    np.testing.assert_allclose(alone["loss"][0], together["loss"][seed], rtol=1e-5)


def test_results_do_not_depend_on_the_number_of_workers():
    changes = small("moons", seeds=25, steps=20)  # More seeds than fit in one stack.
    one, three = (trained("moons", "spgd", changes, workers)["moons"] for workers in (1, 3))
    assert one["seed"].tolist() == list(range(25))
    for name in one.keys() - {"seconds"}:
        np.testing.assert_array_equal(one[name], three[name])


@pytest.mark.parametrize(("name", "optimum"), [("rastrigin", 0), ("ackley", 0), ("rosenbrock", 1)])
def test_value_and_gradient_vanish_at_the_optimum(name, optimum):
    x = torch.full((1, 5), float(optimum), requires_grad=True)
    value = FUNCTIONS[name](x)
    value.backward()
    assert value.item() == pytest.approx(0, abs=1e-6)
    assert not x.grad.any()


@pytest.mark.cuda
@pytest.mark.usefixtures("bundled_data")
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("name", ["moons", "tabular", "completion"])
def test_the_gpu_follows_the_cpu(name, optimizer):
    cpu, gpu = (trained(name, optimizer, small(name) | {"device": d}) for d in ("cpu", "cuda"))
    for task, traces in cpu.items():
        np.testing.assert_allclose(gpu[task]["loss"], traces["loss"], rtol=5e-3)
