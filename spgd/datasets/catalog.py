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
        Dataset("credit-g", "table", "openml", "German credit risks (H. Hofmann, UCI; OpenML 31)"),
        Dataset(
            "kc1",
            "table",
            "openml",
            "software defects (NASA Metrics Data Program, PROMISE repository; OpenML 1067)",
        ),
        Dataset(
            "spambase",
            "table",
            "openml",
            "spam e-mail (M. Hopkins, E. Reeber, G. Forman and J. Suermondt, UCI; OpenML 44)",
        ),
        Dataset(
            "segment",
            "table",
            "openml",
            "image regions (Vision Group, University of Massachusetts, UCI; OpenML 36)",
        ),
        Dataset(
            "vehicle",
            "table",
            "openml",
            "vehicle silhouettes (Turing Institute, Glasgow, UCI; OpenML 54)",
        ),
        Dataset(
            "cifar-10", "images", "cifar10", "32 × 32 photographs in ten classes (Krizhevsky, 2009)"
        ),
        Dataset(
            "movielens-100k",
            "matrix",
            "movielens",
            "100,000 ratings of films, from 1 to 5 (GroupLens; Harper and Konstan, 2015)",
        ),
    )
}

SOURCES = list(dict.fromkeys(dataset.source for dataset in CATALOG.values()))


def names(kind: Kind) -> list[str]:
    return [name for name, dataset in CATALOG.items() if dataset.kind == kind]


def lookup(name: str) -> Dataset:
    """A name that the catalog lacks is a key of `data.own_images`; the plan checks that."""
    return CATALOG.get(name) or Dataset(name, "images", "own", "images supplied for this study")
