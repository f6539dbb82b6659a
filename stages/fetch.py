"""Write the data sets that the study takes from one source."""

import sys

from spgd import paths
from spgd.datasets.catalog import Dataset
from spgd.datasets.sources import Access, fetch
from spgd.project.stage import run_stage
from spgd.store.files import read_json, write_json
from spgd.store.sources import confirm_sources


def main() -> None:
    source = sys.argv[1]
    plan = read_json(paths.PLAN / f"fetch/{source}.json")
    datasets = [Dataset(**each) for each in plan["datasets"]]
    for dataset in datasets:
        if understood := fetch(dataset, Access(**plan["access"]), dataset.path):
            print(f"{dataset.name}: {understood}")
    credits = {each.name: each.description for each in datasets}
    write_json(paths.RAW / source / "credits.json", credits)
    confirm_sources(paths.PLAN)


if __name__ == "__main__":
    run_stage(main)
