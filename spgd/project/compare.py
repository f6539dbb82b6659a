"""`spgd compare`: verdicts on a file of results, or on MLflow's runs."""

from argparse import Namespace

import pandas as pd

from spgd.errors import UserError
from spgd.reporting.comparison import FILES, comparison_text, write_comparison
from spgd.verdicts.frames import KEY, SETTINGS, judge_results


def compare_results(given: Namespace) -> None:
    if bool(given.file) == bool(given.experiment):
        raise UserError("name either a file of results or, with --experiment, MLflow's runs")
    if given.file and given.filter:
        raise UserError("--filter chooses among MLflow's runs, so it needs --experiment")
    if given.file and given.file.resolve() in ((given.out / name).resolve() for name in FILES):
        raise UserError(f"{given.file} would be overwritten; choose another folder with --out")
    if (given.out / "cells.csv").exists() and (given.out / "summary.json").exists():
        raise UserError(f"{given.out} holds a study's own verdicts; choose another with --out")
    names = {key: getattr(given, key) for key in KEY}
    frame = _read(given, list(names.values()))
    for key, name in ((key, name) for key, name in names.items() if name not in frame):
        raise UserError(
            f"nothing is called {name!r}; say with --{key} which of these holds the {key}: "
            f"{', '.join(map(str, frame.columns))[:200]}"
        )
    renamed = {name: key for key, name in names.items() if name != key}
    frame = frame.drop(
        columns=[key for key in renamed.values() if key in frame and key not in renamed]
    )
    paired, verdicts = judge_results(
        frame.rename(columns=renamed),
        given.candidate,
        given.metric,
        given.better,
        given.margin,
        test_share=given.test_share,
        looks=given.looks,
    )
    print(comparison_text(paired, verdicts), flush=True)
    try:
        write_comparison(paired, verdicts, given.out)
    except OSError as error:
        raise UserError(f"cannot write to {error.filename}: {error.strerror}") from None
    print(f"\nWritten to {given.out}: {', '.join(FILES)}")


def _read(given: Namespace, keys: list[str]) -> pd.DataFrame:
    # Each reader is imported only if it is needed: MLflow alone takes over a second.
    if given.experiment:
        from spgd.tracking.reading import read_experiments

        return read_experiments(given.experiment, given.metric, given.filter or "")
    from spgd.datasets.readers.formats import Unusable
    from spgd.datasets.readers.results import read_results

    options = {n: y for n in ("encoding", "decimal", "sheet") if (y := getattr(given, n))}
    try:
        return read_results(given.file, keys, [given.metric, *SETTINGS], options)
    except Unusable as error:
        raise UserError(f"{given.file} {error}") from None
