"""Commands on a large input and on a tenth of it, to see that time and memory grow no faster."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.pipeline import Cost, run, run_dvc, study
from benchmarks.timing import print_header, print_row
from benchmarks.workspace import change_params

Costs = Iterator[tuple[str, Cost]]
ALONE = {"images.seeds": [], "tuning.tasks": "none"}
CELLS_PER_SEED = 42


def results(tenths: int) -> Costs:
    options = ["--candidate", "0", "--metric", "loss", "--better", "lower"]
    call = "spgd.compare(pandas.read_csv('runs.csv'), '0', 'loss', 'lower')"
    for tasks, seeds in ((2, 1000 * tenths), (100 * tenths, 20)):
        names = ["task", "optimizer", "seed"]
        index = pd.MultiIndex.from_product([range(tasks), range(5), range(seeds)], names=names)
        losses = np.random.default_rng(0).lognormal(size=len(index))
        shape = f"100,000 rows of {'2' if tasks == 2 else '1,000'} tasks"
        with study({}) as root:
            pd.DataFrame({"loss": losses}, index).to_csv(root / "runs.csv")
            yield (
                f"`spgd.compare`, {shape}",
                run(root, "python", "-c", f"import spgd, pandas; {call}"),
            )
            yield f"`spgd compare`, {shape}", run(root, "spgd", "compare", "runs.csv", *options)


def cells(tenths: int) -> Costs:
    seeds = 10_000 * tenths // CELLS_PER_SEED + 1
    block = {"dimensions": [2, 10], "seeds": seeds, "max_seeds": None, "steps": 20}
    changes = {"testbeds": ["functions"]} | {f"functions.{k}": v for k, v in block.items()}
    with study(ALONE | changes) as root:
        yield "`dvc repro`, 100,000 cells, cold", run_dvc(root, "repro")
        yield "  with nothing to do", run_dvc(root, "repro")
        yield "  `spgd.load`", run(root, "python", "-c", "import spgd; spgd.load('.').curves")
        change_params(root, {"functions.seeds": seeds + 1})
        yield "  with one more seed", run_dvc(root, "repro")


def text(tenths: int) -> Costs:
    changes = {"testbeds": ["language"], "language.dataset": {"path": "text.txt"}}
    with study(ALONE | changes | {"language.steps": 50}) as root:
        letters = np.random.default_rng(0).integers(32, 127, 10**7 * tenths, np.uint8)
        Path(root, "text.txt").write_bytes(letters.tobytes())
        yield "`dvc repro`, 100 MB of text, cold", run_dvc(root, "repro")


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    print_header("Command", "A tenth", "All")
    for measure in (results, text, cells):
        for (name, small), (_, large) in zip(measure(1), measure(10), strict=True):
            print_row(
                name, *(f"{c.seconds:.1f} s, {c.peak_bytes / 1e9:.1f} GB" for c in (small, large))
            )
