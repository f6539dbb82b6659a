"""What the key `model` may name: a built-in network, one of torchvision's, or a user's function."""

import math
import warnings
from collections.abc import Callable, Collection
from functools import partial

from torch import Tensor, nn

from spgd.store.loading import resolve
from spgd.study.rules import Rule

Builder = Callable[[int, int], nn.Module]


def model_rule(built_in: Collection[str], torchvision: bool = False) -> Rule:
    others = ", one of torchvision's classifiers such as resnet34" * torchvision
    return Rule(
        f"{', '.join(built_in)}{others}, or a function as file.py:name",
        lambda name: (
            isinstance(name, str)
            and (
                name in built_in or is_path(name) or (torchvision and name in _torchvision_names())
            )
        ),
    )


def is_path(model: str) -> bool:
    return "." in model or ":" in model


def image_builder(name: str) -> Builder:
    """It takes the numbers of channels and of classes."""
    return IMAGE_MODELS.get(name) or (resolve(name) if is_path(name) else partial(_untrained, name))


def small_cnn(channels: int, classes: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(channels, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, 2, padding=1, bias=False), nn.BatchNorm2d(32), nn.ReLU()),
        *(_Shrink(), nn.Flatten(), nn.LazyLinear(classes)),
    )


def cifar_resnet18(channels: int, classes: int) -> nn.Module:
    """With a 3 × 3 first convolution, no max-pooling, and no batch norm in two of its stages."""
    import torchvision

    model = torchvision.models.resnet18(num_classes=classes)
    model.conv1 = nn.Conv2d(channels, 64, kernel_size=3, stride=1, padding=1, bias=False)
    model.maxpool = nn.Identity()
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.BatchNorm2d) and name.startswith(("layer1", "layer2")):
            model.set_submodule(name, nn.Identity())
    return model


IMAGE_MODELS: dict[str, Builder] = {"small-cnn": small_cnn, "cifar-resnet18": cifar_resnet18}


class _Shrink(nn.Module):
    """Averages an image down to at most 4 × 4. Adaptive pooling is not deterministic on a GPU."""

    def forward(self, images: Tensor) -> Tensor:
        window = [math.ceil(side / 4) for side in images.shape[2:]]
        return nn.functional.avg_pool2d(images, window, ceil_mode=True)


def _torchvision_names() -> list[str]:
    from torchvision import models

    return models.list_models(models)


def _untrained(name: str, channels: int, classes: int) -> nn.Module:
    from torchvision import models

    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        model = models.get_model(name, weights=None, num_classes=classes)
    if channels == 1:  # They all take colour images.
        model.register_forward_pre_hook(lambda _, inputs: inputs[0].expand(-1, 3, -1, -1))
    return model
