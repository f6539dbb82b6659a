"""The optimizers that params.yaml can name, and which settings reach each."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

REFERENCE = "sgd"
"""The baseline that the noise floor and the comparison at equal compute are about."""


@dataclass(frozen=True)
class Choice:
    import_path: str
    takes: dict[str, str]
    """Maps each constructor argument to the setting that supplies it."""
    fixed: dict[str, Any] = field(default_factory=dict)
    spans: dict[str, float] = field(default_factory=dict)
    """Besides `lr`, the arguments that tuning may multiply or divide, and by how much at most."""
    traits: dict[str, Any] | None = None
    """For a user's own: what a trial run showed, and the version of its code."""
    files: list[Path] = field(default_factory=list)
    label: str | None = None

    @property
    def costly(self) -> bool:
        """Whether it evaluates the loss more than once a step."""
        return self.traits["costly"] if self.traits else "n_p" in self.takes

    def arguments(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {argument: settings[name] for argument, name in self.takes.items()} | self.fixed


_PERTURBED = {"lr": "lr", "amp": "amp", "iter_p": "iter_p"}
_SPANS = {"amp": 10.0, "iter_p": 2.0}

# All of these act on each weight separately, so stacking seeds does not couple them.
OPTIMIZERS = {
    "sgd": Choice("torch.optim:SGD", {"lr": "lr"}),
    "adam": Choice("torch.optim:Adam", {"lr": "adam_lr"}, {"fused": True}),
    "pgd": Choice("spgd.optim:PGD", _PERTURBED | {"noise": "noise"}, spans=_SPANS),
    "rpgd": Choice("spgd.optim:RPGD", _PERTURBED | {"n_p": "n_p"}, spans=_SPANS | {"n_p": 2}),
    "spgd": Choice("spgd.optim:SPGD", _PERTURBED | {"n_p": "n_p"}, spans=_SPANS | {"n_p": 2}),
}
