"""The optimizers that params.yaml can name, and which settings reach each."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Choice:
    import_path: str
    takes: dict[str, str]
    """Maps each constructor argument to the setting that supplies it."""
    fixed: dict[str, Any] = field(default_factory=dict)

    def arguments(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {argument: settings[name] for argument, name in self.takes.items()} | self.fixed


_PERTURBED = {"lr": "lr", "amp": "amp", "iter_p": "iter_p"}

# All of these act on each weight separately, so stacking seeds does not couple them.
OPTIMIZERS = {
    "sgd": Choice("torch.optim:SGD", {"lr": "lr"}),
    "adam": Choice("torch.optim:Adam", {"lr": "adam_lr"}, {"fused": True}),
    "pgd": Choice("spgd.optim:PGD", _PERTURBED | {"noise": "noise"}),
    "rpgd": Choice("spgd.optim:RPGD", _PERTURBED | {"n_p": "n_p"}),
    "spgd": Choice("spgd.optim:SPGD", _PERTURBED | {"n_p": "n_p"}),
}
