"""The data sets that params.yaml can name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from spgd import paths

Kind = Literal["table", "images", "matrix"]


@dataclass(frozen=True)
class Dataset:
    name: str
    kind: Kind
    source: str
    description: str

    @property
    def path(self) -> Path:
        """The file that the source's fetch stage writes."""
        suffix = ".parquet" if self.kind == "table" else ".npz"
        return paths.RAW / self.source / f"{self.name}{suffix}"


_DIGITS = "8 × 8 images of handwritten digits (E. Alpaydin and C. Kaynak, UCI)"

CATALOG = {
    dataset.name: dataset
    for dataset in (
        Dataset(
            "breast-cancer",
            "table",
            "scikit-learn",
            "the Wisconsin diagnostic breast cancer data (W. Wolberg, W. Street and "
            "O. Mangasarian, UCI)",
        ),
        Dataset(
            "wine", "table", "scikit-learn", "chemical analyses of wines (M. Forina et al., UCI)"
        ),
        Dataset("digits", "table", "scikit-learn", f"{_DIGITS}, with a column for each pixel"),
        Dataset("digit-images", "images", "scikit-learn", _DIGITS),
        Dataset(
            "china-photo",
            "matrix",
            "scikit-learn",
            "the brightness, from 0 to 1, of a random tenth of the pixels in scikit-learn's "
            "sample photograph china.jpg (danielbuechele, CC BY 2.0)",
        ),
    )
}

SOURCES = list(dict.fromkeys(dataset.source for dataset in CATALOG.values()))


def names(kind: Kind) -> list[str]:
    return [name for name, dataset in CATALOG.items() if dataset.kind == kind]
