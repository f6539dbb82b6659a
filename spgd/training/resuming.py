"""Saving training and going on from there, but only if an optimizer then is what it was."""

import hashlib
import io
import pickle
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor
from torch.optim import Optimizer

from spgd.store.checkpoints import packed
from spgd.store.digests import digest
from spgd.training.drivers import Driver

_PLAIN = (bool, int, float, str, bytes, type(None))


class CannotResume(Exception):
    """The optimizer remembers something that its `state_dict` does not bring back."""


def driver_state(driver: Driver) -> dict[str, Any] | None:
    if not (driver.problem.pure or driver.problem.resumable):
        return None
    try:
        optimizers = list(map(_optimizer_state, driver.optimizers))
    except (TypeError, AttributeError, RecursionError, pickle.PickleError):
        return None  # It holds something that cannot be looked into.
    return {"tensors": [each.clone() for each in _tensors(driver)], "optimizers": optimizers}


def restore_driver(driver: Driver, state: dict[str, Any]) -> None:
    for tensor, saved in zip(_tensors(driver), state["tensors"], strict=True):
        tensor.copy_(saved)
    for optimizer, saved in zip(driver.optimizers, state["optimizers"], strict=True):
        try:
            content = io.BytesIO(saved["state_dict"].numpy().tobytes())
            optimizer.load_state_dict(torch.load(content, "cpu", weights_only=True))
            vars(optimizer).update(saved["attributes"])
            if saved["digest"] in (None, digest(_outline(optimizer, ()))):
                continue
        except Exception as error:
            raise CannotResume from error
        raise CannotResume


def _optimizer_state(optimizer: Optimizer) -> dict[str, Any]:
    return {
        "state_dict": packed(optimizer.state_dict()),
        # Such as a count of steps.
        "attributes": {name: x for name, x in vars(optimizer).items() if type(x) in _PLAIN},
        "digest": digest(_outline(optimizer, ())),
    }


def _tensors(driver: Driver) -> list[Tensor]:
    buffers = (buffer for module in driver.problem.modules() for buffer in module.buffers())
    return [each.detach() for each in (*driver.problem.weights, *buffers)]


def _outline(value: Any, within: tuple[int, ...]) -> Any:
    """All that can be reached from a value, as plain data that is the same in every process."""
    if type(value) in _PLAIN:
        return repr(value)
    if id(value) in within:
        return within.index(id(value))
    within += (id(value),)
    match value:
        case Tensor():
            numbers = value.detach().to_dense().cpu().flatten().contiguous().view(torch.uint8)
            return [
                str(value.dtype),
                *value.shape,
                hashlib.sha256(numbers.numpy().data).hexdigest(),
            ]
        case Mapping():
            return sorted((_outline(item, within) for item in value.items()), key=repr)
        case set():
            return sorted((_outline(item, within) for item in value), key=repr)
        case list() | tuple():
            return [_outline(item, within) for item in value]
        case Optimizer():
            # Loading adds to the defaults, and hooks are numbered across the process.
            own = {k: v for k, v in vars(value).items() if v is not None and k != "defaults"}
            own = {k: v for k, v in own.items() if not isinstance(v, WeakSet)}
            hooks = {k: list(v.values()) for k, v in own.items() if k.endswith("_hooks")}
            return _outline(own | hooks, within)
        case FunctionType():
            return [_outline(cell.cell_contents, within) for cell in value.__closure__ or ()]
        case type() | ModuleType():
            return value.__name__
    parts = value.__reduce_ex__(2)
    listed = (list(part) if hasattr(part, "__next__") else part for part in parts)
    return parts if isinstance(parts, str) else _outline(list(listed), within)
