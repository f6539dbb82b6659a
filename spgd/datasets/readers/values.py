"""What the text in a column stands for: missing values, numbers or categories."""

import re
from itertools import accumulate, pairwise

import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from spgd.datasets.readers.formats import Options, Unusable

MISSING = ["", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"]
TOTAL = re.compile(r"(grand )?(total|sum|mean|average):?", re.IGNORECASE)
"""What a spreadsheet's last row may be called."""
_GROUPING = {".": ",", ",": "."}
_UNITS = "%$€£ \N{NO-BREAK SPACE}"


def interpret(frame: pd.DataFrame, options: Options) -> list[pd.Series]:
    """Each column as floats if all its values are numbers, and else as text."""
    missing = [each for each in MISSING if each not in options.get("not_missing", [])]
    missing += map(str, options.get("missing", []))
    declared, given = [kind == "category" for kind in frame.dtypes], options.get("missing", [])
    columns = [
        _as_text(frame.iloc[:, place], ["", *map(str, given)] if own else missing)
        for place, own in enumerate(declared)
    ]
    texts = {
        place: column
        for place, column in enumerate(columns)
        if not (is_numeric_dtype(column) or declared[place])
        and column.name not in options.get("categorical", [])
    }
    readings = dict(zip(texts, _readings(list(texts.values())), strict=True))
    mark = options.get("decimal") or _mark(readings)
    for place, reading in readings.items():
        columns[place] = _parse(texts[place], reading, mark)
    return [
        column.astype(str) if column.name in options.get("categorical", []) else column
        for column in columns
    ]


def numbers(text: pd.Series, decimal: str) -> pd.Series:
    """Each distinct value as a number, written with that decimal mark; NaN if it is none."""
    return _as_numbers(_distinct(text), decimal)


def _readings(texts: list[pd.Series]) -> list[dict[str, pd.Series]]:
    """Each column's `numbers` by either mark. All go at once, since a call takes milliseconds."""
    if not (distinct := list(map(_distinct, texts))):
        return []
    joined = pd.concat(distinct, ignore_index=True)
    values = {mark: _as_numbers(joined, mark) for mark in _GROUPING}
    bounds = pairwise(accumulate(map(len, distinct), initial=0))
    return [{mark: each.iloc[a:b] for mark, each in values.items()} for a, b in bounds]


def _distinct(text: pd.Series) -> pd.Series:
    return pd.Series(text.dropna().unique(), dtype=str)


def _as_numbers(distinct: pd.Series, decimal: str) -> pd.Series:
    bare = distinct.str.strip(_UNITS).str.replace("−", "-")
    for negative in (rf"^\([{_UNITS}]*(.+)\)$", rf"^-[{_UNITS}]+(.+)$"):  # ($5) and -$5
        bare = bare.str.replace(negative, r"-\1", regex=True)
    grouping = f"[{_GROUPING[decimal]}' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
    integer = rf"(?:\d+|[1-9]\d{{0,2}}(?:{grouping}\d{{3}})+)"
    mantissa = rf"(?:{integer}(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    valid = bare.str.fullmatch(rf"[-+]?{mantissa}(?:[eE][-+]?\d+)?")
    plain = bare.str.replace(grouping, "", regex=True).str.replace(decimal, ".")
    return plain.where(valid).astype(float).set_axis(distinct)


def _as_text(column: pd.Series, missing: list[str]) -> pd.Series:
    if is_numeric_dtype(column) and not is_bool_dtype(column):
        codes = pd.to_numeric(pd.Series(missing), errors="coerce").dropna()
        return column.astype(float).mask(column.isin(codes))
    text = column.astype(str).str.strip()
    # After a delimiter and a space, a quote no longer starts a field.
    text = text.str.replace(r'^"(.*)"$', r"\1", regex=True)
    return text.mask(text.isin(missing))


def _mark(readings: dict[int, dict[str, pd.Series]]) -> str | None:
    """The decimal mark, if some column can be read with only one."""
    fits = ([mark for mark in each if each[mark].notna().all()] for each in readings.values())
    marks = {each[0] for each in fits if len(each) == 1}
    return marks.pop() if len(marks) == 1 else None


def _parse(text: pd.Series, reading: dict[str, pd.Series], mark: str | None) -> pd.Series:
    fitting = {each: values for each, values in reading.items() if values.notna().all()}
    if len(fitting) == 2 and not mark:
        unclear = reading["."].index[reading["."] != reading[","]]
        if unclear.str.contains(",").any():
            raise Unusable(
                f"has {unclear[0]!r} in the column {text.name!r}, where the comma may mark "
                "decimals or thousands; set decimal to ',' or '.'"
            )
    if fitting:
        return _each_row(text, fitting.get(mark or ".", next(iter(fitting.values()))))
    values = max(reading.values(), key=pd.Series.count)
    share = _each_row(text, values).count() / text.count()
    if values.count() > 2 and share > 0.5 and not (share < 0.9 and _are_codes(values)):
        raise Unusable(
            f"has {values.index[values.isna()][0][:40]!r} among the numbers of the column "
            f"{text.name!r}; correct it, list it under missing, or list the column under "
            "categorical or drop"
        )
    return text


def _each_row(text: pd.Series, values: pd.Series) -> pd.Series:
    """`text.map(values)` for what `numbers` gives, which is in the order of `factorize`."""
    by_row = values.array.take(text.factorize()[0], allow_fill=True)
    return pd.Series(by_row, text.index, float, text.name)


def _are_codes(values: pd.Series) -> bool:
    """Integers beside several words, such as the tickets 17599 and PC 17601, but not 12 kg."""
    words = values.index[values.isna()]
    return bool(words.str.match(r"[^\W\d]").sum() >= 3 and (values.dropna() % 1 == 0).all())
