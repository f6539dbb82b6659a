"""Finding the model behind an optimizer's weights, which PyTorch does not tell it about."""

import gc
from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel


def find_owners(params: Sequence[Tensor]) -> list[nn.Module]:
    """Every live module that holds one of `params`, at any depth.

    Asking the garbage collector spares users an argument that would be silently wrong to forget.
    Unlike a forward hook, it also finds modules that run compiled or through another method.
    """
    wanted = {id(param) for param in params if isinstance(param, nn.Parameter)}
    if not wanted:
        return []
    # type(), because isinstance would evaluate lazy proxies.
    modules = [each for each in gc.get_objects() if issubclass(type(each), nn.Module)]
    owners = []
    for module in modules:
        # A module whose __init__ failed has no parameters, and its own __getattr__ may recurse.
        with suppress(AttributeError, RecursionError):
            if not wanted.isdisjoint(map(id, module.parameters())):
                owners.append(module)
    return owners


class Replicas:
    """The processes that train copies of the same weights, and so must take the same decisions."""

    def __init__(self, owners: Sequence[nn.Module]) -> None:
        kinds = {kind for owner in owners for kind in type(owner).__mro__}
        if any(kind.__module__.startswith("torch.distributed.fsdp") for kind in kinds):
            raise NotImplementedError("phases cannot move weights that FSDP shards; use DDP")
        wrappers = (owner for owner in owners if isinstance(owner, DistributedDataParallel))
        self.group = next((wrapper.process_group for wrapper in wrappers), None)

    def broadcast_seed(self, seed: int | list[int]) -> int | list[int]:
        """The seed of rank 0, since ranks are often seeded differently on purpose."""
        shared = [seed]
        if self.group is not None:
            distributed.broadcast_object_list(shared, group=self.group, group_src=0)
        return shared[0]

    def all_reduce(self, losses: Tensor, device: torch.device) -> Tensor:
        """Each loss summed over the ranks' batches."""
        if self.group is not None:
            losses = losses.to(device, torch.promote_types(losses.dtype, torch.float32))
            distributed.all_reduce(losses, group=self.group)
        return losses
