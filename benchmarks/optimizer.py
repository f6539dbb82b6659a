"""What SPGD costs beside torch.optim.SGD: `python -m benchmarks.optimizer [--device cuda]`."""

import argparse
import statistics
import time
from collections.abc import Callable
from itertools import accumulate

import torch
from torch import Tensor, nn

from spgd import SPGD
from spgd.testbeds.core.models import cifar_resnet18

N_P = 5
NEVER = 10**9
Work = Callable[[], object]


def median_seconds(works: list[Work], rounds: int, device: torch.device) -> list[float]:
    """Time the works in turn, round after round, so that a drifting machine affects all alike."""

    def seconds(work: Work) -> float:
        started = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter() - started

    _warm_up, *timed = ([seconds(work) for work in works] for _ in range(rounds + 1))
    return [statistics.median(column) for column in zip(*timed, strict=True)]


def peak_megabytes(work: Work, device: torch.device) -> float:
    """The most tensor memory that `work` holds at once, beyond what was there before."""
    if device.type == "cuda":
        before = torch.cuda.memory_allocated(device)
        torch.cuda.reset_peak_memory_stats(device)
        work()
        return (torch.cuda.max_memory_allocated(device) - before) / 1e6
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events if event.name() == "[memory]")) / 1e6


def benchmark(name: str, model: nn.Module, inputs: Tensor, rounds: int) -> None:
    device = inputs.device
    labels = torch.randint(10, inputs.shape[:1], device=device)

    def loss() -> Tensor:
        return nn.functional.cross_entropy(model(inputs), labels)

    def closure() -> Tensor:
        model.zero_grad()
        value = loss()
        value.backward()
        return value

    @torch.no_grad()
    def forward_passes() -> None:
        for _ in range(N_P + 1):
            loss()

    def phase(n_p: int) -> Work:
        optimizer = SPGD(model.parameters(), lr=1e-3, amp=1e-3, iter_p=1, n_p=n_p)
        return lambda: optimizer._phase(loss)

    sgd = torch.optim.SGD(model.parameters(), lr=1e-3)
    spgd = SPGD(model.parameters(), lr=1e-3, amp=1e-3, iter_p=NEVER, n_p=N_P)
    print(f"\n{name}, on {device}")
    for title, reference, ours in (
        ("step, against SGD's", lambda: sgd.step(closure), lambda: spgd.step(closure)),
        (f"phase, against {N_P + 1} forward passes", forward_passes, phase(N_P)),
    ):
        theirs, mine = median_seconds([reference, ours], rounds, device)
        print(f"  {title}: {1e3 * mine:.3f} / {1e3 * theirs:.3f} ms = {mine / theirs:.3f}")
    weights = sum(weight.nbytes for weight in model.parameters()) / 1e6
    print(f"  weights: {weights:.3f} MB")
    print(f"  peak memory of forward passes: {peak_megabytes(forward_passes, device):.3f} MB")
    for n_p in (1, 10, 50):
        print(f"  peak memory of a phase, n_p = {n_p}: {peak_megabytes(phase(n_p), device):.3f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = torch.device(parser.parse_args().device)
    torch.manual_seed(0)
    hidden = [layer for _ in range(3) for layer in (nn.Linear(64, 64), nn.ReLU())]
    mlp = nn.Sequential(*hidden, nn.Linear(64, 10)).to(device)
    benchmark("MLP, 3 × 64, batch 128", mlp, torch.randn(128, 64, device=device), rounds=2000)
    images = torch.randn(128, 3, 32, 32, device=device)
    benchmark("ResNet-18, batch 128", cifar_resnet18(3, 10).to(device), images, rounds=15)
