"""Scoring candidates changes nothing else, and closures of every kind get their gradients."""

import random
import warnings

import numpy as np
import pytest
import torch
from optimizer_support import (
    X,
    assert_identical,
    busy_model,
    closures,
    descend,
    every,
    mlp,
    regression,
    scoring,
)
from torch import nn

# Candidates this far away are all rejected, so any difference from SGD is a trace of scoring them.
FAR = {"lr": 0.1, "amp": 100, "iter_p": 2}


class Awkward(nn.Module):
    """Runs through another method than forward, with buffers of every kind."""

    def __init__(self):
        super().__init__()
        self.net = busy_model()
        self.register_buffer("in_place", torch.zeros(1))
        self.register_buffer("replaced", torch.zeros(1))
        self.register_buffer("late", None)
        self.register_buffer("growing", torch.zeros(0))
        self.calls = 0
        self.register_buffer("expanded", torch.ones(1).expand(3), persistent=False)
        self.register_buffer("sparse", torch.eye(3).to_sparse(), persistent=False)

    def loss(self):
        self.calls += 1
        self.growing.resize_(self.calls).fill_(self.calls)
        if self.calls > 2:
            self.late = torch.ones(1) + (0 if self.late is None else self.late)
        self.in_place += random.random()
        self.replaced = self.replaced + np.random.rand()
        return regression(self.net, X * self.expanded)()


@scoring
@closures
def test_buffers_and_random_states_end_as_under_sgd(make, kind_of_closure):
    def run(make_optimizer, kind):
        random.seed(0)
        np.random.seed(0)
        model, outsider = Awkward(), busy_model()
        optimizer = make_optimizer(model.parameters())
        descend(optimizer, lambda: model.loss() + regression(outsider)(), 5, kind)
        outside_gradients = [param.grad for param in outsider.parameters()]
        draws = [random.random(), np.random.rand(), torch.rand(1)]
        return model.state_dict(), outsider.state_dict(), outside_gradients, draws

    expected = run(lambda params: torch.optim.SGD(params, lr=0.1), "usual")
    assert_identical(run(lambda params: make(params, **FAR), kind_of_closure), expected)


@scoring
def test_buffers_that_scoring_adds_replaces_or_deletes_are_put_back(make):
    model = mlp([3, 8, 1], 0)
    model.register_buffer("deleted", torch.ones(1))
    model.register_buffer("transient", torch.ones(1), persistent=False)
    model.register_buffer("empty", None)
    buffers, saved = dict(model.named_buffers()), set(model.state_dict())

    def score():
        del model.deleted
        model.transient = model.empty = torch.zeros(1)
        model.register_buffer("added", torch.zeros(1))
        return regression(model)()

    optimizer = make(model.parameters(), **FAR)
    for _ in range(3):
        optimizer.step(regression(model), score)
    assert_identical(dict(model.named_buffers()), buffers)
    assert (set(model.state_dict()), model.empty, hasattr(model, "added")) == (saved, None, False)


@scoring
def test_modules_that_were_never_initialized_are_ignored(make):
    class Wrapper(nn.Module):
        def __getattr__(self, name):
            return getattr(self.inner, name)

    _alive = [kind.__new__(kind) for kind in (nn.Linear, Wrapper)]
    model = mlp([3, 8, 1], 0)
    optimizer = make(model.parameters(), **FAR)
    descend(optimizer, regression(model), 3)
    assert optimizer.phases == 1


@scoring
def test_gradients_accumulated_before_the_step_are_kept(make):
    def run(make_optimizer):
        model = busy_model()
        optimizer = make_optimizer(model.parameters())

        def last_part():
            loss = regression(model, X[16:])()
            loss.backward()
            return loss

        for _ in range(5):
            optimizer.zero_grad()
            regression(model, X[:16])().backward()
            optimizer.step(last_part)
        return model.state_dict()

    expected = run(lambda params: torch.optim.SGD(params, lr=0.1))
    assert_identical(run(lambda params: make(params, **FAR)), expected)


@scoring
@pytest.mark.parametrize("kind_of_closure", ["with scorer", "forward only"])
def test_candidates_are_scored_without_a_graph(make, kind_of_closure):
    x, graphs = torch.ones(2, requires_grad=True), []

    def loss():
        graphs.append(torch.is_grad_enabled())
        return x.square().sum()

    descend(make([x], lr=0.1, amp=1, iter_p=1), loss, 2, kind_of_closure)
    assert graphs == [True, *[False] * 5, True]


@every
@pytest.mark.parametrize("calls_backward", [False, True])
def test_gradients_that_are_zeroed_in_place_are_neither_missed_nor_doubled(make, calls_backward):
    x = torch.ones(1, requires_grad=True)
    x.grad = torch.tensor([100.0])
    optimizer = make([x], lr=0.25, amp=0, iter_p=2)

    def closure():
        optimizer.zero_grad(set_to_none=False)
        loss = x.square().sum()
        if calls_backward:
            loss.backward()
        return loss

    assert [optimizer.step(closure).item() for _ in range(4)] == [1, 1 / 4, 1 / 16, 1 / 64]


@every
def test_a_forward_only_closure_ignores_stale_gradients(make):
    x = torch.ones(1, requires_grad=True)
    x.grad = torch.tensor([100.0])
    make([x], lr=0.25, amp=0, iter_p=2).step(lambda: x.square().sum())
    assert x.item() == 0.5


@every
@closures
def test_autocast_around_the_step_equals_autocast_inside_the_closure(make, kind_of_closure):
    def run(around):
        model = mlp([3, 8, 1], 0)
        optimizer = make(model.parameters(), lr=0.01, amp=0.1, iter_p=1, seed=0)
        autocast = torch.autocast("cpu", torch.bfloat16)
        for _ in range(12):
            if around:
                autocast(descend)(optimizer, regression(model), 1, kind_of_closure)
            else:
                descend(optimizer, autocast(regression(model)), 1, kind_of_closure)
        return model.state_dict(), optimizer.accepted

    assert_identical(run(around=True), run(around=False))


@every
@pytest.mark.parametrize("compiled", ["model", "in place", "closure"])
@pytest.mark.filterwarnings("error:Using `torch.compile")
def test_a_compiled_model_trains_like_the_eager_one(make, compiled):
    def run(compiled):
        torch.compiler.reset()
        model, options = busy_model(), {"backend": "aot_eager", "fullgraph": True}
        loss = regression(torch.compile(model, **options) if compiled == "model" else model)
        if compiled == "in place":
            model.compile(backend="aot_eager")
        if compiled == "closure":
            loss = torch.compile(loss, **options)
        optimizer = make(model.parameters(), lr=0.05, amp=0.1, iter_p=2, seed=0)
        descend(optimizer, loss, 4, "forward only")
        with torch.compiler.set_stance("fail_on_recompile"):
            descend(optimizer, loss, 6, "forward only")
        return model.state_dict()

    torch.testing.assert_close(run(compiled), run(None))


@pytest.mark.cuda
@scoring
def test_on_a_gpu_a_phase_waits_once_and_leaves_no_trace(make):
    plain = busy_model().cuda()
    descend(torch.optim.SGD(plain.parameters(), lr=0.1), regression(plain), 3)
    model = busy_model().cuda()
    optimizer, loss = make(model.parameters(), **FAR), regression(model)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            for _ in range(3):
                optimizer.step(loss)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(each.message) for each in caught) == 1
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


@scoring
@pytest.mark.parametrize("returns", ["a reused tensor", "a float"])
def test_however_the_loss_is_returned_a_worse_point_is_rejected(make, returns):
    x, total = torch.zeros(3, dtype=torch.float64, requires_grad=True), torch.zeros(()).double()
    optimizer = make([x], lr=0, amp=0.01, iter_p=1)

    def closure():
        optimizer.zero_grad()
        loss = 1e6 + x.square().sum()
        loss.backward()
        return loss.item() if returns == "a float" else total.copy_(loss.detach())

    for _ in range(5):
        optimizer.step(closure)
    assert (optimizer.phases, optimizer.accepted) == (4, 0)
