from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import NO_CONTROLS, OPTIMIZERS, cells_of, train_cells, trained

from benchmarks.plain.models import plain_cell
from benchmarks.workspace import plain_task
from spgd.testbeds import completion
from spgd.testbeds.core.formulas import FUNCTIONS
from spgd.testbeds.core.problem import Problem
from spgd.training.data import cell_data
from spgd.training.stacks import LARGEST_STACK, Stack, arrange
from spgd.training.trainer import build_driver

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
        f"{name}.{key}": value
        for key, value in ({"seeds": SEEDS} | SMALL.get(name, {}) | more).items()
    }


@pytest.mark.usefixtures("bundled_data")
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("name", SMALL)
def test_the_stacked_loop_matches_a_plain_loop(name, optimizer):
    changes = small(name) | {"functions.rosenbrock.lr": 1e-4, "functions.rosenbrock.amp": 0.3}
    for cells in cells_of(name, optimizer, changes).values():
        ours = train_cells(cells)
        for cell, each in enumerate(cells):
            expected = plain_cell(name, plain_task(each), cell_data(each), optimizer, each.seed)
            losses, norms, accepted = expected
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
    moons = trained("moons", "sgd", {"moons.steps": 2000})["moons"]
    assert moons["loss"][0, -1] == pytest.approx(0.10809, rel=1e-3)
    assert moons["score.test_accuracy"][0, -1] == pytest.approx(0.970, rel=1e-3)
    assert moons["weights"][0] == 1185
    assert moons["path"][0].shape == (201, 1185)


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
    np.testing.assert_array_equal(alone["loss"][0], together["loss"][seed])


@pytest.mark.usefixtures("bundled_data")
@pytest.mark.parametrize("optimizer", ["adam", "rpgd", "spgd"])
@pytest.mark.parametrize("name", SMALL)
def test_a_cell_has_the_same_bits_in_any_company(name, optimizer):
    seeds = [7, 2, 31, 0, 1, 12]
    together = trained(name, optimizer, small(name, seeds=seeds, steps=15))
    for some in ([31], [12, 1]):
        for task, traces in trained(name, optimizer, small(name, seeds=some, steps=15)).items():
            for trace in traces.keys() - {"seconds"}:
                expected = together[task][trace][[seeds.index(seed) for seed in some]]
                np.testing.assert_array_equal(traces[trace], expected, err_msg=trace)


@pytest.mark.usefixtures("bundled_data")
@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("functions", {}),
        ("completion", {"ridge": 50}),
        ("convex", {}),
        ("saddle", {}),
        ("moons", {"hidden": []}),
        ("moons", {"samples": 11_000, "hidden": [48, 40]}),  # Several blocks, and oneDNN.
        ("tabular", {"datasets": ["wine", "digits"]}),
    ],
)
def test_written_gradients_match_autograd(name, more):
    for cells in cells_of(name, "sgd", small(name, **more)).values():
        stack = arrange(cells)[0]
        problem = build_driver(
            stack, list(map(cell_data, stack.cells)), torch.device("cpu")
        ).problem
        if name == "saddle":  # On both sides of each well's rim.
            problem.weights[0] += torch.linspace(-2, 2, len(stack.lanes))[:, None]
        written = problem.loss_and_gradient(None)
        torch.testing.assert_close(
            written, Problem.loss_and_gradient(problem, None), rtol=1e-4, atol=1e-6
        )


@pytest.mark.usefixtures("bundled_data")
@pytest.mark.parametrize("rank", [1, 5, 17])
def test_the_sparse_kernel_scores_candidates_as_indexing_does(rank, monkeypatch):
    (cells,) = cells_of("completion", "sgd", small("completion", ridge=50, rank=rank)).values()
    stack = Stack([replace(cell, width=5) for cell in cells])
    problem = build_driver(stack, list(map(cell_data, cells)), torch.device("cpu")).problem
    points = torch.randn(7, *problem.position.shape, generator=torch.Generator().manual_seed(0))
    for batch in (None, problem.minibatch(torch.arange(50).view(5, 10))):
        with monkeypatch.context() as patch:
            patch.setattr(completion, "suits_sparse_kernel", lambda factor: False)
            expected = Problem.objective_at(problem, batch, points)
        torch.testing.assert_close(problem.objective_at(batch, points), expected)


@settings(max_examples=10)
@given(st.lists(st.integers(0, 999), min_size=1, max_size=100, unique=True), st.integers(2, 9000))
def test_stacks_hold_every_seed_once_and_stay_small(seeds, dimension):
    changes = {"functions.seeds": seeds, "functions.dimensions": [dimension]}
    (cells,) = cells_of("functions", "sgd", changes | {"functions.names": ["ackley"]}).values()
    stacks = arrange(cells)
    assert sorted(cell.seed for stack in stacks for cell in stack.cells) == sorted(seeds)
    assert all(stack.lanes[cell.lane] is cell for stack in stacks for cell in stack.cells)
    assert cells[0].width * cells[0].size <= LARGEST_STACK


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
