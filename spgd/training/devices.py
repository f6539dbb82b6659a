"""Setting a device up for training."""

import random

import numpy as np
import torch


def set_up(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
        # By default, float32 convolutions drop to TF32 and differ from run to run.
        torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic = False, True


def seed_globally(seed: int, device: torch.device) -> None:
    """Seed the generators that a user's model may draw from without naming one."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


def records_graphs(device: torch.device) -> bool:
    return device.type == "cuda" and torch.version.hip is None


def describe_device(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
