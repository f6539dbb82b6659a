"""A ResNet cell fed by a DataLoader with torchvision's transforms."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from benchmarks.plain.loop import History, Loss, plain_loop
from spgd.running.workers import usable_cores
from spgd.store.arrays import Arrays
from spgd.testbeds.images import resnet18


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
    task: dict[str, Any], arrays: Arrays, optimizer: str, seed: int, device: torch.device
) -> History:
    setup = task["setup"]
    model = resnet18(3, int(arrays["train_y"].max()) + 1, seed).to(device)
    loader = DataLoader(
        Pictures(arrays, setup["padding"]),
        setup["batch_size"],
        shuffle=True,
        num_workers=min(usable_cores(), 4),
        persistent_workers=True,
        pin_memory=device.type == "cuda",
    )

    def loss(images: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(model(images), labels)

    def steps() -> Iterator[Loss]:
        for _ in range(setup["epochs"]):
            for batch in loader:
                yield partial(loss, *(part.to(device, non_blocking=True) for part in batch))

    return plain_loop(list(model.parameters()), steps(), optimizer, seed, **task["arguments"])
