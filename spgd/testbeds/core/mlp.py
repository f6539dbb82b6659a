"""A ReLU network trained for all seeds at once."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from spgd.store.arrays import Arrays
from spgd.testbeds.core.problem import LossAndGradient, Problem, stack, stack_weights
from spgd.testbeds.core.products import product
from spgd.testbeds.core.testbed import Size

# A CPU takes long tables in blocks, whose activations stay in its cache.
BLOCK_ROWS = 4096

Batch = tuple[Tensor, Tensor]


class Classifier(Problem):
    """Cross-entropy on one logit for each class, or on a single logit if `binary`.

    Tensors are [seed, feature, row]: the long axis last keeps the narrow layers vectorised.
    """

    pure = dense_gradients = replayable = True

    def __init__(
        self,
        seeds: Sequence[int],
        data: Sequence[Arrays],
        device: torch.device,
        *,
        steps: int,
        hidden: list[int],
        binary: bool,
    ) -> None:
        self.steps, self.binary = steps, binary
        self.inputs, self.labels = stack(data, "train_x", device), stack(data, "train_y", device)
        _, self.train_size, features = self.inputs.shape
        self.test_x = stack(data, "test_x", device).mT.contiguous()
        self.test_y = stack(data, "test_y", device)
        widths = [features, *hidden, 1 if binary else int(data[0].get("classes", 1))]
        self.weights = stack_weights((_initial_weights(widths, seed) for seed in seeds), device)
        self.layers = list(zip(self.weights[::2], self.weights[1::2], strict=True))

    def minibatch(self, rows: Tensor) -> Batch:
        seeds = torch.arange(len(rows), device=rows.device)[:, None]
        return self._block(self.inputs[seeds, rows], self.labels[seeds, rows])

    def loss(self, batch: Batch | None) -> Tensor:
        blocks, rows = self._blocks(batch)
        return _total([self._summed_loss(self._forward(x)[-1], y) for x, y in blocks]) / rows

    def loss_and_gradient(self, batch: Batch | None) -> LossAndGradient:
        blocks, rows = self._blocks(batch)
        parts = [self._backpropagate(x, y, rows) for x, y in blocks]
        loss, *gradients = map(_total, zip(*parts, strict=True))
        return LossAndGradient(loss := loss / rows, loss, gradients)

    def scores(self) -> dict[str, Tensor]:
        logits = self._forward(self.test_x)[-1]
        predicted = logits.squeeze(1) > 0 if self.binary else logits.argmax(dim=1)
        return {"test_accuracy": (predicted == self.test_y).double().mean(dim=1)}

    def _blocks(self, batch: Batch | None) -> tuple[list[Batch], int]:
        return ([batch], batch[1].shape[2]) if batch else (self._full_batch, self.train_size)

    @cached_property
    def _full_batch(self) -> list[Batch]:
        size = BLOCK_ROWS if self.inputs.is_cpu else self.train_size
        return list(map(self._block, self.inputs.split(size, 1), self.labels.split(size, 1)))

    def _block(self, x: Tensor, y: Tensor) -> Batch:
        return x.mT.contiguous(), y[:, None].to(x.dtype if self.binary else y.dtype).contiguous()

    def _forward(self, x: Tensor) -> list[Tensor]:
        """The input of each layer, and then the logits."""
        values = [x]
        *hidden, (last_weight, last_bias) = self.layers
        for weight, bias in hidden:
            values.append(product(weight, values[-1], bias.unsqueeze(2)).relu_())
        return [*values, product(last_weight, values[-1], last_bias.unsqueeze(2))]

    def _summed_loss(self, logits: Tensor, y: Tensor) -> Tensor:
        if self.binary:
            # Binary cross-entropy without PyTorch's log1p, which is slower than a whole layer.
            losses = logits.relu().addcmul(logits, y, value=-1) - logits.abs().sigmoid().log()
            return losses.sum(dim=(1, 2))
        return -logits.log_softmax(dim=1).gather(1, y).sum(dim=(1, 2))

    def _loss_gradient(self, logits: Tensor, y: Tensor) -> Tensor:
        if self.binary:
            return logits.sigmoid().sub_(y)
        return logits.softmax(dim=1).scatter_add_(1, y, logits.new_full((), -1).expand(y.shape))

    def _backpropagate(self, x: Tensor, y: Tensor, rows: int) -> list[Tensor]:
        """A block's summed loss, and then its share of each weight's gradient."""
        *inputs, logits = self._forward(x)
        error = self._loss_gradient(logits, y).div_(rows)
        gradients: list[Tensor] = []
        for (weight, _), below in zip(self.layers[::-1], inputs[::-1], strict=True):
            gradients[:0] = product(error, below.mT), error.sum(dim=2)
            if below is not x:
                error = product(weight.mT, error)
                _through_relu(error, below, 0, grad_input=error)
        return [self._summed_loss(logits, y), *gradients]


class Regressor(Classifier):
    """The same network with one output, and the squared error on standardised targets."""

    def __init__(
        self, seeds: Sequence[int], data: Sequence[Arrays], device: torch.device, **setup: Any
    ) -> None:
        super().__init__(seeds, data, device, **setup)
        self.target_std = stack(data, "target_std", device)

    def scores(self) -> dict[str, Tensor]:
        errors = self._forward(self.test_x)[-1].squeeze(1) - self.test_y
        return {"test_rmse": errors.square().mean(dim=1).sqrt() * self.target_std}

    def _summed_loss(self, logits: Tensor, y: Tensor) -> Tensor:
        return (logits - y).square().sum(dim=(1, 2))

    def _loss_gradient(self, logits: Tensor, y: Tensor) -> Tensor:
        return (logits - y).mul_(2)


def mlp_size(hidden: list[int]) -> Size:
    return Size(sum(inputs * outputs for inputs, outputs in pairwise(hidden)))


_through_relu = torch.ops.aten.threshold_backward.grad_input


def _total(parts: Sequence[Tensor]) -> Tensor:
    return sum(parts[1:], parts[0])


def _initial_weights(widths: list[int], seed: int) -> list[Tensor]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths)]
    return [tensor for layer in layers for tensor in (layer.weight, layer.bias)]
