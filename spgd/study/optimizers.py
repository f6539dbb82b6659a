"""The built-in optimizers, and which settings reach each."""

from spgd.study.cell import Optimizer

REFERENCE = "sgd"
"""The baseline that the noise floor and the comparison at equal compute are about."""

_PERTURBED = {"lr": "lr", "amp": "amp", "iter_p": "iter_p"}
_SPANS = {"amp": 10.0, "iter_p": 2.0}
_SELECTIVE = _PERTURBED | {"n_p": "n_p"}

OPTIMIZERS = {
    each.name: each
    for each in (
        Optimizer(name="sgd", path="torch.optim:SGD", takes={"lr": "lr"}),
        Optimizer(
            name="adam", path="torch.optim:Adam", takes={"lr": "adam_lr"}, arguments={"fused": True}
        ),
        Optimizer(
            name="pgd", path="spgd.optim:PGD", takes=_PERTURBED | {"noise": "noise"}, spans=_SPANS
        ),
        Optimizer(name="rpgd", path="spgd.optim:RPGD", takes=_SELECTIVE, spans=_SPANS | {"n_p": 2}),
        Optimizer(name="spgd", path="spgd.optim:SPGD", takes=_SELECTIVE, spans=_SPANS | {"n_p": 2}),
    )
}
