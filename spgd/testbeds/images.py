"""Image classification by a ResNet-18 that has no batch norm in its first two stages."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spgd.datasets import catalog
from spgd.errors import UserError
from spgd.optim.streams import stream
from spgd.store.arrays import Arrays
from spgd.study.rules import NAME, Switch, integer, one_of, seed_list
from spgd.testbeds.core.precision import PRECISIONS, has_fast_bfloat16
from spgd.testbeds.core.problem import LossAndGradient, Problem
from spgd.testbeds.core.testbed import Hyperparameters, Task, Testbed

Batch = tuple[Tensor, Tensor]
TEST_BATCH = 500
# Many batches are augmented at once, up to about this many numbers.
BULK = 20_000_000
# With fewer pixels in a batch, a CPU spends more on converting the weights than it saves.
LARGE_BATCH = 16_384


def resnet18(channels: int, classes: int, seed: int) -> nn.Module:
    import torchvision

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = torchvision.models.resnet18(num_classes=classes)
        model.conv1 = nn.Conv2d(channels, 64, kernel_size=3, stride=1, padding=1, bias=False)
    model.maxpool = nn.Identity()
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.BatchNorm2d) and name.startswith(("layer1", "layer2")):
            model.set_submodule(name, nn.Identity())
    return model


def crop_and_flip(
    padded: Tensor, picks: Tensor, corners: Tensor, flips: Tensor, padding: int
) -> Tensor:
    """Cut one window from each picked image of `padded`, [image, row, column, channel]."""
    height, width = (size - 2 * padding for size in padded.shape[1:3])
    rows = corners[:, :1] + torch.arange(height, device=padded.device)
    columns = corners[:, 1:] + torch.arange(width, device=padded.device)
    columns = torch.where(flips[:, None], columns.flip(1), columns)
    return padded[picks[:, None, None], rows[:, :, None], columns[:, None, :]]


class ImageClassifier(Problem):
    stacked = False
    seeded_split = False
    replayable = resumable = large = shares_gpu = True

    def __init__(
        self,
        seeds: Sequence[int],
        data: Sequence[Arrays],
        device: torch.device,
        *,
        epochs: int,
        batch_size: int,
        padding: int,
        flip: bool,
        precision: str,
        compile: bool = False,
    ) -> None:
        (self.seed,), (arrays,) = seeds, data
        self.device, self.batch_size, self.padding, self.flip = device, batch_size, padding, flip
        self.data = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
        self.padded = functional.pad(self.data.pop("train_x"), (0, 0, *[padding] * 4))
        self.steps_per_epoch = math.ceil(len(self.padded) / batch_size)
        self.steps = epochs * self.steps_per_epoch
        _, height, width, channels = arrays["train_x"].shape
        large = device.type == "cuda" or batch_size * height * width >= LARGE_BATCH
        reduced = "bfloat16" if large and has_fast_bfloat16(device) else "float32"
        self.precision = reduced if precision == "auto" else precision
        self.compiles = compile
        self.layout = torch.channels_last if large else torch.contiguous_format
        classes = int(max(arrays["train_y"].max(), arrays["test_y"].max())) + 1
        self.model = resnet18(channels, classes, self.seed)
        self.model.to(device, memory_format=self.layout)  # type: ignore[call-overload]
        self.weights = list(self.model.parameters())

    def batches(self) -> Iterator[Batch]:
        return itertools.islice(self._endless_batches(), self.steps)

    def _endless_batches(self) -> Iterator[Batch]:
        count, device = len(self.padded), self.device
        bulk = self.batch_size * math.ceil(BULK / (self.batch_size * self.padded[0].numel()))
        for epoch in itertools.count():
            # Drawn on the CPU, so that every device sees the same batches.
            order = torch.randperm(count, generator=stream(self.seed, "order", epoch))
            rng = stream(self.seed, "augmentation", epoch)
            corners = torch.randint(2 * self.padding + 1, (count, 2), generator=rng)
            flips = (torch.rand(count, generator=rng) < 0.5) & self.flip
            draws = (draw.to(device).split(bulk) for draw in (order, corners, flips))
            for picks, *moves in zip(*draws, strict=True):
                images = crop_and_flip(self.padded, picks, moves[0], moves[1], self.padding)
                pairs = (self._normalise(images), self.data["train_y"][picks])
                yield from zip(*(each.split(self.batch_size) for each in pairs), strict=True)

    def loss(self, batch: Batch) -> Tensor:
        """In float32, unless it is differentiated: bfloat16 is too coarse to rank nearby points."""
        images, labels = batch
        return functional.cross_entropy(self.model(images).float(), labels)[None]

    def loss_and_gradient(self, batch: Batch) -> LossAndGradient:
        return self._differentiate(self._reduced_objective, batch)

    def compiled_gradient(self) -> Callable[[Batch], LossAndGradient] | None:
        if not self.compiles:
            return None
        # Without this option, kernels are chosen by timing, and reruns round differently.
        options: dict[str, Any] = {"deterministic": True}
        compiled = torch.compile(self._reduced_objective, dynamic=False, options=options)

        def gradient(batch: Batch) -> LossAndGradient:
            full = len(batch[1]) == self.batch_size  # An epoch's last batch is not worth the wait.
            return self._differentiate(compiled if full else self._reduced_objective, batch)

        return gradient

    def scores(self) -> dict[str, Tensor]:
        with self._autocast():
            parts = map(self._normalise, self.data["test_x"].split(TEST_BATCH))
            predicted = torch.cat([self.model(part).argmax(dim=1) for part in parts])
        return {"test_accuracy": (predicted == self.data["test_y"]).double().mean()[None]}

    def _reduced_objective(self, batch: Batch) -> tuple[Tensor, Tensor]:
        with self._autocast():
            return self.objective(batch)

    def _autocast(self) -> torch.autocast:
        # A CUDA graph must convert the weights at each replay, so nothing may be cached.
        reduced = self.precision == "bfloat16"
        return torch.autocast(self.device.type, torch.bfloat16, reduced, cache_enabled=False)

    def _normalise(self, images: Tensor) -> Tensor:
        scaled = (images - self.data["mean"]).div_(self.data["std"])
        return scaled.permute(0, 3, 1, 2).contiguous(memory_format=self.layout)


@dataclass(frozen=True, kw_only=True)
class Settings(Testbed, Hyperparameters):
    problem = ImageClassifier
    compared = ("test_accuracy", "final_loss")
    independent_rows = True
    listed = False

    # An empty list turns this testbed off.
    seeds: Annotated[list[int], seed_list(empty=True)]
    dataset: Annotated[str, NAME]
    epochs: Annotated[int, integer(1, 10_000)]
    batch_size: Annotated[int, integer(2, 65_536)]
    padding: Annotated[int, integer(0, 32)]
    flip: Switch
    precision: Annotated[str, one_of(*PRECISIONS)] = "auto"
    compile: Switch = False

    def tasks(self) -> list[Task]:
        names = ("epochs", "batch_size", "padding", "flip", "precision")
        setup = {name: getattr(self, name) for name in names}
        setup |= {"compile": True} if self.compile else {}
        return [Task(name=self.dataset, data=self.dataset, hyper=self, setup=setup)]

    def sources(self) -> list[catalog.Dataset]:
        return [catalog.lookup(self.dataset)]

    def prepare(self, data: str, seed: int) -> Arrays:
        arrays = dict(np.load(catalog.lookup(data).path))
        count, height, width, _ = arrays["train_x"].shape
        # The network shrinks such images to one pixel, leaving batch norm a single value.
        if count % self.batch_size == 1 and max(height, width) <= 8:
            raise UserError(
                f"images.batch_size: {self.batch_size} leaves one of the {count:,} images of "
                f"{data} alone in the last batch, which batch norm cannot handle; pick another size"
            )
        channels = np.moveaxis(arrays["train_x"], -1, 0)
        return arrays | {
            "mean": np.array([channel.mean() for channel in channels], dtype=np.float32),
            "std": np.array([channel.std() or 1 for channel in channels], dtype=np.float32),
        }
