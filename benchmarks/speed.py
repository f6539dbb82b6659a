"""The published testbeds beside the plain loop.

It downloads the data, unless it is given `-S data.local_dir=FOLDER`.
"""

from contextlib import chdir

from benchmarks.pipeline import run_dvc, settings_parser, study
from benchmarks.plain.models import last_loss
from benchmarks.timing import HEADER, plain, print_header, print_pair, product, timed
from benchmarks.workspace import PAPER
from spgd.study.plan import Study, read_study
from spgd.study.rounds import task_cells

PUBLISHED = ("functions", "moons", "ablation", "tabular", "completion")


def compare(title: str, planned: Study, name: str) -> None:
    """Print the row for a testbed that is prepared in this folder, without its controls."""
    tasks = task_cells(planned, planned.testbeds[name])
    cells = [cell for task in tasks for each in task.task.arguments for cell in task.cells(each)]
    print_pair(title, timed(plain, last_loss, cells), timed(product, cells))


if __name__ == "__main__":
    options = settings_parser(__doc__).parse_args()
    with study(PAPER | {"device": "cpu"} | dict(options.changes)) as root:
        run_dvc(root, "repro", "prepare")
        print_header(*HEADER)
        with chdir(root):
            for name in filter(PUBLISHED.__contains__, read_study().testbeds):
                compare(name, read_study(), name)
