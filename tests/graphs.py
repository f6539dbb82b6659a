"""A stand-in for CUDA graphs that runs on the CPU, and has their limits."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from spgd.testbeds import completion
from spgd.training import devices

READS_A_VALUE = {"_local_scalar_dense", "item", "nonzero", "masked_select", "equal", "is_nonzero"}


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class Graph(TorchDispatchMode):
    """Records kernels without their effects, and replays them on the same memory without Python."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.kernels, self.before = [], []

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        assert kernel.overloadpacket.__name__ not in READS_A_VALUE
        inputs = tensors((args, kwargs))
        if not kernel.is_view:
            self.before += [(each.data, each.clone()) for each in inputs if 0 not in each.stride()]
        result = kernel(*args, **kwargs or {})
        if not kernel.is_view:
            self.kernels.append((kernel, args, kwargs or {}, tensors(result)))
        return result

    @contextmanager
    def capture(self, stream):
        random_state = torch.get_rng_state()
        with self:
            yield
        torch.set_rng_state(random_state)
        for tensor, value in reversed(self.before):
            tensor.copy_(value)

    @torch.no_grad()
    def replay(self):
        Graph.replays += 1
        for kernel, args, kwargs, outputs in self.kernels:
            for output, value in zip(outputs, tensors(kernel(*args, **kwargs)), strict=True):
                output.data.copy_(value)


def standing_in(monkeypatch):
    stream = SimpleNamespace(wait_stream=lambda other: None, device="cpu")
    monkeypatch.setattr(devices, "records_graphs", lambda device: True)
    monkeypatch.setattr(Graph, "replays", 0)
    monkeypatch.setattr(completion, "suits_sparse_kernel", lambda factor: False)
    stand_ins = {"CUDAGraph": Graph, "graph": Graph.capture, "stream": nullcontext}
    stand_ins |= dict.fromkeys(["Stream", "current_stream"], lambda: stream)
    stand_ins |= dict.fromkeys(["get_sync_debug_mode", "set_sync_debug_mode"], lambda *mode: 0)
    for attribute, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, attribute, stand_in)
