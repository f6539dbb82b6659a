"""Tensors, wherever they lie in the lists and dicts of a batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor


def tensors_in(batch: Any) -> Iterator[Tensor]:
    if isinstance(batch, Tensor):
        yield batch
    elif isinstance(batch, Mapping | list | tuple):
        for each in batch.values() if isinstance(batch, Mapping) else batch:
            yield from tensors_in(each)


def mapped(change: Callable[[Tensor], Tensor], batch: Any) -> Any:
    if isinstance(batch, Tensor):
        return change(batch)
    if isinstance(batch, Mapping):
        return {name: mapped(change, each) for name, each in batch.items()}
    return [mapped(change, each) for each in batch] if isinstance(batch, list | tuple) else batch


def moved(batch: Any, device: torch.device) -> Any:
    return mapped(lambda tensor: tensor.to(device), batch)


def joined(batches: Sequence[Any], join: Callable[..., Tensor] = torch.cat) -> Any:
    """Laid out like each of them, and by default with the rows of all."""
    return _laid_out(map(join, zip(*map(tensors_in, batches), strict=True)), batches[0])


def unbound(batch: Any) -> list[Any]:
    """One like it for each index of axis 0."""
    parts = zip(*map(torch.unbind, tensors_in(batch)), strict=True)
    return [_laid_out(iter(each), batch) for each in parts]


def _laid_out(tensors: Iterator[Tensor], like: Any) -> Any:
    return mapped(lambda _: next(tensors), like)
