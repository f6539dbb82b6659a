"""The problem of any ordinary `nn.Module`. A testbed plugs in its model, batches and objective."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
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
from spgd.testbeds.core.ensemble import Ensemble
from spgd.testbeds.core.problem import LossAndGradient, Problem
from spgd.testbeds.core.trees import joined, mapped, moved, tensors_in

Batch = Sequence[Any]
"""The model's arguments, and last the targets."""
Model = Callable[..., Any]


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
    batches_are_rows = False
    """Whether a batch is no more than its rows of the training part, so that seeds may stack."""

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

    def loss(self, batch: Batch | None, model: Model | None = None) -> Tensor:
        """In float32, unless it is differentiated: bfloat16 is too coarse to rank nearby points."""
        *inputs, targets = batch or self.minibatch(torch.arange(self.train_size))
        return self.criterion.loss(self._outputs(inputs, model), targets).reshape(1)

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
        return self.scores_of(self.test_on(self.test_batches()))

    def test_on(self, batches: Iterable[Batch], model: Model | None = None) -> list[Any]:
        """The mean loss; and if there are other scores, all outputs and all targets."""
        total, rows, kept = torch.zeros((), dtype=torch.float64, device=self.device), 0, []
        for *inputs, targets in batches:
            with self._autocast():
                outputs = self._outputs(inputs, model)
            size = len(next(tensors_in([targets, inputs])))
            total = total + size * self.criterion.loss(outputs, targets).reshape(())
            rows += size
            kept += [(outputs, targets)] if self.criterion.scores else []
        return [total / rows, *(joined(kept) if kept else ())]

    def scores_of(self, tested: list[Any]) -> dict[str, Tensor]:
        scores = {"test_loss": tested[0]}
        if self.criterion.scores:
            loss, outputs, targets = tested
            if all(each.isfinite().all() for each in tensors_in(outputs)):
                return scores | self.criterion.scores(outputs, targets)
            # It has diverged. A library's metric would stop the study over that.
            names = self.criterion.scores(mapped(torch.zeros_like, outputs), targets)
            return dict.fromkeys([*scores, *names], loss * torch.nan)
        return scores

    @classmethod
    def stack_of(cls, seeds: Sequence[int], problems: Sequence[Any]) -> Problem:
        return Ensemble(seeds, problems)

    def _outputs(self, inputs: Sequence[Any], model: Model | None = None) -> Any:
        outputs: Any = (model or self.model)(*inputs)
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
