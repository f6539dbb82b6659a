"""The built-in optimizers, which settings reach each, and what tuning varies."""

from dataclasses import replace

from spgd.study.cell import Optimizer

_PERTURBED = {"lr": "lr", "amp": "amp", "iter_p": "iter_p"}
_PHASES = {"amp": 10, "iter_p": 2}
_MOMENTUM = {"min": 0.5, "max": 0.99, "scale": "1-x"}
_DECAY = {"min": 0.001, "max": 1, "scale": "log"}

_SELECTIVE = Optimizer(
    name="",
    path="",
    takes=_PERTURBED | {"n_p": "n_p"},
    space=_PHASES | {"n_p": 2},
    perturbed=True,
)
_BUILT_IN = (
    Optimizer(name="sgd", path="torch.optim:SGD", takes={"lr": "lr"}),
    Optimizer(
        name="nesterov",
        path="torch.optim:SGD",
        takes={"lr": "lr"},
        arguments={"momentum": 0.9, "nesterov": True},
        space={"momentum": _MOMENTUM},
    ),
    Optimizer(
        name="adam", path="torch.optim:Adam", takes={"lr": "adam_lr"}, arguments={"fused": True}
    ),
    Optimizer(
        name="adamw",
        path="spgd.optim.baselines:adamw",
        takes={"lr": "adam_lr"},
        arguments={"betas": [0.9, 0.999], "weight_decay": 0.01, "fused": True},
        space={
            "weight_decay": _DECAY,
            "betas.0": _MOMENTUM | {"min": 0.8, "max": 0.98},
            "betas.1": _MOMENTUM | {"min": 0.95, "max": 0.999},
        },
        stacking="layers",
    ),
    Optimizer(
        name="muon",
        path="spgd.optim.baselines:Muon",
        takes={"lr": "adam_lr"},
        arguments={"momentum": 0.95, "weight_decay": 0.01},
        space={"weight_decay": _DECAY, "momentum": _MOMENTUM | {"min": 0.8}},
        stacking="seeds",
    ),
    Optimizer(
        name="pgd",
        path="spgd.optim:PGD",
        takes=_PERTURBED | {"noise": "noise"},
        space=_PHASES,
        perturbed=True,
    ),
    replace(_SELECTIVE, name="rpgd", path="spgd.optim:RPGD"),
    replace(_SELECTIVE, name="spgd", path="spgd.optim:SPGD"),
)
OPTIMIZERS = {each.name: each for each in _BUILT_IN}


def on_top_of(base: Optimizer, perturbed: Optimizer) -> Optimizer:
    """PGD, RPGD or SPGD with the gradient steps, the rate and the search space of `base`."""
    space = {name if name == "lr" else f"base.{name}": each for name, each in base.space.items()}
    return replace(
        perturbed,
        base=base,
        takes={name: setting for name, setting in perturbed.takes.items() if name != "lr"},
        space=perturbed.space | space,
        stacking="none" if base.stacking == "seeds" else base.stacking,
        schedulable=base.schedulable,
    )


def default_baseline(optimizers: list[str], candidate: str) -> str:
    others = [name for name in optimizers if name != candidate]
    return "sgd" if "sgd" in others else next(iter(others), "")
