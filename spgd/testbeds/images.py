"""Image classification with random crops and mirror images."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spgd.datasets import catalog
from spgd.errors import UserError
from spgd.optim.precision import PRECISIONS
from spgd.optim.streams import stream
from spgd.store.arrays import Arrays
from spgd.study.rules import NAME, Switch, integer, one_of, seed_list
from spgd.testbeds.core.models import IMAGE_MODELS, image_builder, is_path, model_rule
from spgd.testbeds.core.network import CLASSIFICATION, Batch, Network, chosen_precision
from spgd.testbeds.core.testbed import Hyperparameters, Task, Testbed

TEST_BATCH = 500
# Many batches are augmented at once, up to about this many numbers.
BULK = 20_000_000
LARGE_BATCH = 16_384
"""In pixels."""
PUBLISHED = "cifar-resnet18"


def crop_and_flip(
    padded: Tensor, picks: Tensor, corners: Tensor, flips: Tensor, padding: int
) -> Tensor:
    """Cut one window from each picked image of `padded`, [image, row, column, channel]."""
    height, width = (size - 2 * padding for size in padded.shape[1:3])
    rows = corners[:, :1] + torch.arange(height, device=padded.device)
    columns = corners[:, 1:] + torch.arange(width, device=padded.device)
    columns = torch.where(flips[:, None], columns.flip(1), columns)
    return padded[picks[:, None, None], rows[:, :, None], columns[:, None, :]]


class ImageClassifier(Network):
    seeded_split = False
    large = True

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
        model: str = PUBLISHED,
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
        self.replayable = model in IMAGE_MODELS
        fast_layout = large and not is_path(model)  # It would break a user's calls of `view`.
        self.layout = torch.channels_last if fast_layout else torch.contiguous_format
        classes = int(max(arrays["train_y"].max(), arrays["test_y"].max())) + 1
        build, precision = image_builder(model), chosen_precision(precision, device, large)
        super().__init__(
            partial(build, channels, classes),
            CLASSIFICATION,
            device,
            precision,
            compile,
            (classes,),
        )
        self.model.to(memory_format=self.layout)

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

    def test_batches(self, size: int | None = None) -> Iterator[Batch]:
        images, labels = (
            self.data[name].split(size or TEST_BATCH) for name in ("test_x", "test_y")
        )
        return zip(map(self._normalise, images), labels, strict=True)

    def _normalise(self, images: Tensor) -> Tensor:
        scaled = (images - self.data["mean"]).div_(self.data["std"])
        return scaled.permute(0, 3, 1, 2).contiguous(memory_format=self.layout)


@dataclass(frozen=True, kw_only=True)
class Settings(Testbed, Hyperparameters):
    problem = ImageClassifier
    compared = ("test_accuracy", "final_loss")
    independent_rows = True
    listed = False
    paper_needs_gpu = True

    # An empty list turns this testbed off.
    seeds: Annotated[list[int], seed_list(empty=True)]
    dataset: Annotated[str, NAME]
    model: Annotated[str, model_rule(IMAGE_MODELS, torchvision=True)] = PUBLISHED
    epochs: Annotated[int, integer(1, 10_000)]
    batch_size: Annotated[int, integer(2, 65_536)]
    padding: Annotated[int, integer(0, 32)]
    flip: Switch
    precision: Annotated[str, one_of(*PRECISIONS)] = "auto"
    compile: Switch = False

    def tasks(self) -> list[Task]:
        names = ("model", "epochs", "batch_size", "padding", "flip", "precision")
        setup = {name: getattr(self, name) for name in names}
        setup |= {"compile": True} if self.compile else {}
        return [Task(name=self.dataset, data=self.dataset, hyper=self, setup=setup)]

    def sources(self) -> list[catalog.Dataset]:
        return [catalog.lookup(self.dataset)]

    def model_paths(self) -> list[str]:
        return [self.model] if is_path(self.model) else []

    def shares_gpu(self) -> bool:
        return self.model == PUBLISHED

    def prepare(self, data: str, seed: int) -> Arrays:
        arrays = dict(np.load(catalog.lookup(data).path))
        count, height, width, _ = arrays["train_x"].shape
        # The ResNet shrinks such images to one pixel, leaving batch norm a single value.
        if self.model == PUBLISHED and count % self.batch_size == 1 and max(height, width) <= 8:
            raise UserError(
                f"images.batch_size: {self.batch_size} leaves one of the {count:,} images of "
                f"{data} alone in the last batch, which batch norm cannot handle; pick another size"
            )
        channels = np.moveaxis(arrays["train_x"], -1, 0)
        return arrays | {
            "mean": np.array([channel.mean() for channel in channels], dtype=np.float32),
            "std": np.array([channel.std() or 1 for channel in channels], dtype=np.float32),
        }
