"""Train one job of the plan: `python -m stages.train moons spgd`, or `… images spgd 0`."""

import sys

from spgd import paths
from spgd.results import write_results
from spgd.storage import read_groups, read_json

testbed, stage = sys.argv[1], "-".join(sys.argv[1:])
job = read_json(paths.PLAN / "train" / f"{stage}.json")
output = paths.RUNS / f"{stage}.npz"

if job["tasks"]:
    from spgd.progress import progress_bar
    from spgd.training.job import run_job

    with progress_bar(stage) as report:
        write_results(output, *run_job(job, read_groups(paths.PREPARED / f"{testbed}.npz"), report))
else:
    print(f"Nothing to train: {testbed} does not use this optimizer.")
    write_results(output, {}, {})
