import copy
import doctest
import math
from functools import partial

import pytest
import pytorch_optimizer
import torch
from optimizer_support import assert_identical, closures, descend, every, mlp, regression
from torch import nn
from torch.distributed import checkpoint
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from spgd import SPGD
from spgd.optim import baselines
from spgd.optim.baselines import Muon

BASES = {
    "plain": None,
    "adam": torch.optim.Adam,
    "momentum": partial(torch.optim.SGD, momentum=0.9, weight_decay=0.01),
}


@every
@pytest.mark.parametrize("base", BASES.values(), ids=list(BASES))
def test_with_no_offsets_it_is_its_base_with_groups_and_a_scheduler(make, base):
    def run(make_optimizer):
        model = mlp([3, 8, 8, 1], 0)
        groups = [{"params": model[0].parameters(), "lr": 0.01}, {"params": model[2].parameters()}]
        optimizer = make_optimizer(groups, lr=0.05)
        optimizer.add_param_group({"params": model[4].parameters()})
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=3, gamma=0.5)
        for _ in range(10):
            descend(optimizer, regression(model), 1)
            scheduler.step()
        return model.state_dict()

    assert_identical(run(partial(make, amp=0, iter_p=2, base=base)), run(base or torch.optim.SGD))


@every
def test_a_copy_goes_on_like_the_original_without_touching_it(make):
    model = mlp([3, 8, 1], 0)
    optimizer = make(model.parameters(), lr=0.01, amp=0.05, iter_p=2, base=torch.optim.Adam)
    descend(optimizer, regression(model), 5)
    twin_model, twin = copy.deepcopy((model, optimizer))
    assert descend(twin, regression(twin_model), 6) == descend(optimizer, regression(model), 6)


@every
def test_sparse_gradients_give_the_same_run_as_dense_ones(make):
    def run(sparse):
        torch.manual_seed(0)
        table = nn.Embedding(10, 2, sparse=sparse)
        optimizer = make(table.parameters(), lr=0.1, amp=0.1, iter_p=2, trigger=2, seed=0)
        descend(optimizer, lambda: table(torch.tensor([1, 1, 4])).square().sum(), 12)
        assert optimizer.phases > 0
        return table.weight

    torch.testing.assert_close(run(sparse=True), run(sparse=False))


@every
@pytest.mark.parametrize("seed", [0, [0, 1]], ids=["one", "stacked"])
def test_relative_offsets_follow_each_tensors_scale(make, seed):
    starts = [torch.tensor([[30.0], [40.0]]).repeat(1, 5000), torch.full((2, 5000), 0.01)]
    weights = [start.clone().requires_grad_() for start in starts]
    optimizer = make(weights, lr=0, amp=0.1, iter_p=1, relative=True, seed=seed)
    descend(optimizer, lambda: 0 * sum(weights).sum(dim=1 if seed else None), 2)
    spreads = torch.cat([(w - start).std(dim=1) for w, start in zip(weights, starts, strict=True)])
    scales = [30, 40] if seed else [math.hypot(30, 40) / math.sqrt(2)] * 2
    assert (spreads * math.sqrt(3) / 0.1).tolist() == pytest.approx([*scales, 0.01, 0.01], rel=0.05)


@every
def test_a_trigger_holds_phases_until_the_gradient_is_small(make):
    x = torch.ones(1, requires_grad=True)
    optimizer, phases = make([x], lr=0.25, amp=0, iter_p=3, trigger=0.1), []
    for _ in range(11):  # The gradient is 2, 1, 1/2, …, and first under 0.1 on step 5.
        descend(optimizer, lambda: x.square().sum(), 1)
        phases.append(optimizer.phases)
    assert phases == [0, 0, 0, 0, 0, 0, 1, 1, 1, 2, 2]


@every
def test_settings_that_would_be_ignored_are_refused(make):
    x, hyper = torch.ones(1, requires_grad=True), {"lr": 1, "amp": 1, "iter_p": 1}
    with pytest.raises(ValueError, match="weight_decay needs"):
        make([{"params": [x], "weight_decay": 0.1}], **hyper)
    with pytest.raises(ValueError, match="phases minimise"):
        make([x], base=partial(torch.optim.SGD, maximize=True), **hyper)
    with pytest.raises(ValueError, match="betas needs"):
        make([x], **hyper).load_state_dict(make([x], base=torch.optim.Adam, **hyper).state_dict())
    with pytest.raises(ValueError, match="not from SPGD"):
        make([x], **hyper).load_state_dict(torch.optim.SGD([x]).state_dict())


LIBRARY_BASES = {
    **{name: getattr(pytorch_optimizer, name) for name in ("GrokFastAdamW", "SPAM", "SaRA")},
    "schedule-free": pytorch_optimizer.ScheduleFreeAdamW,
    "lbfgs": partial(torch.optim.LBFGS, max_iter=3),
    "lookahead": lambda params, lr: pytorch_optimizer.Lookahead(torch.optim.Adam(params, lr), k=2),
    "muon": Muon,
}


@closures
@pytest.mark.parametrize("base", LIBRARY_BASES.values(), ids=list(LIBRARY_BASES))
def test_any_base_steps_as_it_does_alone_also_after_loading(base, kind_of_closure):
    def build(model):
        return SPGD(model.parameters(), 0.01, 0, 3, 2, base=base)

    alone, model = mlp([3, 8, 1], 0), mlp([3, 8, 1], 0)
    descend(base(alone.parameters(), lr=0.01), regression(alone), 8)
    first, second = build(model), build(model)
    descend(first, regression(model), 4, kind_of_closure)
    if base is pytorch_optimizer.SPAM:  # Its warm-up is not in its state_dict.
        second = first
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    descend(second, regression(model), 4, kind_of_closure)
    assert second.phases == 2
    assert_identical(model.state_dict(), alone.state_dict())


def test_a_base_that_wants_the_gradient_first_and_a_closure_too():
    base = partial(pytorch_optimizer.SAM, base_optimizer=torch.optim.SGD, rho=0.5)
    x = nn.Parameter(torch.ones(1))
    SPGD([x], 0.1, 0, 9, 1, base=base).step(lambda: x.square().sum())
    assert x.item() == pytest.approx(1 - 0.1 * 2 * 1.5)


def test_train_and_eval_reach_a_base_that_has_them():
    model = mlp([3, 8, 1], 0)
    assert not hasattr(SPGD(model.parameters(), 0.1, 0, 9, 1, base=torch.optim.Adam), "eval")
    optimizer = SPGD(model.parameters(), 0.1, 0, 9, 1, base=pytorch_optimizer.ScheduleFreeSGD)
    descend(optimizer, regression(model), 5)
    trained = model[0].weight.clone()
    optimizer.eval()
    assert not torch.allclose(model[0].weight, trained)
    optimizer.train()
    torch.testing.assert_close(model[0].weight, trained)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("base", BASES.values(), ids=list(BASES))
def test_torch_distributed_checkpoint_saves_and_resumes(base, tmp_path):
    def start():
        model = mlp([3, 8, 1], 0)
        return model, SPGD(model.parameters(), 0.01, 0.05, 2, 3, base=base, seed=1)

    def state(*both):
        return dict(
            zip(("model_state_dict", "optim_state_dict"), get_state_dict(*both), strict=True)
        )

    (model, optimizer), (twin_model, twin) = start(), start()
    descend(optimizer, regression(model), 5)
    checkpoint.save(state(model, optimizer), checkpoint_id=tmp_path)
    checkpoint.load(loaded := state(twin_model, twin), checkpoint_id=tmp_path)
    set_state_dict(twin_model, twin, **loaded)
    assert descend(twin, regression(twin_model), 6) == descend(optimizer, regression(model), 6)
    assert twin.phases == optimizer.phases == 5


def test_the_baselines_examples_hold():
    assert doctest.testmod(baselines) == (0, 4)
