"""The data sets that params.yaml can name."""

import re
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

from spgd import paths

Kind = Literal["table", "images", "matrix", "text"]


@dataclass(frozen=True)
class Dataset:
    name: str
    kind: Kind
    source: str
    description: str
    options: dict[str, Any] = field(default_factory=dict)
    """What the source needs to find and read it."""

    @property
    def files(self) -> list[str]:
        """The user's own that it is read from."""
        return [self.options[key] for key in ("path", "test") if key in self.options]

    @property
    def is_regression(self) -> bool:
        return self.options.get("task") == "regression"

    @property
    def has_split(self) -> bool:
        return bool({"split", "test"} & self.options.keys())

    @property
    def path(self) -> Path:
        """The file that the source's fetch stage writes."""
        suffix = ".parquet" if self.kind == "table" else ".npz"
        plain = re.fullmatch(r"[A-Za-z0-9_-]{1,60}", self.name) and self.source != "files"
        stem = self.name if plain else sha256(self.name.encode()).hexdigest()[:16]
        return paths.RAW / self.source / f"{stem}{suffix}"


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
        Dataset(
            "diabetes",
            "table",
            "scikit-learn",
            "the progression of diabetes after one year (Efron et al., 2004)",
            {"task": "regression"},
        ),
        Dataset(
            "dataset-notes",
            "text",
            "scikit-learn",
            "the descriptions of scikit-learn's data sets (its authors; BSD licence)",
        ),
        Dataset("digit-images", "images", "scikit-learn", _DIGITS),
        Dataset(
            "china-photo",
            "matrix",
            "scikit-learn",
            "the brightness, from 0 to 1, of a random tenth of the pixels in scikit-learn's "
            "sample photograph china.jpg (danielbuechele, CC BY 2.0)",
        ),
        Dataset(
            "credit-g",
            "table",
            "openml",
            "German credit risks (H. Hofmann, UCI; OpenML 31)",
            {"openml": 31, "md5": "9a475053fed0c26ee95cd4525e50074c"},
        ),
        Dataset(
            "kc1",
            "table",
            "openml",
            "software defects (NASA Metrics Data Program, PROMISE repository; OpenML 1067)",
            {"openml": 1067, "md5": "bcc004464934075ecaf54d84e45c427a"},
        ),
        Dataset(
            "spambase",
            "table",
            "openml",
            "spam e-mail (M. Hopkins, E. Reeber, G. Forman and J. Suermondt, UCI; OpenML 44)",
            {"openml": 44, "md5": "d9ace01aeac3461e326a8e1b2d53fd84"},
        ),
        Dataset(
            "segment",
            "table",
            "openml",
            "image regions (Vision Group, University of Massachusetts, UCI; OpenML 36)",
            {"openml": 36, "md5": "037621812203bfd85c8dab1d7f16ebc6"},
        ),
        Dataset(
            "vehicle",
            "table",
            "openml",
            "vehicle silhouettes (Turing Institute, Glasgow, UCI; OpenML 54)",
            {"openml": 54, "md5": "fbba18157b188f309d772f9ca4e578f5"},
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
        Dataset(
            "tiny-shakespeare",
            "text",
            "shakespeare",
            "scenes from Shakespeare's plays, as A. Karpathy collected them for char-rnn",
        ),
    )
}

SOURCES = [*dict.fromkeys(dataset.source for dataset in CATALOG.values()), "files", "own"]


def names(kind: Kind) -> list[str]:
    return [name for name, dataset in CATALOG.items() if dataset.kind == kind]


def lookup(name: str) -> Dataset:
    """A name that the catalog lacks is a key of `data.own_images`; the plan checks that."""
    return CATALOG.get(name) or Dataset(name, "images", "own", "images supplied for this study")
