"""A ReLU network trained on the full batch, for all seeds at once."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from spgd.storage import Arrays
from spgd.testbeds.core.problem import Problem, stack, stack_weights


class Classifier(Problem):
    """Cross-entropy on one logit for each class, or on a single logit if `binary`."""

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
        # [seed, feature, row]: the long axis last keeps the narrow layers vectorised.
        self.train_x = stack(data, "train_x", device).mT.contiguous()
        self.test_x = stack(data, "test_x", device).mT.contiguous()
        self.train_y = stack(data, "train_y", device)
        self.test_y = stack(data, "test_y", device)
        widths = [self.train_x.shape[1], *hidden, 1 if binary else int(data[0]["classes"])]
        self.weights = stack_weights((_initial_weights(widths, seed) for seed in seeds), device)

    def loss(self, batch: None) -> Tensor:
        logits = self._logits(self.train_x)
        if self.binary:
            losses = functional.binary_cross_entropy_with_logits(
                logits.squeeze(1), self.train_y.to(logits.dtype), reduction="none"
            )
        else:
            losses = functional.cross_entropy(logits, self.train_y, reduction="none")
        return losses.mean(dim=1)

    def scores(self) -> dict[str, Tensor]:
        logits = self._logits(self.test_x)
        predicted = logits.squeeze(1) > 0 if self.binary else logits.argmax(dim=1)
        return {"test_accuracy": (predicted == self.test_y).double().mean(dim=1)}

    def _logits(self, x: Tensor) -> Tensor:
        *hidden, (last_weight, last_bias) = zip(self.weights[::2], self.weights[1::2], strict=True)
        for weight, bias in hidden:
            x = torch.baddbmm(bias, weight, x).relu_()
        return torch.baddbmm(last_bias, last_weight, x)


def _initial_weights(widths: list[int], seed: int) -> list[Tensor]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths)]
    return [tensor for layer in layers for tensor in (layer.weight, layer.bias[:, None])]
