"""Write the data sets that the study takes from one source."""

import sys

from spgd import paths
from spgd.datasets.bundled import WRITERS
from spgd.datasets.catalog import CATALOG
from spgd.storage import read_json

source = sys.argv[1]
(paths.RAW / source).mkdir(parents=True, exist_ok=True)
for name in read_json(paths.PLAN / "fetch" / f"{source}.json"):
    WRITERS[name](CATALOG[name].path)
