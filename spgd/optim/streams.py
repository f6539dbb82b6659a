"""Named random streams, so that drawing for one purpose never shifts the draws of another."""

from hashlib import sha256

import torch


def stream_seed(seed: int, *purpose: str | int) -> int:
    """Derive a seed that is the same in every process and unrelated between purposes."""
    name = "/".join(map(str, (seed, *purpose)))
    return int.from_bytes(sha256(name.encode()).digest()[:8], "little")


def stream(seed: int, *purpose: str | int, device: torch.device | str = "cpu") -> torch.Generator:
    """Start the random stream that `seed` has for `purpose`."""
    return torch.Generator(device).manual_seed(stream_seed(seed, *purpose))
