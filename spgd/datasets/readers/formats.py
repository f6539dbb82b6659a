"""Each file format as a data frame. Libraries do the reading and detect the dialect."""

import bz2
import csv
import gzip
import lzma
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import arff
import duckdb
import pandas as pd
import pyarrow.parquet

from spgd.datasets.entries import MAX_FILE_BYTES

MAX_VALUES = 500_000_000
LIBSVM_TARGET = "label"

Options = dict[str, Any]

_NAME = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s{]+)"""
_ATTRIBUTE = re.compile(rf"(?im)^[ \t]*@attribute[ \t]+({_NAME})[ \t]*(.*)")
_LIBSVM_ROW = re.compile(r"[-+.\deE]+(\s+qid:\d+)?(\s+\d+:[-+.\deE]+)*\s*(#.*)?")
_SPACED_NUMBERS = r"[-+.\d]+(\s+[-+.\d?]+){3,}.*"


class Unusable(Exception):
    """Why a file cannot be used. Whoever catches it adds the file's name."""


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """The file itself, or a copy of what it holds if it is compressed."""
    if path.suffix.lower() == ".zst":
        raise Unusable("is compressed with Zstandard; unpack it, or use gzip")
    if not (opener := _OPENERS.get(path.suffix.lower())):
        yield path
        return
    with TemporaryDirectory() as scratch, opener(path) as packed:
        name = Path(packed.name).name if opener is _only_member else path.stem
        with (copy := Path(scratch, name)).open("wb") as out:
            while chunk := packed.read(2**22):
                if out.write(chunk) and out.tell() > MAX_FILE_BYTES:
                    raise Unusable(f"unpacks to more than {MAX_FILE_BYTES:,} bytes")
        yield copy


def read_arff(path: Path, options: Options) -> pd.DataFrame:
    """What it declares as classes or as text becomes a category."""
    text = "".join(_lines(path, options))
    text = re.sub(r"(?im)^[ \t]*@relation\b.*", "@relation table", text, count=1)
    content = arff.loads(_ATTRIBUTE.sub(_plain_attribute, text))
    types = {
        name: float if kind == "NUMERIC" else "category" for name, kind in content["attributes"]
    }
    return pd.DataFrame(content["data"], columns=list(types)).astype(types)


def read_parquet(path: Path) -> pd.DataFrame:
    shape = pyarrow.parquet.read_metadata(path)
    _check_size(shape.num_rows * shape.num_columns)
    return pd.read_parquet(path)


def is_libsvm(path: Path) -> bool:
    """By its first rows, since such files seldom have a suffix."""
    with path.open("rb") as file:
        lines = [line.decode("latin-1").strip() for line in islice(file, 20)]
    rows = [line for line in lines if line and not line.startswith("#")]
    return any(":" in row for row in rows) and all(map(_LIBSVM_ROW.fullmatch, rows))


def read_libsvm(path: Path) -> pd.DataFrame:
    """Its columns are named by their indices in the file."""
    from sklearn.datasets import load_svmlight_file

    features, labels = load_svmlight_file(path, zero_based=True)
    used = sorted({*features.indices.tolist()})
    _check_size(len(labels) * len(used))
    frame = pd.DataFrame(features[:, used].toarray(), columns=list(map(str, used)))
    frame = pd.concat([frame, pd.Series(labels, name=LIBSVM_TARGET)], axis=1)
    frame.attrs["absent"] = 0.0
    return frame


def read_delimited(path: Path, options: Options) -> pd.DataFrame:
    """Every row as text. A field that a short row lacks is null, and an empty one is ""."""
    if (delimiter := options.get("delimiter")) is None:
        rows = _read_csv(_lines(path, options), None)
        first = rows.iloc[:20, 0].dropna().str.strip()
        if first.str.contains("::").mean() > 0.5:
            delimiter = "::"
        elif rows.shape[1] == 1 or first.str.fullmatch(_SPACED_NUMBERS).mean() > 0.5:
            delimiter = " "
        else:
            return rows
    if delimiter != " ":
        return _read_csv(_lines(path, options), delimiter)
    spaced = (line.strip().replace("\t", " ") for line in _lines(path, options))
    return pd.DataFrame(list(csv.reader(spaced, delimiter=" ", skipinitialspace=True)), dtype=str)


def _plain_attribute(line: re.Match[str]) -> str:
    """liac-arff refuses tabs, ranges and dates, and cuts the fractions off an `integer`."""
    kind = re.sub(r"(?i)^(integer|real|numeric)\b.*", "numeric", line[2])
    kind = re.sub(r"(?i)^date\b.*", "string", kind)
    return f"@attribute {line[1]} {kind}"


def _read_csv(lines: Iterable[str], delimiter: str | None) -> pd.DataFrame:
    settings = {"header": False, "all_varchar": True, "null_padding": True, "nullstr": "\1"}
    settings |= {"comment": "", "quote": '"', "sample_size": -1, "parallel": False}
    settings |= {"delim": delimiter} if delimiter else {}
    query = f"FROM read_csv($file, {', '.join(f'{name} = ${name}' for name in settings)})"
    with TemporaryDirectory() as scratch, duckdb.connect() as database:
        # A copy with one kind of line end, under a name that DuckDB cannot take for a pattern.
        with (copy := Path(scratch, "table.csv")).open("w", encoding="utf-8") as out:
            out.writelines(lines)
        return database.execute(query, settings | {"file": str(copy)}).df().astype(str)


def _lines(path: Path, options: Options) -> Iterator[str]:
    with path.open(encoding=options.get("encoding", "utf-8")) as text:
        yield text.readline().removeprefix("\N{BYTE ORDER MARK}")
        yield from text


def _check_size(values: int) -> None:
    if values > MAX_VALUES:
        raise Unusable(f"has {values:,} values; allowed: at most {MAX_VALUES:,}")


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", n)]
        if len(names) != 1:
            raise Unusable(f"holds {len(names)} files; unpack it, and name one of them")
        return archive.open(names[0])


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
}
