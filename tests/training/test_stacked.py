from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import NO_CONTROLS, OPTIMIZERS, plan, prepared, trained

from benchmarks.plain.models import plain_cell
from spgd.testbeds.core.formulas import FUNCTIONS
from spgd.testbeds.core.problem import Problem
from spgd.training.stacks import LARGEST_STACK, arrange

SEEDS = [3, 0, 11]
SMALL = {
    "functions": {"dimensions": [3], "steps": 25},
    "moons": {"steps": 60, "iter_p": 7},
    "tabular": {"datasets": ["wine"], "steps": 60, "iter_p": 7},
    "completion": {"steps": 40, "init_std": 0.1},
    "convex": {"steps": 40, "iter_p": 3},
}


def small(name, **more):
    return NO_CONTROLS | {
        f"{name}.{key}": value for key, value in ({"seeds": SEEDS} | SMALL[name] | more).items()
    }


@pytest.mark.usefixtures("bundled_data")
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("name", SMALL)
def test_the_stacked_loop_matches_a_plain_loop(name, optimizer):
    changes = small(name) | {"functions.rosenbrock.lr": 1e-4, "functions.rosenbrock.amp": 0.3}
    data, traces = prepared(name, changes), trained(name, optimizer, changes)
    for task in plan(changes)[f"train/{name}-{optimizer}"]["tasks"]:
        ours = traces[task["name"]]
        for cell, seed in enumerate(SEEDS):
            arrays = data[f"{task['data']}/{seed}"]
            losses, norms, accepted = plain_cell(name, task, arrays, optimizer, seed)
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


@pytest.mark.usefixtures("bundled_data")
@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("functions", {}),
        ("completion", {"ridge": 50}),
        ("moons", {"hidden": []}),
        ("moons", {"samples": 11_000, "hidden": [48, 40]}),  # Several blocks, and oneDNN.
        ("tabular", {"datasets": ["wine", "digits"]}),
    ],
)
def test_written_gradients_match_autograd(name, more):
    job = plan(small(name, **more))[f"train/{name}-sgd"]
    for stack in arrange(job, prepared(name, small(name, **more)))[0]:
        problem = replace(stack, seeds=[1, 2], data=stack.data[:1] * 2).build(torch.device("cpu"))
        written = problem.loss_and_gradient(None)
        torch.testing.assert_close(
            written, Problem.loss_and_gradient(problem, None), rtol=1e-4, atol=1e-6
        )


@given(st.lists(st.integers(0, 999), min_size=1, max_size=600, unique=True), st.integers(2, 9000))
def test_stacks_hold_every_seed_once_and_stay_small(seeds, dimension):
    changes = {"functions.seeds": seeds, "functions.dimensions": [dimension]}
    job = plan(changes | NO_CONTROLS | {"functions.names": ["ackley"]})["train/functions-sgd"]
    stacks, _ = arrange(job, {})
    assert [seed for stack in stacks for seed in stack.seeds] == seeds
    assert max(stack.size for stack in stacks) <= LARGEST_STACK["cpu"]


@pytest.mark.parametrize(("seeds", "expected"), [(5, "cpu"), (50, "cuda")])
def test_auto_takes_a_gpu_only_for_work_that_fills_it(monkeypatch, seeds, expected):
    changes = NO_CONTROLS | {"device": "auto", "moons.seeds": seeds}
    job, asked = plan(changes)["train/moons-sgd"], []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: not asked.append(True))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    stacks, device = arrange(job, prepared("moons", changes))
    assert (device.type, len(stacks)) == (expected, 2 if expected == "cpu" else 1)
    assert bool(asked) == (expected == "cuda")


@pytest.mark.parametrize(("name", "optimum"), [("rastrigin", 0), ("ackley", 0), ("rosenbrock", 1)])
def test_value_and_gradient_vanish_at_the_optimum(name, optimum):
    value, gradient = FUNCTIONS[name].value_and_gradient(torch.full((1, 5), float(optimum)))
    assert value.item() == pytest.approx(0, abs=1e-6)
    assert not gradient.any()


@pytest.mark.cuda
@pytest.mark.usefixtures("bundled_data")
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("name", ["moons", "tabular", "completion"])
def test_the_gpu_follows_the_cpu(name, optimizer):
    cpu, gpu = (trained(name, optimizer, small(name) | {"device": d}) for d in ("cpu", "cuda"))
    for task, traces in cpu.items():
        np.testing.assert_allclose(gpu[task]["loss"], traces["loss"], rtol=5e-3)
