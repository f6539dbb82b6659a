"""Commands on a large input and on a tenth of it, to see that time and memory grow no faster."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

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
        options = ["--candidate=spgd", "--metric=best_loss", "--experiment=spgd/ackley-2"]
        yield "  `spgd compare` on 12,000 MLflow runs", run(root, "spgd", "compare", *options)
        change_params(root, {"functions.seeds": seeds + 2})
        yield "  `spgd pack`, for another seed", run(root, "spgd", "pack", "bundle")
        yield "  `spgd train`", run(root / "bundle", "python", "-m", "spgd", "train")
        yield "  `spgd collect`", run(root, "spgd", "collect", "bundle")


def text(tenths: int) -> Costs:
    changes = {"testbeds": ["language"], "language.dataset": {"path": "text.txt"}}
    with study(ALONE | changes | {"language.steps": 50}) as root:
        letters = np.random.default_rng(0).integers(32, 127, 10**7 * tenths, np.uint8)
        Path(root, "text.txt").write_bytes(letters.tobytes())
        yield "`dvc repro`, 100 MB of text, cold", run_dvc(root, "repro")


def files(tenths: int) -> Costs:
    """Up to the `prepare` stage, which has split and encoded them for each seed."""
    rng, rows = np.random.default_rng(0), 100_000 * tenths
    table = pd.DataFrame(rng.standard_normal((rows, 18)).round(4)).add_prefix("x")
    table[["kind", "label"]] = rng.choice(["north", "south", "east"], (rows, 2))
    wide = pd.DataFrame(rng.standard_normal((200, 1000 * tenths)).round(4)).add_prefix("x")
    wide = wide.assign(label=wide.index % 2)
    sizes = {"user": 50_000, "item": 10_000, "rating": 5}
    ratings = pd.DataFrame(
        {name: rng.integers(size, size=5 * rows) for name, size in sizes.items()}
    )

    def write_images(folder: Path) -> None:
        for number, pixels in enumerate(
            rng.integers(256, size=(rows // 20, 32, 32, 3), dtype="u1")
        ):
            (own := folder / str(number % 10)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(own / f"{number}.png")

    def tabular(name: str) -> dict[str, Any]:
        return {"testbeds": ["tabular"], "tabular.datasets": [{"path": name, "target": "label"}]}

    matrix = {"testbeds": ["completion"], "completion.dataset": {"path": "r.csv"}}
    images = {"testbeds": [], "images.seeds": 3, "images.dataset": "i", "data.own_images.i": "i"}
    one_round = {"tabular.max_seeds": None, "completion.max_seeds": None}
    for title, name, write, changes in (
        ("1,000,000 rows of CSV", "t.csv", partial(table.to_csv, index=False), tabular("t.csv")),
        ("1,000,000 rows of Parquet", "t.parquet", table.to_parquet, tabular("t.parquet")),
        ("10,000 columns of CSV", "t.csv", partial(wide.to_csv, index=False), tabular("t.csv")),
        ("5,000,000 ratings", "r.csv", partial(ratings.to_csv, index=False), matrix),
        ("50,000 PNG files", "i", write_images, images),
    ):
        with study(ALONE | one_round | changes) as root:
            write(root / name)
            yield f"`dvc repro prepare`, {title}", run_dvc(root, "repro", "prepare")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (results, files, text, cells)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    chosen = parser.parse_args().only or parts
    print_header("Command", "A tenth", "All")
    for measure in map(parts.__getitem__, chosen):
        for (name, small), (_, large) in zip(measure(1), measure(10), strict=True):
            print_row(
                name, *(f"{c.seconds:.1f} s, {c.peak_bytes / 1e9:.1f} GB" for c in (small, large))
            )
