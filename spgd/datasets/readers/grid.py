"""A file of rows and columns as a data frame: where its header is, if it has one."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from spgd.datasets.readers import formats
from spgd.datasets.readers.formats import Options, Unusable
from spgd.datasets.readers.values import MISSING, numbers

HEADER_WITHIN = 100
SAMPLED_ROWS = 1000

IsHeader = Callable[[list[str]], bool]


def read_grid(
    path: Path, options: Options, is_header: IsHeader, by_position: bool = False
) -> pd.DataFrame:
    """Rows are indexed by their number, counting from 1. Text stays text.

    The header is the first row that `is_header` accepts, or else the first full one. Any rows above
    it are a title. With `by_position`, that full one may be data, and columns are then numbered.
    """
    try:
        with formats.unpacked(path) as file:
            if (frame := _with_declared_columns(file, options)) is not None:
                frame = frame.set_axis(range(1, len(frame) + 1))
                return frame.rename(columns=lambda name: str(name).strip())
            if file.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
                rows = _read_sheet(file, options, is_header)
            else:
                rows = formats.read_delimited(file, options)
    except Unusable:
        raise
    except UnicodeError:
        raise Unusable(
            f"cannot be read: it is not {options.get('encoding', 'UTF-8')}; set encoding to "
            "what it is, such as cp1252 or utf-16"
        ) from None
    except Exception as error:
        cause = " ".join(str(error).split("Possible")[0].split())[:240]
        raise Unusable(f"cannot be read: {cause}") from None
    return _under_header(rows.set_axis(range(1, len(rows) + 1)), options, is_header, by_position)


def match_column(names: list[str], name: str | int) -> str:
    """A column's name as the file has it, which may differ in case. A number may be a position."""
    if isinstance(name, int) and str(name) not in names and -len(names) <= name < len(names):
        return names[name]
    alike = [each for each in names if each.strip().casefold() == str(name).casefold()]
    return alike[0] if len(alike) == 1 else str(name)


def looks_like_header(names: list[str], body: pd.DataFrame) -> bool | None:
    """Whether a row has mostly words above numbers, or words that never recur. None: unclear."""
    sample = body.iloc[:SAMPLED_ROWS, : len(names)].to_numpy(object)
    cells = pd.Series([*names, *sample.ravel()], dtype=str)  # All at once, for wide tables.
    known, numeric = (
        each.to_numpy().reshape(-1, len(names))
        for each in (cells.notna() & ~cells.isin(MISSING), _are_numbers(cells))
    )
    above_numbers, recurs = [], []
    for place, name in enumerate(names):
        if known[0, place] and len(column := sample[known[1:, place], place]):
            if numeric[1:, place][known[1:, place]].mean() > 0.9:
                above_numbers.append(not numeric[0, place])
            elif len(set(column)) < len(column) / 2:
                recurs.append(name in column)
    if not above_numbers:
        return sum(recurs) <= len(recurs) / 2
    return None if 0 < sum(above_numbers) <= len(above_numbers) / 2 else any(above_numbers)


def listing(names: list[str], most: int = 8) -> str:
    """For a message of one line."""
    shown = [" ".join(name.split())[:60] for name in names[:most]]
    return ", ".join(shown) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _are_numbers(text: pd.Series) -> pd.Series:
    return text.map(numbers(text, ".").fillna(numbers(text, ","))).notna()


def _with_declared_columns(file: Path, options: Options) -> pd.DataFrame | None:
    """ARFF and LIBSVM also tell which of them is the target."""
    if file.suffix.lower() in (".parquet", ".pq"):
        return formats.read_parquet(file)
    if file.suffix.lower() == ".arff":
        frame = formats.read_arff(file, options)
    elif formats.is_libsvm(file):
        frame = formats.read_libsvm(file)
    else:
        return None
    frame.attrs["target"] = frame.columns[-1]
    return frame


def _read_sheet(path: Path, options: Options, is_header: IsHeader) -> pd.DataFrame:
    """The sheet that is named, or else the first that has the header."""
    with pd.ExcelFile(path, engine="calamine") as book:
        read = partial(pd.read_excel, book, header=None, dtype=str, na_filter=False)
        names = [options["sheet"]] if "sheet" in options else book.sheet_names
        for name in names:
            rows = read(name)
            if any(map(is_header, rows.head(HEADER_WITHIN).fillna("").values.tolist())):
                return rows
        return read(names[0])


def _under_header(
    rows: pd.DataFrame, options: Options, is_header: IsHeader, by_position: bool
) -> pd.DataFrame:
    rows = rows.apply(lambda column: column.str.strip())
    filled = rows.fillna("") != ""
    rows, filled = rows[filled.any(axis=1)], filled[filled.any(axis=1)]
    if rows.empty:
        raise Unusable("is empty")
    counts = filled.head(HEADER_WITHIN).sum(axis=1)
    accepted = (
        n for n in counts.index if counts[n] > 1 and is_header(rows.loc[n].fillna("").tolist())
    )
    named = next(accepted, None) if options.get("header", True) else None
    number = named or (counts > counts.max() / 2).idxmax()
    header, body = rows.loc[number], rows.loc[number + 1 :]
    has_header = options.get("header", True)
    if by_position and not named and "header" not in options:
        has_header = looks_like_header(header.fillna("").tolist(), body)
    if has_header is None:
        raise Unusable(
            f"starts with {listing(header.dropna().tolist())}, which may be its header or a row "
            "with a fault; set header to true or false"
        )
    if not has_header:
        # A first row with many gaps is no title.
        is_data = (counts > 1) & (rows.loc[counts.index].count(axis=1) == header.count())
        body = rows.loc[is_data.idxmax() :]
        any_value = filled.loc[body.index].any()
        used = header.notna() & any_value.cummax() & any_value[::-1].cummax()[::-1]
        header = (used.cumsum() - 1).astype(str).where(used)
    ragged = body.loc[:, header.fillna("") != ""].isna().any(axis=1)
    ragged |= filled.loc[body.index, header.isna()].any(axis=1)
    if ragged.any():
        found = body.loc[ragged.idxmax()].dropna()
        raise Unusable(
            f"has {header.notna().sum()} columns, but {len(found)} fields in the row that "
            f"starts {', '.join(found.head(3))[:60]!r}"
        )
    return body.loc[:, header.notna()].set_axis(header.dropna().tolist(), axis=1)
