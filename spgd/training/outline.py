"""An object's whole state as plain data, to tell whether two are alike or one has changed."""

import hashlib
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor
from torch.optim import Optimizer

PLAIN = (bool, int, float, str, bytes, type(None))


def outline(value: Any, within: tuple[int, ...] = ()) -> Any:
    """All that can be reached from a value, as plain data that is the same in every process.

    The objects whose ids are `within` count only by their place there.
    """
    if type(value) in PLAIN:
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
            return sorted((outline(item, within) for item in value.items()), key=repr)
        case set():
            return sorted((outline(item, within) for item in value), key=repr)
        case list() | tuple():
            return [outline(item, within) for item in value]
        case Optimizer():
            # Loading adds to the defaults, and hooks are numbered across the process.
            own = {k: v for k, v in vars(value).items() if v is not None and k != "defaults"}
            own = {k: v for k, v in own.items() if not isinstance(v, WeakSet)}
            hooks = {k: list(v.values()) for k, v in own.items() if k.endswith("_hooks")}
            return outline(own | hooks, within)
        case FunctionType():
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return [value.__qualname__, value.__code__.co_firstlineno, outline(cells, within)]
        case type() | ModuleType():
            return value.__name__
    parts = value.__reduce_ex__(2)
    listed = (list(part) if hasattr(part, "__next__") else part for part in parts)
    return parts if isinstance(parts, str) else outline(list(listed), within)
