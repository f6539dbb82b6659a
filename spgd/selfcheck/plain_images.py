"""A ResNet cell fed by a DataLoader with torchvision's transforms."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from spgd.running.progress import Report
from spgd.running.workers import usable_cores
from spgd.selfcheck.plain_loop import History, Loss, plain_loop
from spgd.store.arrays import Arrays
from spgd.testbeds.core.models import cifar_resnet18


class Pictures(Dataset):
    def __init__(self, arrays: Arrays, padding: int) -> None:
        self.pixels, self.labels = arrays["train_x"], arrays["train_y"]
        self.transform = transforms.Compose(
            [
                transforms.ToPILImage(),
                transforms.RandomCrop(self.pixels.shape[1:3], padding),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize(arrays["mean"] / 255, arrays["std"] / 255),
            ]
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(self.pixels[index]), self.labels[index]


def plain_image_cell(
    setup: dict[str, Any], arrays: Arrays, arguments: dict[str, Any], device: str, report: Report
) -> History:
    """Of SPGD."""
    torch.manual_seed(0)
    model = cifar_resnet18(3, int(arrays["train_y"].max()) + 1).to(device)
    loader = DataLoader(
        Pictures(arrays, setup["padding"]),
        setup["batch_size"],
        shuffle=True,
        num_workers=min(usable_cores(), 4),
        persistent_workers=True,
        multiprocessing_context="fork" if sys.platform == "linux" else None,
        pin_memory=device != "cpu",
    )

    def loss(images: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(model(images), labels)

    def steps() -> Iterator[Loss]:
        for epoch in range(setup["epochs"]):
            for step, batch in enumerate(loader, epoch * len(loader)):
                report(step / (setup["epochs"] * len(loader)))
                yield partial(loss, *(part.to(device, non_blocking=True) for part in batch))

    return plain_loop(list(model.parameters()), steps(), "spgd", 0, **arguments)
