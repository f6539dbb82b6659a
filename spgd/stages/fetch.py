"""Write the data sets that the study takes from one source."""

import sys

from spgd import paths
from spgd.datasets.catalog import Dataset
from spgd.datasets.sources import Access, fetch
from spgd.store.arrays import read_json, write_json

source = sys.argv[1]
job = read_json(paths.PLAN / "fetch" / f"{source}.json")
datasets = [Dataset(**each) for each in job["datasets"]]
for dataset in datasets:
    if understood := fetch(dataset, Access(**job["access"]), dataset.path):
        print(f"{dataset.name}: {understood}")
write_json(paths.RAW / source / "credits.json", {each.name: each.description for each in datasets})
