"""The paper profile beside the plain loop: training, then the whole of `dvc repro`.

It downloads the data, unless it is given `-S data.local_dir=FOLDER`.
"""

import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

from benchmarks.pipeline import create_study, print_costs, run_dvc, settings_parser
from benchmarks.plain.models import plain_cell
from benchmarks.timing import HEADER, print_header, print_pair, print_row, product, timed
from benchmarks.workspace import plain_task
from spgd.study.cell import Cell
from spgd.study.plan import Study, read_study
from spgd.study.rounds import task_cells
from spgd.training.data import cell_data

PUBLISHED = ("functions", "moons", "ablation", "tabular", "completion")
PAPER = {"profile": "paper", "images.seeds": [], "device": "cpu"}


def plain(cells: list[Cell]) -> list[float]:
    return [
        plain_cell(c.task.testbed, plain_task(c), cell_data(c), c.optimizer.name, c.seed).losses[-1]
        for c in cells
    ]


def compare(title: str, study: Study, name: str) -> float:
    """Print the row for a testbed that is prepared in this folder. Return the plain loop's time."""
    # The plain loop has no controls, so they are left out here. A cold repro includes them.
    tasks = task_cells(study, study.testbeds[name])
    cells = [cell for task in tasks for each in task.task.arguments for cell in task.cells(each)]
    theirs, ours = timed(plain, cells), timed(product, cells)
    both_diverged = ~np.isfinite(theirs.final_losses) & ~np.isfinite(ours.final_losses)
    same = both_diverged | np.isclose(theirs.final_losses, ours.final_losses, 1e-3, 1e-5)
    print_pair(title, theirs, ours, f"{same.sum()}/{same.size}")
    return theirs.seconds


if __name__ == "__main__":
    options = settings_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        create_study(root := Path(folder), PAPER | dict(options.changes))
        cold = run_dvc(root, "repro")
        print_header(*HEADER)
        with chdir(root):
            study = read_study()
            total = sum(compare(name, study, name) for name in study.testbeds if name in PUBLISHED)
        share = f"{cold.seconds / total:.0%}"
        print_row(
            "all these, against a cold repro", f"{total:.1f} s", f"{cold.seconds:.1f} s", share, ""
        )
        print()
        print_costs(root, cold)
