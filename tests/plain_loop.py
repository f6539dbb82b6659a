"""The study's method as a plain loop over one ordinary model: the reference for the fast code."""

import math

import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from spgd.optim.streams import stream


def mlp(widths, seed):
    torch.manual_seed(seed)
    layers = []
    for inputs, outputs in zip(widths, widths[1:], strict=False):  # noqa: RUF007
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def plain_loop(params, loss, name, seed, steps, lr, amp=0, iter_p=1, n_p=1, **_):
    """Return the loss and gradient norm of every step, and how many phases moved the point."""
    optimizer = (torch.optim.Adam if name == "adam" else torch.optim.SGD)(params, lr=lr)
    losses, norms, accepted = [], [], 0
    for step in range(steps):
        if name.endswith("pgd") and step > 0 and step % iter_p == 0:
            accepted += phase(params, loss, name, seed, step // iter_p - 1, amp, n_p)
        optimizer.zero_grad()
        value = loss()
        value.backward()
        losses.append(value.item())
        norms.append(math.sqrt(sum(param.grad.square().sum() for param in params)))
        optimizer.step()
    return losses, norms, accepted


@torch.no_grad()
def phase(params, loss, name, seed, number, amp, n_p):
    def loss_at(point):
        vector_to_parameters(point.clone(), params)
        return loss().item()

    here, rng = parameters_to_vector(params), stream(seed, "offsets", number)
    if name == "pgd":
        loss_at(here + amp / math.sqrt(3) * torch.randn(len(here), generator=rng))
        return True
    candidates = here + amp * (2 * torch.rand(n_p, len(here), generator=rng) - 1)
    scores = [loss_at(candidate) for candidate in candidates]
    pick = scores.index(min(scores))
    if name == "rpgd":
        pick = torch.randint(n_p, (1,), generator=stream(seed, "pick", number)).item()
    keep = scores[pick] <= loss_at(here)
    loss_at(candidates[pick] if keep else here)
    return keep
