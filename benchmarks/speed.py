"""The paper profile beside the plain loop: training, then the whole of `dvc repro`.

It downloads the data, unless it is given `-S data.local_dir=FOLDER`.
"""

import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import images
from benchmarks.pipeline import create_study, print_costs, run_dvc, settings_parser
from benchmarks.plain.models import plain_cell
from benchmarks.timing import print_header, print_pair, print_row, product, timed
from spgd import paths
from spgd.store.arrays import Arrays, read_groups, read_json

PUBLISHED = ("functions", "moons", "ablation", "tabular", "completion")
PAPER = {"profile": "paper", "images.seeds": [], "device": "cpu"}


def plain(testbed: str, jobs: dict[str, Any], prepared: dict[str, Arrays]) -> list[float]:
    return [
        plain_cell(testbed, task, prepared[f"{task['data']}/{seed}"], optimizer, seed).losses[-1]
        for optimizer, job in jobs.items()
        for task in job["tasks"]
        for seed in job["seeds"]
    ]


def compare(title: str, name: str, jobs: dict[str, Any], prepared: dict[str, Arrays]) -> float:
    """Print the row for a testbed's jobs, by optimizer, and return the plain loop's seconds."""
    prepared = defaultdict(dict, prepared)
    # The plain loop has no controls, so they are left out here. A cold repro includes them.
    for job in jobs.values():
        job["tasks"] = [task for task in job["tasks"] if ":" not in task["name"]]
    theirs, ours = timed(plain, name, jobs, prepared), timed(product, [*jobs.values()], prepared)
    both_diverged = ~np.isfinite(theirs.final_losses) & ~np.isfinite(ours.final_losses)
    same = both_diverged | np.isclose(theirs.final_losses, ours.final_losses, 1e-3, 1e-5)
    print_pair(title, theirs, ours, f"{same.sum()}/{same.size}")
    return theirs.seconds


def compare_planned(root: Path, name: str, stages: dict[str, list[str]]) -> float:
    jobs = {who: read_json(root / paths.PLAN / f"train/{stages[who][0]}.json") for who in stages}
    return compare(name, name, jobs, read_groups(root / paths.PREPARED / f"{name}.npz"))


if __name__ == "__main__":
    parser = settings_parser(__doc__)
    parser.add_argument("--no-images", action="store_true", help="leave out the ResNet")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        create_study(root := Path(folder), PAPER | dict(options.changes))
        cold = run_dvc(root, "repro")
        print_header(*images.HEADER)
        testbeds = read_json(root / paths.STUDY)["testbeds"]
        total = sum(
            compare_planned(root, n, testbeds[n]["stages"]) for n in testbeds if n in PUBLISHED
        )
        share = f"{cold.seconds / total:.0%}"
        print_row(
            "all these, against a cold repro", f"{total:.1f} s", f"{cold.seconds:.1f} s", share, ""
        )
        if not options.no_images:
            images.compare("cpu")
            if torch.cuda.is_available():
                images.compare("cuda")
            else:
                print_row("images, GPU", "not measured", "not measured", "", "")
        print()
        print_costs(root, cold)
