"""The problem of any ordinary `nn.Module`. A testbed plugs in its model, batches and objective."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional

from spgd.errors import UserError, explain
from spgd.optim.precision import has_fast_bfloat16
from spgd.store.loading import recorder
from spgd.store.reads import noting_reads
from spgd.testbeds.core.problem import LossAndGradient, Problem

Batch = Sequence[Any]
"""The model's arguments, and last the targets."""


class Objective(NamedTuple):
    """Both parts take a model's outputs and the targets."""

    loss: Callable[[Any, Any], Tensor]
    """The mean over a batch."""
    scores: Callable[[Any, Any], dict[str, Any]] | None = None
    """Gets the whole test part at once, since a score such as R² is no mean over batches."""


def accuracy(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    return {"test_accuracy": (logits.argmax(dim=1) == labels).double().mean()}


CLASSIFICATION = Objective(functional.cross_entropy, accuracy)
_in_use: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
"""The weights of every model that this process has built and still holds."""


class Network(Problem):
    """A subclass sets up its data and `steps`, and then calls this constructor."""

    stacked = False
    resumable = True

    def __init__(
        self,
        build: Callable[[], nn.Module],
        objective: Objective,
        device: torch.device,
        precision: str = "float32",
        compile: bool = False,
        output_shape: tuple[int, ...] | None = None,
    ) -> None:
        """`output_shape` is what the model must return for each example, if that is known."""
        self.criterion, self.device = objective, device
        self.precision, self.compiles = precision, compile
        # Weights are drawn on the CPU, so that every device starts from the same.
        with noting_reads(recorder.sources), device if device.type == "meta" else nullcontext():
            self.model = build()
        if not isinstance(self.model, nn.Module):
            raise UserError(f"model: got {type(self.model).__name__}; allowed: a torch.nn.Module")
        self._try_model(output_shape)
        if not self.model.training:  # Otherwise a part that was put into eval mode stays there.
            self.model.train()
        self.weights = list(self.model.to(device).parameters())
        for weight in (weight for weight in self.weights if weight.requires_grad):
            if id(weight) in _in_use:
                raise UserError(
                    f"model: {type(self.model).__name__} has weights that an earlier run has "
                    "trained; build all of it anew at each call, or deepcopy what is shared"
                )
        _in_use.update({id(weight): weight for weight in self.weights})

    @abstractmethod
    def test_batches(self, size: int | None = None) -> Iterable[Batch]:
        """The test part, in batches of that size, or by default of one that suits it."""

    def loss(self, batch: Batch | None) -> Tensor:
        """In float32, unless it is differentiated: bfloat16 is too coarse to rank nearby points."""
        *inputs, targets = batch or self.minibatch(torch.arange(self.train_size))
        return self.criterion.loss(self._outputs(inputs), targets).reshape(1)

    def loss_and_gradient(self, batch: Batch | None) -> LossAndGradient:
        return self._differentiate(self._reduced_objective, batch)

    def compiled_gradient(self) -> Callable[[Batch], LossAndGradient] | None:
        if not self.compiles:
            return None
        # Without this option, kernels are chosen by timing, and reruns round differently.
        options: dict[str, Any] = {"deterministic": True}
        compiled = torch.compile(self._reduced_objective, dynamic=False, options=options)
        largest = 0

        def gradient(batch: Batch) -> LossAndGradient:
            nonlocal largest
            largest = max(largest, rows := len(batch[-1]))
            # An epoch's last, smaller batch is not worth the wait.
            forward = compiled if rows == largest else self._reduced_objective
            return self._differentiate(forward, batch)

        return gradient

    def scores(self) -> dict[str, Tensor]:
        total, rows, kept = torch.zeros((), dtype=torch.float64, device=self.device), 0, []
        for *inputs, targets in self.test_batches():
            with self._autocast():
                outputs = self._outputs(inputs)
            size = len(next(tensors_in([targets, inputs])))
            total += size * self.criterion.loss(outputs, targets).reshape(())
            rows += size
            kept += [(outputs, targets)] if self.criterion.scores else []
        scores = {"test_loss": total / rows}
        if self.criterion.scores:
            outputs, targets = _joined(kept)
            if all(each.isfinite().all() for each in tensors_in(outputs)):
                return scores | self.criterion.scores(outputs, targets)
            # It has diverged. A library's metric would stop the study over that.
            names = self.criterion.scores(_mapped(torch.zeros_like, outputs), targets)
            return dict.fromkeys([*scores, *names], total * torch.nan)
        return scores

    def _outputs(self, inputs: Sequence[Any]) -> Any:
        outputs = self.model(*inputs)
        outputs = getattr(outputs, "logits", outputs)  # Such as GoogLeNet's, or Hugging Face's.
        return outputs.float() if getattr(outputs, "dtype", None) == torch.bfloat16 else outputs

    def _reduced_objective(self, batch: Batch) -> tuple[Tensor, Tensor]:
        with self._autocast():
            return self.objective(batch)

    def _autocast(self) -> Any:
        if self.precision == "float32":
            return nullcontext()
        # A CUDA graph must convert the weights at each replay, so nothing may be cached.
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)

    @torch.no_grad()
    def _try_model(self, output_shape: tuple[int, ...] | None) -> None:
        """Where it was built, since this also draws the weights of lazy modules."""
        *inputs, targets = next(iter(self.test_batches(2)))
        home = next((weight.device for weight in self.model.parameters()), None)
        if not home:
            raise UserError(f"model: {type(self.model).__name__} has no parameters")
        name = type(self.model).__name__
        try:
            with self.eval_mode(), warnings.catch_warnings(action="ignore"):
                outputs = self._outputs(moved(inputs, home))
        except Exception as error:
            shapes = ", ".join(str((*x.shape,)) for x in inputs if isinstance(x, Tensor))
            raise UserError(
                f"model: {name} fails on a batch of shape {shapes}: {explain(error)}"
            ) from error
        found = (*outputs.shape,) if isinstance(outputs, Tensor) else type(outputs).__name__
        if output_shape and found != (wanted := (len(targets), *output_shape)):
            raise UserError(f"model: {name} returns {found}; allowed: a tensor of shape {wanted}")


def chosen_precision(setting: str, device: torch.device, large_batch: bool) -> str:
    """On a small batch, a CPU spends more on converting the weights than bfloat16 saves."""
    if setting != "auto":
        return setting
    pays = device.type == "cuda" or (device.type == "cpu" and large_batch)
    return "bfloat16" if pays and has_fast_bfloat16(device) else "float32"


def moved(batch: Any, device: torch.device) -> Any:
    return _mapped(lambda tensor: tensor.to(device), batch)


def tensors_in(batch: Any) -> Iterator[Tensor]:
    """Wherever they lie in its lists and dicts."""
    if isinstance(batch, Tensor):
        yield batch
    elif isinstance(batch, Mapping | list | tuple):
        for each in batch.values() if isinstance(batch, Mapping) else batch:
            yield from tensors_in(each)


def _mapped(change: Callable[[Tensor], Tensor], batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return {name: _mapped(change, each) for name, each in batch.items()}
    if isinstance(batch, list | tuple):
        return [_mapped(change, each) for each in batch]
    return change(batch) if isinstance(batch, Tensor) else batch


def _joined(batches: list[Any]) -> Any:
    """Laid out like each of them, with the rows of all."""
    columns = map(torch.cat, zip(*map(tensors_in, batches), strict=True))
    return _mapped(lambda _: next(columns), batches[0])
