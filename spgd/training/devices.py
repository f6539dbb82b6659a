"""Turning the `device` setting into a torch device."""

import torch

from spgd.errors import UserError


def resolve_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (gpus := torch.cuda.device_count()):
        allowed = ["auto", "cpu", *(f"cuda:{index}" for index in range(gpus))]
        raise UserError(
            f"device: got {name}, but PyTorch sees no such GPU here; "
            f"allowed: one of {', '.join(allowed)}"
        )
    return device


def describe_device(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
