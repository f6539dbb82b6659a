"""The optimizers stay right without the parts of torch that are not documented."""

from contextlib import contextmanager, nullcontext
from functools import wraps

import pytest
import torch
from optimizer_support import assert_identical, busy_model, closures, descend, mlp, regression
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from spgd import SPGD
from spgd.optim import scoring
from spgd.optim.stepping import direct_step, take_step

FAR = {"lr": 0.1, "amp": 100, "iter_p": 2, "n_p": 3}


def test_torch_still_has_the_version_counter():
    assert torch.zeros(1).add_(1)._version == 1


@pytest.mark.parametrize("has_counter", [True, False])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("kind", ["backward", "by hand", "forward only", "stale"])
def test_gradients_written_in_place_are_noticed(monkeypatch, has_counter, sparse, kind):
    if not has_counter:
        monkeypatch.setattr(torch.Tensor, "_version", property())
        assert not hasattr(torch.zeros(1), "_version")
    table = nn.Embedding.from_pretrained(torch.zeros(1, 1), freeze=False, sparse=sparse)
    optimizer = SPGD(table.parameters(), lr=1, amp=0, iter_p=9, n_p=1)
    (100 * table(torch.tensor([0])).sum()).backward()

    def closure():
        if kind != "stale":
            optimizer.zero_grad(set_to_none=False)
        loss = (2 * table(torch.tensor([0]))).sum()  # Its gradient is the same at every step.
        if kind == "backward":
            loss.backward()
        if kind == "by hand":
            table.weight.grad.add_(*torch.autograd.grad(loss, table.weight))
        return loss.detach() if kind in ("backward", "by hand") else loss

    assert [optimizer.step(closure).item() for _ in range(4)] == [0, -4, -8, -12]


@closures
def test_a_frozen_backbone_is_restored_with_an_opaque_hook_handle(monkeypatch, kind_of_closure):
    @contextmanager
    def register(hook):
        with register_module_forward_pre_hook(hook):
            yield object()

    def run(make):
        head, backbone = mlp([3, 8, 1], 0), busy_model().requires_grad_(False)
        optimizer = make(head.parameters())
        descend(optimizer, lambda: regression(head)() + regression(backbone)(), 5, kind_of_closure)
        return backbone.state_dict()

    expected = run(lambda params: SPGD(params, **FAR | {"iter_p": 9}))
    monkeypatch.setattr(scoring, "register_module_forward_pre_hook", register)
    assert_identical(run(lambda params: SPGD(params, **FAR)), expected)


def test_no_hook_outlives_a_phase():
    model = busy_model()
    descend(SPGD(model.parameters(), **FAR), regression(model), 3)
    with register_module_forward_pre_hook(print) as handle:
        assert list(handle.hooks_dict_ref().values()) == [print]


class Counting(torch.optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {})
        self.events = []

    def step(self, closure=None):
        self.events.append("step")


def decorated(optimizer, hook):
    """As a library patches a class that torch has wrapped already."""
    step = type(optimizer).step
    type(optimizer).step = wraps(step)(lambda *args, **named: (hook(), step(*args, **named)))
    return nullcontext()


def replaced(optimizer, hook):
    step = optimizer.step
    optimizer.step = lambda **named: (hook(), step(**named))
    return nullcontext()


@pytest.mark.parametrize(
    "attach",
    [
        torch.optim.Optimizer.register_step_pre_hook,
        torch.optim.Optimizer.register_step_post_hook,
        lambda optimizer, hook: register_optimizer_step_pre_hook(hook),
        lambda optimizer, hook: register_optimizer_step_post_hook(hook),
        decorated,
        replaced,
    ],
)
def test_torchs_wrapper_of_step_is_skipped_only_if_nothing_else_would_run(attach):
    optimizer = type("Fresh", (Counting,), {})(params := [torch.zeros(1)])
    direct_step(optimizer)()
    assert optimizer.events == ["step"]
    with attach(optimizer, lambda *_: optimizer.events.append("hook")):
        take_step(optimizer, params, torch.zeros(()), pytest.fail, pytest.fail)
    assert sorted(optimizer.events) == ["hook", "step", "step"]
