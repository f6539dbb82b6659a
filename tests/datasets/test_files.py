"""Tables as people save them."""

import gzip
import re
from functools import partial
from pathlib import Path

import arff
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from support import REAL_DATA, needs_real_data

from spgd.datasets.catalog import CATALOG
from spgd.datasets.sources import Access, fetch
from spgd.datasets.splits import split_table
from spgd.errors import UserError

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "weight": rng.normal(1000, 400, 40).round(2),
        "rooms": rng.integers(1, 6, 40).astype(float),
        "town": rng.choice(["Köln", "St. Ives, Cornwall", "Oslo"], 40),
        "sold": ["yes", "no"] * 20,
    }
)
TABLE.loc[[3, 9], "weight"] = TABLE.loc[5, "town"] = np.nan
CLEAN = TABLE.to_csv(index=False)
GERMAN = TABLE.to_csv(index=False, sep=";", decimal=",")


def assert_is_the_table(table):
    pd.testing.assert_frame_equal(table.set_axis(TABLE.columns, axis=1), TABLE, check_dtype=False)


def spaced(text):
    return re.sub(r',(?=(?:[^"]*"[^"]*")*[^"]*$)', ", ", text)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        GERMAN,
        CLEAN.replace("\n", "\r\n", 9).replace("sold", "SOLD"),
        "\ufeff" + GERMAN.replace("\n", "\r\n"),
        "Houses, 2026\n\n" + CLEAN,
        "Houses;;;\n;;;\n" + GERMAN + ";;;\n;;;\n",
        CLEAN.replace("no\n", "no\n\n", 3),
        TABLE.to_csv(index=False, na_rep="?", sep="\t"),
        TABLE.to_csv(index=False, na_rep="NA"),
        "\n".join(map(spaced, CLEAN.splitlines())),
        CLEAN.replace("\n", ",\n"),
        TABLE.assign(blank=np.nan, note=[f"call on day {n}" for n in range(40)]).to_csv(),
        TABLE.assign(house_id=rng.permutation(9000)[:40]).to_csv(index=False),
        TABLE.assign(weight=TABLE["weight"].map("{:,.2f}".format)).to_csv(index=False),
    ],
    ids=range(14),
)
def test_text_files_as_they_are_saved_give_the_clean_table(read, content):
    assert_is_the_table(read(content)[0])


def write_arff(name, table=TABLE, target_type=None):
    towns = sorted(TABLE["town"].dropna().unique())
    kinds = ["REAL", "INTEGER", towns, target_type or ["yes", "no"]]
    rows = table.astype(object).where(table.notna(), None).values.tolist()
    content = {
        "relation": "houses",
        "attributes": list(zip(TABLE, kinds, strict=True)),
        "data": rows,
    }
    with Path(name).open("w", encoding="utf-8-sig") as file:
        arff.dump(content, file)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.parquet", TABLE.to_parquet),
        ("t.arff", write_arff),
        (
            "t.xlsx",
            lambda name: TABLE.to_excel(
                name, startrow=2, startcol=1, index=False, engine="openpyxl"
            ),
        ),
    ],
)
def test_other_formats_give_the_same_table(read, name, write):
    assert_is_the_table(read(write, name)[0])


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("text.parquet", lambda table, name: table.astype({"sold": object}).to_parquet(name)),
        ("coded.parquet", lambda table, name: table.astype({"sold": "category"}).to_parquet(name)),
        ("text.arff", lambda table, name: write_arff(name, table, "STRING")),
        ("nominal.arff", lambda table, name: write_arff(name, table)),
    ],
)
def test_missing_labels_are_refused_rather_than_made_a_class(read, name, write):
    table = TABLE.copy()
    table.loc[[4, 7], "sold"] = None
    with pytest.raises(UserError, match="lacks its target 'sold' in 2 rows, first in row 5"):
        read(lambda name: write(table, name), name)


def test_it_says_what_it_understood(read):
    messy = TABLE.assign(blank=np.nan, note=[f"call on day {n}" for n in range(40)]).to_csv()
    assert read(messy)[1] == (
        "40 rows; 2 numeric columns (weight, rooms); 1 categorical column (town); "
        "3 missing values; 2 classes of sold (no 20, yes 20); left out: a column without a name "
        "(an id), blank (empty), note (an id or free text)"
    )


def test_options_settle_what_a_file_leaves_open(read):
    text = "a;b;c;sold\n" + "".join(f"1,{n}00;{n % 3};{n % 5 or -99};{n % 2}\n" for n in range(10))
    with pytest.raises(UserError, match="'1,000' in the column 'a', where the comma may mark"):
        read(text)
    table, _ = read(text, decimal=",", categorical=["b"], missing=[-99])
    assert table.iloc[5, :2].tolist() == [1.5, "2"]
    assert np.isnan(table.iloc[5, 2])
    assert read(text, decimal=".", drop=["b", "c"])[0].iloc[5].tolist() == [1500, 1]
    regions = "x,sold\n" + "".join(f"(${n}.5),{('EU', 'NA')[n % 2]}\n" for n in range(10))
    assert read(regions, not_missing=["NA"])[0].iloc[1].tolist() == [-1.5, "NA"]
    assert_is_the_table(read(CLEAN.encode("latin-1"), encoding="latin-1")[0])


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (
            "Houses\n" + CLEAN,
            {"target": "sale"},
            "no column 'sale'; its columns are weight, rooms, town, sold",
        ),
        (TABLE.dropna().to_csv(), {"target": "weight"}, "'weight', which looks continuous"),
        (CLEAN + "9,9,Total,no\n", {}, "ends with a row called 'Total'"),
        (CLEAN.replace("yes", "?", 2), {}, "lacks its target 'sold' in 2 rows, first in row 2"),
        (CLEAN.replace("yes", "Yes", 5), {}, "spells the class 'Yes'"),
        (CLEAN.replace("yes", "no"), {}, "has 1 classes"),
        (CLEAN + "1,2,no\n", {}, "has 4 columns, but 3 fields in the row that starts '1, 2, no'"),
        (CLEAN + "1,2,Oslo,no,5\n", {}, "but 5 fields"),
        (CLEAN + CLEAN, {}, "repeats its header"),
        (CLEAN + "12 kg,2,Oslo,no\n", {}, "'12 kg' among the numbers of the column 'weight'"),
        (CLEAN.encode("latin-1"), {}, "not UTF-8"),
        ("", {}, "is empty"),
        (CLEAN, {"drop": ["weight", "rooms", "town"]}, "no column to learn from"),
        (CLEAN.encode(), {"name": "t.parquet"}, "cannot be read"),
    ],
    ids=range(14),
)
def test_what_cannot_work_gets_one_line_with_the_file_and_the_cause(read, content, options, cause):
    with pytest.raises(UserError, match=r"^(my \[1\] table\*\.csv|t\.parquet) ") as refusal:
        read(content, **options)
    assert cause in str(refusal.value)
    assert "\n" not in str(refusal.value)


BARE = TABLE.to_csv(index=False, header=False)


@pytest.mark.parametrize(
    ("content", "name", "options"),
    [
        (BARE, "t.csv", {"target": 3}),
        ("Houses\n" + BARE.replace("\n", ",\n"), "t.data", {"target": -1}),
        (CLEAN, "t.csv", {"target": -1}),
        (TABLE.set_axis(range(4), axis=1).to_csv(), "t.csv", {"target": 3}),
        (TABLE.set_axis(range(2020, 2024), axis=1).to_csv(index=False), "t.csv", {"target": 2023}),
        (TABLE.assign(z=1).to_csv(index=False, header=False), "t", {"target": -2, "drop": [4]}),
        (CLEAN.replace("sold", "yes"), "t.csv", {"target": "yes"}),
        (CLEAN, "t.dat", {}),
        (
            TABLE.to_csv(index=False, sep=" ", na_rep="?").replace(" y", "  \ty"),
            "t.data",
            {"delimiter": " "},
        ),
        (
            TABLE.to_csv(index=False, sep=" ", na_rep="?").replace(" n", "    n").replace(",", ""),
            "t.data",
            {},
        ),
        (gzip.compress(CLEAN.encode()), "t.csv.gz", {}),
        (lambda name: TABLE.to_csv(name, index=False), "t.csv.zip", {}),
        (lambda name: TABLE.to_csv(name, index=False), "t.csv.xz", {}),
        (CLEAN.encode("utf-32"), "t.csv", {"encoding": "utf-32"}),
        (CLEAN.replace("Oslo", "OSLO", 2), "t.csv", {}),
        (
            TABLE.assign(code=[f"KX {n}" if n % 4 else 7 * n for n in range(40)][::-1]).to_csv(),
            "t.csv",
            {},
        ),
        (
            TABLE.assign(code=[7 * n if n % 4 else f"KX {n}" for n in range(40)]).to_csv(),
            "t.csv",
            {},
        ),
    ],
    ids=range(17),
)
def test_other_layouts_give_the_same_table(read, content, name, options):
    table = read(content, name, **options)[0]
    assert_is_the_table(table.replace("St. Ives Cornwall", "St. Ives, Cornwall"))


def test_a_table_of_words_alone_may_lack_its_header(read):
    words = TABLE.dropna().assign(weight=lambda t: np.where(t["weight"] > 1000, "high", "low"))
    words = words.drop(columns="rooms")
    for header in (True, False):
        table = read(words.to_csv(index=False, header=header), target=-1)[0]
        assert table.values.tolist() == words.values.tolist()
    for target in ("sold", "yes"):
        with pytest.raises(
            UserError, match="seems to have no header; give its columns by position"
        ):
            read(BARE, target=target)
    with pytest.raises(UserError, match="may be its header or a row with a fault; set header"):
        read("about " + BARE, target=-1)


def test_what_was_mended_is_said_and_a_lone_class_trains(read):
    table, understood = read(CLEAN.replace("Oslo", "oslo", 1) + "900,2,Oslo,maybe\n")
    assert "in one row only, and so never in a random test part: maybe" in understood
    assert "read oslo as Oslo in town" in understood
    for seed in range(5):
        arrays = split_table(table, 0.2, seed)
        assert (np.bincount(arrays["train_y"]).tolist(), len(arrays["test_y"])) == ([1, 16, 16], 8)


def test_what_an_arff_file_declares_stands(read):
    rows = "".join(
        f"{n / 2},'2026-01-{n + 1:02}',{n % 3},{('mA', 'MA', 'NA')[n % 3]}\n" for n in range(12)
    )
    header = (
        "@RELATION two words\n@attribute 'a b' integer [0,5]\n@attribute day date \"yyyy-MM-dd\"\n"
        "@attribute\tzip\tstring\n@attribute unit{mA,MA,NA}\n@data\n"
    )
    table, understood = read(header + rows, "t.arff", target=None, drop=["day"])
    assert table.iloc[:3].values.tolist() == [[0, "0", "mA"], [0.5, "1", "MA"], [1, "2", "NA"]]
    assert "3 classes of unit" in understood


def test_libsvm_needs_no_target_and_its_test_file_may_lack_a_column(read):
    x, y = rng.normal(size=(30, 3)) * (rng.random((30, 3)) < 0.7), np.arange(30) % 2 * 2 - 1
    x[20:, 2] = 0
    dump_svmlight_file(x[20:], y[20:], "a1a.t", zero_based=False)
    write = partial(dump_svmlight_file, x[:20], y[:20], zero_based=False)
    table = read(write, "a1a", target=None, test="a1a.t")[0]
    np.testing.assert_allclose(table.astype(float), np.c_[np.arange(30) >= 20, x, y])


def test_a_table_too_wide_after_one_hot_coding_is_refused(read):
    codes = pd.DataFrame({"code": [f"c{n // 2}" for n in range(42_000)], "sold": [0, 1] * 21_000})
    with pytest.raises(UserError, match="21,000 of them from 'code'"):
        read(codes.to_csv(index=False))


@needs_real_data
def test_the_published_files_read_as_own_files_give_the_catalogs_data(read):
    access, movielens, credit = (
        Access(local_dir=str(REAL_DATA)),
        CATALOG["movielens-100k"],
        CATALOG["credit-g"],
    )
    for dataset in (movielens, credit):
        fetch(dataset, access, dataset.path)
    ratings = read((REAL_DATA / "movielens/ml-100k/u.data").read_bytes(), "u.data", "matrix")[0]
    np.testing.assert_equal(dict(ratings), dict(np.load(movielens.path)))
    expected = pd.read_parquet(credit.path)
    for name, file in (("c.arff", "dataset.arff"), ("c.pq", "dataset.pq")):
        table = read((REAL_DATA / "openml/31" / file).read_bytes(), name, target="class")[0]
        pd.testing.assert_frame_equal(table.set_axis(expected.columns, axis=1), expected)
