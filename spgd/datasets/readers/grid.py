"""A file of rows and columns as a data frame. Libraries do the reading and detect the dialect."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import arff
import duckdb
import pandas as pd
import pyarrow.parquet

MAX_VALUES = 500_000_000
HEADER_WITHIN = 100

Options = dict[str, Any]
IsHeader = Callable[[list[str]], bool]


class Unusable(Exception):
    """Why a file cannot be used. Whoever catches it adds the file's name."""


def read_grid(path: Path, options: Options, is_header: IsHeader) -> pd.DataFrame:
    """Rows are indexed by their number, counting from 1. Text stays text.

    The header is the first row that `is_header` accepts, or else the first full one. Any rows above
    it are a title.
    """
    kind = path.suffix.lower()
    if kind in (".gz", ".bz2", ".xz", ".zip", ".zst"):
        raise Unusable("is compressed; unpack it")
    try:
        if kind in (".parquet", ".pq", ".arff"):
            frame = read_arff(path, options) if kind == ".arff" else _read_parquet(path)
            return frame.set_axis(range(1, len(frame) + 1)).rename(columns=lambda c: str(c).strip())
        sheet = kind in (".xlsx", ".xlsm", ".xls", ".ods")
        rows = _read_sheet(path, options, is_header) if sheet else _read_text(path, options)
    except Unusable:
        raise
    except Exception as error:
        cause = " ".join(str(error).split("Possible")[0].split())[:240]
        if "utf-8" in cause.lower() or "unicode" in cause.lower():
            cause = "it is not UTF-8; save it as UTF-8, or set encoding to cp1252 or utf-16"
        raise Unusable(f"cannot be read: {cause}") from None
    return _under_header(rows.set_axis(range(1, len(rows) + 1)), is_header)


def match_column(names: list[str], name: str) -> str:
    """A column's name as the file has it, which may differ in case."""
    alike = [each for each in names if each.strip().casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else name


def listing(names: list[str], most: int = 8) -> str:
    """For a message of one line."""
    shown = [" ".join(name.split())[:60] for name in names[:most]]
    return ", ".join(shown) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def read_arff(path: Path, options: Options) -> pd.DataFrame:
    content = arff.loads(path.read_text(encoding=_encoding(options)))
    kinds = {
        name: "category" if isinstance(kind, list) else str if kind == "STRING" else float
        for name, kind in content["attributes"]
    }
    return pd.DataFrame(content["data"], columns=list(kinds)).astype(kinds)


def _read_parquet(path: Path) -> pd.DataFrame:
    shape = pyarrow.parquet.read_metadata(path)
    if (values := shape.num_rows * shape.num_columns) > MAX_VALUES:
        raise Unusable(f"has {values:,} values; allowed: at most {MAX_VALUES:,}")
    return pd.read_parquet(path)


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


def _read_text(path: Path, options: Options) -> pd.DataFrame:
    """A field that a short row lacks is null, and an empty one is an empty string."""
    settings = {"header": False, "all_varchar": True, "null_padding": True, "nullstr": "\1"}
    settings |= {"comment": "", "quote": '"', "sample_size": -1, "parallel": False}
    if delimiter := options.get("delimiter", "::" if path.suffix == ".dat" else None):
        settings["delim"] = delimiter
    query = f"FROM read_csv($file, {', '.join(f'{name} = ${name}' for name in settings)})"
    with TemporaryDirectory() as scratch, duckdb.connect() as database:
        # A copy with one kind of line end, under a name that DuckDB cannot take for a pattern.
        copy = Path(scratch, "table.csv")
        with (
            path.open(encoding=_encoding(options)) as text,
            copy.open("w", encoding="utf-8") as out,
        ):
            shutil.copyfileobj(text, out)
        return database.execute(query, settings | {"file": str(copy)}).df().astype(str)


def _encoding(options: Options) -> str:
    return options.get("encoding", "utf-8-sig")


def _under_header(rows: pd.DataFrame, is_header: IsHeader) -> pd.DataFrame:
    rows = rows.apply(lambda column: column.str.strip())
    filled = rows.fillna("") != ""
    rows, filled = rows[filled.any(axis=1)], filled[filled.any(axis=1)]
    if rows.empty:
        raise Unusable("is empty")
    counts = filled.head(HEADER_WITHIN).sum(axis=1)
    accepted = (
        n for n in counts.index if counts[n] > 1 and is_header(rows.loc[n].fillna("").tolist())
    )
    number = next(accepted, (counts > counts.max() / 2).idxmax())
    header, body = rows.loc[number], rows.loc[number + 1 :]
    ragged = body.loc[:, header.fillna("") != ""].isna().any(axis=1)
    ragged |= filled.loc[body.index, header.isna()].any(axis=1)
    if ragged.any():
        found = body.loc[ragged.idxmax()].dropna()
        raise Unusable(
            f"has {header.notna().sum()} columns, but {len(found)} fields in the row that "
            f"starts {', '.join(found.head(3))[:60]!r}"
        )
    return body.loc[:, header.notna()].set_axis(header.dropna().tolist(), axis=1)
