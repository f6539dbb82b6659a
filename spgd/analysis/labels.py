"""The names and colours that optimizers have wherever they are shown."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from spgd.study.cell import Optimizer
from spgd.study.plan import Study

# From Okabe and Ito's colour-blind-safe palette.
BLUE, VERMILION = "#0072B2", "#D55E00"
_BUILT_IN = {
    "sgd": ("SGD", "#333333"),
    "adam": ("Adam", BLUE),
    "adamw": ("AdamW", "#332288"),
    "nesterov": ("Nesterov", "#888888"),
    "muon": ("Muon", "#999933"),
    "pgd": ("PGD", "#009E73"),
    "rpgd": ("RPGD", "#CC79A7"),
    "spgd": ("SPGD", VERMILION),
    "descent": ("steepest descent", "#333333"),
    "descent-minibatch": ("minibatch descent", "#56B4E9"),
    "newton": ("Newton", "#E69F00"),
    "newton-minibatch": ("minibatch Newton", "#009E73"),
    "projected-gradient": ("projected gradient", "#333333"),
}
_CUSTOM_COLOURS = ("#E69F00", "#56B4E9", "#882255", "#44AA99", "#AA4499", "#117733", "#661100")


@dataclass(frozen=True)
class Labels:
    custom: Mapping[str, Optimizer]
    base: str | None = None

    @classmethod
    def of(cls, study: Study) -> "Labels":
        return cls(study.custom, study.base)

    def optimizer(self, name: str) -> str:
        if name in self.custom:
            return self.custom[name].label or name
        if self.base and name in ("pgd", "rpgd", "spgd"):
            return f"{name.upper()} on {self.optimizer(self.base)}"
        return _BUILT_IN[name][0] if name in _BUILT_IN else name.upper()

    def colour(self, name: str) -> str:
        if name in self.custom:
            return _CUSTOM_COLOURS[list(self.custom).index(name) % len(_CUSTOM_COLOURS)]
        return _BUILT_IN[name][1]

    def coloured(self, table: pd.DataFrame) -> pd.DataFrame:
        """For `dvc plots`, whose templates cannot know a study's optimizers."""
        return table.assign(colour=table["optimizer"].map(self.colour))


def function_label(name: str) -> str:
    return {"levi13": "Lévi N.13", "dropwave": "Drop-Wave"}.get(name, name.title())
