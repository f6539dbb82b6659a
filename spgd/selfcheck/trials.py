"""Ideas for speed that training does not use. They are timed, to learn whether it should."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from spgd.optim.gradients import total_norm
from spgd.running.workers import Slot
from spgd.store.loading import resolve
from spgd.testbeds.images import ImageClassifier
from spgd.training import devices
from spgd.training.cuda_graph import CudaGraph
from spgd.training.data import cell_data
from spgd.training.stacks import Stack
from spgd.training.trainer import build_problem

TENSOR_CORE_CHANNELS = 8


class PaddedConvolution(nn.Module):
    """The same function, on as many channels as tensor cores take at once."""

    def __init__(self, weight: nn.Parameter) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, images: Tensor) -> Tensor:
        zeros = (0, 0, 0, 0, 0, -images.shape[1] % TENSOR_CORE_CHANNELS)
        images, weight = (
            functional.pad(each, zeros).contiguous(memory_format=torch.channels_last)
            for each in (images, self.weight)
        )
        return functional.conv2d(images, weight, padding=weight.shape[2] // 2)


class PaddedClassifier(ImageClassifier):
    def __init__(self, *arguments: Any, **setup: Any) -> None:
        super().__init__(*arguments, **setup)
        self.model.conv1 = PaddedConvolution(self.model.get_parameter("conv1.weight"))


def bare_sgd(whole_step: bool, stack: Stack, slot: Slot) -> Tensor:
    """Without scores. With `whole_step`, the update and the recording are in the graph too."""
    cell, device = stack.first, torch.device(slot.device)
    kind = resolve(str(cell.task.problem))
    problem = build_problem(kind, cell.task.setup, [cell.seed], [cell_data(cell)], device)
    optimizer = torch.optim.SGD(problem.weights, cell.optimizer.arguments["lr"])
    curves = torch.zeros(problem.steps, 2, device=device)
    row = torch.zeros(1, dtype=torch.long, device=device)

    def update(gradients: Any, measured: Tensor) -> None:
        for weight, gradient in zip(problem.weights, gradients, strict=True):
            weight.grad = gradient
        optimizer.step()
        curves.index_copy_(0, row, measured[None])
        row.add_(1)

    def first_part(batch: Any) -> tuple[Any, Tensor]:
        objective, _, gradients = problem.loss_and_gradient(batch)
        measured = torch.stack([objective[0], total_norm(gradients)])
        if whole_step:
            update(gradients, measured)
        return gradients, measured

    replay = CudaGraph(first_part) if devices.records_graphs(device) else first_part
    for step, batch in enumerate(problem.batches(), 1):
        outputs = replay(batch)
        if not whole_step:
            update(*outputs)
        slot.report(step / problem.steps)
    return curves
