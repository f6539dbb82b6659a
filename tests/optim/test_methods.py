import copy
import doctest
import math
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from optimizer_support import busy_model, closures, descend, every, mlp, regression, scoring

from spgd import PGD, RPGD, SPGD
from spgd.optim import methods
from spgd.selfcheck.plain_loop import plain_loop


@closures
@pytest.mark.parametrize(("name", "kind"), [("rpgd", RPGD), ("spgd", SPGD)])
def test_one_model_follows_the_plain_loop(name, kind, kind_of_closure):
    ours, plain = mlp([3, 8, 1], 0), mlp([3, 8, 1], 0)
    hyper = {"lr": 0.05, "amp": 0.05, "iter_p": 3, "n_p": 5}
    optimizer = kind(ours.parameters(), seed=7, **hyper)
    losses = descend(optimizer, regression(ours), 40, kind_of_closure)
    expected, _, accepted = plain_loop(
        list(plain.parameters()), [regression(plain)] * 40, name, 7, **hyper
    )
    assert losses == pytest.approx(expected, rel=1e-4)
    assert 0 < accepted < 13
    assert (optimizer.phases, optimizer.accepted, optimizer.forward_evals) == (13, accepted, 78)


@pytest.mark.parametrize("noise", ["gaussian", "uniform"])
def test_pgd_draws_have_the_variance_of_the_uniform_candidates(noise):
    x = torch.zeros(100_000, requires_grad=True)
    descend(PGD([x], lr=0, amp=0.3, iter_p=1, noise=noise, seed=0), x.sum, 2)
    assert x.std().item() == pytest.approx(0.3 / math.sqrt(3), rel=0.01)
    assert (x.abs().max() <= 0.3) == (noise == "uniform")


@scoring
@closures
def test_scoring_leaves_batch_norm_and_dropout_as_under_sgd(make, kind_of_closure):
    plain = busy_model()
    plain_loop(list(plain.parameters()), [regression(plain)] * 6, "sgd", 0, lr=0.1)
    random_state = torch.get_rng_state()
    ours = busy_model()
    # Candidates this far away are all rejected, so any difference is a trace of scoring them.
    optimizer = make(ours.parameters(), lr=0.1, amp=100, iter_p=2)
    descend(optimizer, regression(ours), 6, kind_of_closure)
    assert (optimizer.phases, optimizer.accepted) == (2, 0)
    torch.testing.assert_close(ours.state_dict(), plain.state_dict(), rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)


@scoring
def test_ties_are_kept_because_all_points_share_their_dropout_masks(make):
    model = busy_model()
    optimizer = make(model.parameters(), lr=0.01, amp=0, iter_p=1)
    descend(optimizer, regression(model), 11)
    assert optimizer.accepted == 10


@scoring
@given(
    seeds=st.lists(st.integers(0, 2**32 - 1), min_size=1, max_size=4),
    amp=st.floats(0.01, 5),
    dtype=st.sampled_from([torch.float32, torch.bfloat16, torch.float16]),
    stacked=st.booleans(),
)
def test_a_phase_never_raises_the_loss_and_a_rejected_one_changes_nothing(
    make, seeds, amp, dtype, stacked
):
    seeds = seeds if stacked else seeds[:1]
    start = torch.randn(len(seeds), 3, generator=torch.Generator().manual_seed(seeds[0])).to(dtype)
    x = start.clone().requires_grad_()
    optimizer = make([x], lr=0, amp=amp, iter_p=1, seed=seeds if stacked else seeds[0])
    before, after = descend(optimizer, lambda: (x.float().square() - x.float().cos()).sum(1), 2)
    for cell, kept in enumerate(optimizer.accepted if stacked else [optimizer.accepted]):
        assert after[cell] <= before[cell]
        assert kept or torch.equal(x[cell], start[cell])


@scoring
@pytest.mark.parametrize("poison", [math.nan, -math.inf, math.inf])
def test_a_non_finite_candidate_never_wins(make, poison):
    x = torch.zeros(1, requires_grad=True)
    optimizer = make([x], lr=0, amp=1, iter_p=1, seed=0)
    losses = descend(optimizer, lambda: torch.where(x > 0, poison, x).sum(), 12)
    assert all(map(math.isfinite, losses))
    assert losses[-1] < 0


@scoring
@closures
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_interrupted_phase_restores_weights_and_buffers(make, kind_of_closure, dtype, error):
    model = busy_model().to(dtype)
    optimizer = make(model.parameters(), lr=0.1, amp=1, iter_p=1)
    descend(optimizer, regression(model), 1, kind_of_closure)
    before, calls = copy.deepcopy(model.state_dict()), iter(range(3))

    def loss():
        value = regression(model)()
        if next(calls) == 2:
            raise error
        return value

    with pytest.raises(error):
        descend(optimizer, loss, 1, kind_of_closure)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@every
@pytest.mark.parametrize(
    "options", [{}, {"base": torch.optim.Adam, "trigger": 1, "relative": True}]
)
def test_a_run_resumed_from_a_checkpoint_is_identical(make, options, tmp_path):
    model, resumed_model = mlp([3, 8, 1], 0), mlp([3, 8, 1], 1)
    optimizer = make(model.parameters(), lr=0.05, amp=0.05, iter_p=3, seed=5, **options)
    descend(optimizer, regression(model), 10)
    torch.save([model.state_dict(), optimizer.state_dict()], tmp_path / "checkpoint")
    resumed = make(resumed_model.parameters(), lr=1, amp=1, iter_p=99, base=options.get("base"))
    for target, state in zip(
        (resumed_model, resumed), torch.load(tmp_path / "checkpoint"), strict=True
    ):
        target.load_state_dict(state)
    assert descend(resumed, regression(resumed_model), 10) == descend(
        optimizer, regression(model), 10
    )
    assert (resumed.phases, resumed.accepted) == (optimizer.phases, optimizer.accepted)
    assert resumed.phases > 3


@every
def test_groups_have_their_own_amp_and_frozen_or_unused_weights_stay(make):
    loose, fixed = torch.zeros(5, requires_grad=True), torch.zeros(5, requires_grad=True)
    frozen, unused = torch.zeros(5), torch.zeros(5, requires_grad=True)
    groups = [{"params": [unused, loose, frozen]}, {"params": [fixed], "amp": 0}]
    descend(make(groups, lr=0, amp=1, iter_p=1), lambda: 0 * (loose + fixed).sum(), 2)
    assert loose.all()
    assert not torch.cat([fixed, frozen, unused]).any()


@every
@pytest.mark.parametrize("wrong", [{"lr": -1}, {"amp": -1}, {"amp": math.nan}, {"iter_p": 0}])
def test_an_impossible_argument_is_named(make, wrong):
    with pytest.raises(ValueError, match=f"^{next(iter(wrong))} must be"):
        make([torch.zeros(1, requires_grad=True)], **{"lr": 1, "amp": 1, "iter_p": 1} | wrong)


@every
def test_a_missing_closure_or_backward_is_an_error(make):
    x = torch.zeros(1, requires_grad=True)
    optimizer = make([x], lr=1, amp=1, iter_p=1)
    with pytest.raises(TypeError, match="needs a closure"):
        optimizer.step()
    with pytest.raises(RuntimeError, match=r"must call loss\.backward"):
        optimizer.step(lambda: x.sum().detach())
    with pytest.raises(RuntimeError, match="returned None"):
        optimizer.step(lambda: x.sum().backward())


def test_the_docstring_example_runs():
    outcome = doctest.testmod(methods)
    assert outcome.attempted > 0
    assert outcome.failed == 0


def test_training_imports_none_of_the_pipelines_libraries():
    code = (
        "import sys, spgd.running.node, spgd.training.trainer,"
        "spgd.testbeds.images, spgd.testbeds.completion;"
        "print(*{'pandas', 'sklearn', 'scipy', 'mlflow', 'dvc', 'ruamel'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_importing_the_optimizers_loads_nothing_beyond_torch():
    code = (
        "import sys, torch; before = set(sys.modules); from spgd import SPGD;"
        "new = {name.partition('.')[0] for name in set(sys.modules) - before};"
        "print(*new - sys.stdlib_module_names - {'torch'})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["spgd"]
