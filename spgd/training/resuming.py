"""Saving training and going on from there, but only if an optimizer then is what it was."""

import io
import pickle
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from spgd.store.checkpoints import packed
from spgd.store.digests import digest
from spgd.training.drivers import Driver
from spgd.training.outline import PLAIN, outline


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
            if saved["digest"] in (None, digest(outline(optimizer))):
                continue
        except Exception as error:
            raise CannotResume from error
        raise CannotResume


def _optimizer_state(optimizer: Optimizer) -> dict[str, Any]:
    return {
        "state_dict": packed(optimizer.state_dict()),
        # Such as a count of steps.
        "attributes": {name: x for name, x in vars(optimizer).items() if type(x) in PLAIN},
        "digest": digest(outline(optimizer)),
    }


def _tensors(driver: Driver) -> list[Tensor]:
    buffers = (buffer for module in driver.problem.modules() for buffer in module.buffers())
    return [each.detach() for each in (*driver.problem.weights, *buffers)]
