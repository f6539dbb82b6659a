"""How large a cell's step is, and how many seeds can take it together."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.testing import assert_close

from spgd.optim.scoring import random_states
from spgd.optim.streams import stream_seed
from spgd.store.arrays import Arrays
from spgd.testbeds.core.network import Network
from spgd.testbeds.core.problem import Problem
from spgd.testbeds.core.testbed import Size
from spgd.testbeds.core.trees import tensors_in
from spgd.training.batches import batches
from spgd.training.data import parts, validation_split
from spgd.training.devices import seed_globally
from spgd.training.drivers import may_have_hooks
from spgd.training.outline import outline
from spgd.training.stacks import LARGEST_ENSEMBLE, width_for
from spgd.training.trainer import build_problem

COUNTED_EXACTLY = 100_000_000
MOST_HELD_BYTES = 2**28
"""An ensemble holds all its examples in memory."""
_CPU = torch.device("cpu")


def stacking(
    kind: type[Problem],
    setup: dict[str, Any],
    data: dict[int, Arrays],
    batch_size: int | None = None,
) -> dict[str, Any]:
    """`data` has each seed's arrays."""
    seed, arrays = next(iter(data.items()))
    if issubclass(kind, Network):
        network = _network_size(kind, setup, seed, arrays, batch_size)
        found = {"size": sum(network), "width": 1, "memory": network.memory()}
        if network.weights and (width := width_for(sum(network), LARGEST_ENSEMBLE)) > 1:
            # Whatever goes wrong, the model still trains, one seed at a time.
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                warnings.filterwarnings("error", ".*batching rule")
                return found | _try_ensemble(kind, setup, data, batch_size, width)
        return found
    if not kind.stacked:
        return {"size": 0, "width": 1}
    saved: dict[int, int] = {}

    def count(tensor: Tensor) -> Tensor | None:
        saved[tensor.data_ptr()] = tensor.numel()
        # While it is kept, no other gets its address. But all together may not fit.
        return tensor if sum(saved.values()) < COUNTED_EXACTLY else None

    def start(global_seed: int) -> Tensor:
        saved.clear()
        problem = build_problem(kind, setup, [seed], [arrays], _CPU, global_seed)
        for weight in problem.weights:
            count(weight.requires_grad_())
        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            loss = problem.objective(next(iter(problem.batches())))[0]
        return torch.cat([problem.snapshot().flatten(), loss.detach().flatten()]).nan_to_num()

    # What a problem draws from the global generators would depend on its neighbours' seeds.
    independent = torch.equal(start(0), start(1))
    size = sum(saved.values())
    return {"size": size, "width": width_for(size) if independent else 1}


def _network_size(
    kind: type[Network], setup: dict[str, Any], seed: int, arrays: Arrays, batch_size: int | None
) -> Size:
    """On the meta device, which allocates nothing. A model that cannot run there has no size."""
    saved: dict[int, torch.UntypedStorage] = {}

    def count(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        saved[id(storage)] = storage
        return tensor

    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        problem = build_problem(kind, setup, [seed], [arrays], torch.device("meta"))
        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            problem.loss(next(batches(problem, [seed], batch_size)))
        for weight in problem.weights:
            saved.pop(id(weight.untyped_storage()), None)
        activations = sum(storage.nbytes() for storage in saved.values()) // 4
        return Size(sum(weight.numel() for weight in problem.weights), activations)
    return Size()


def _try_ensemble(
    kind: type[Network],
    setup: dict[str, Any],
    data: dict[int, Arrays],
    batch_size: int | None,
    width: int,
) -> dict[str, Any]:
    """Nothing, or an error, unless a stack computes what its seeds would alone."""
    data = data if len(data) > 1 else data | {min(data) + 1: data[min(data)]}
    seeds = list(data)[:2]

    def build(*seeds: int) -> Any:
        return build_problem(kind, setup, [*seeds], [data[seed] for seed in seeds], _CPU)

    def may_be_held(arrays: Arrays) -> bool:
        network: Any = build_problem(kind, setup, seeds[:1], [arrays], _CPU)
        return _may_be_held(network, len(arrays["test_y"]), batch_size, width)

    first, arrays = build(seeds[0]), data[seeds[0]]
    in_trials = [validation_split(arrays, share=0)] if parts(arrays, "val") else []
    if not (_suits_a_stack(first, setup) and all(map(may_be_held, [arrays, *in_trials]))):
        return {}
    structure = _structure(first)
    if any(_structure(build(seed)) != structure for seed in data):
        return {}
    ensemble = build(*seeds)
    # A reference that torch does not know of would go on reading these, however faintly.
    for weight in (weight for each in ensemble.networks for weight in each.weights):
        weight.data = torch.full_like(weight, torch.nan)
    examples = outline([ensemble.train, ensemble.test])
    stacked = _first_step(ensemble, seeds, batch_size)
    if outline([ensemble.train, ensemble.test]) != examples:  # The model works in place on them.
        return {}
    for lane, seed in enumerate(seeds):
        alone = build(seed)
        for ours, own in zip(stacked, _first_step(alone, [seed], batch_size), strict=True):
            assert_close(ours[lane].view(own.shape), own, rtol=1e-3, atol=1e-5, check_dtype=False)
        if _structure(alone) != structure:
            return {}
    # An optimizer that averages its weights needs statistics to match, and so a model to itself.
    return {"width": width, "pure": not ensemble.buffers}


def _suits_a_stack(network: Network, setup: dict[str, Any]) -> bool:
    kinds = {weight.dtype for weight in network.weights}
    ordinary = all(each.requires_grad and not may_have_hooks(each) for each in network.weights)
    in_full = setup.get("precision", "float32") == "float32" and len(kinds) == 1
    return network.batches_are_rows and ordinary and in_full


def _may_be_held(network: Network, test_rows: int, batch_size: int | None, width: int) -> bool:
    """Whether its examples are always the same, fit, and are no more than a stack would read."""
    rows, copies = network.train_size, width if network.seeded_split else 1
    row_bytes = sum(each.nbytes for each in tensors_in(network.minibatch(torch.arange(1))))
    read_lazily = width * network.steps * (batch_size or rows)
    if rows > read_lazily or copies * (rows + test_rows) * row_bytes > MOST_HELD_BYTES:
        return False

    def read() -> Any:
        return outline([network.minibatch(torch.arange(rows)), *network.test_batches()])

    return _drawing_nothing(read) == read()


def _structure(network: Network) -> Any:
    """All of a model but the values of its parameters and buffers."""
    tensors = (*network.model.parameters(), *network.model.buffers())
    return outline([network.model, [x.shape for x in tensors]], tuple(map(id, tensors)))


def _first_step(problem: Problem, seeds: list[int], batch_size: int | None) -> list[Any]:
    """All that it computes or changes."""
    batch = next(batches(problem, seeds, batch_size))

    def step() -> list[Any]:
        loss, _, gradients = problem.loss_and_gradient(batch)
        with torch.no_grad(), problem.eval_mode():
            scores = list(map(torch.as_tensor, problem.scores().values()))
        return [loss, *gradients, *scores, *problem.modules()[0].buffers()]

    seed_globally(stream_seed(seeds[0], "dropout", 0), _CPU)
    return _drawing_nothing(step) if problem.stacked else step()


def _drawing_nothing(compute: Callable[[], Any]) -> Any:
    """What is drawn from the global generators would depend on a seed's neighbours."""
    before = outline([restore.args for restore in random_states({_CPU})])
    result = compute()
    if outline([restore.args for restore in random_states({_CPU})]) != before:
        raise RuntimeError("it draws random numbers")
    return result
