import html
import shutil
import subprocess
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spgd.reporting import numbers
from spgd.reporting.document import markdown
from spgd.reporting.document.html import HtmlWriter
from spgd.reporting.pdf import build_pdf
from spgd.reporting.report import write_report

AWKWARD = r"50% a_b -- & #1 $x$ \input{a} <b> [c](d) *e* | f@g"


@given(st.text(st.sampled_from(list(r"ab1_%&#$\{}<>@|*`[]()!~^:-é")), min_size=1))
def test_any_text_comes_through_markdown_unchanged(text):
    document = markdown.parse(f"# Title\n\n{markdown.escape(text)}")
    assert HtmlWriter(document, None).inner(document.children[1]) == html.escape(text)


@pytest.mark.skipif(
    not shutil.which("pdflatex") or not shutil.which("pdftotext"), reason="no LaTeX"
)
def test_awkward_text_and_long_tables_come_out_whole_in_the_pdf(tmp_path):
    rows = [
        {"Name": f"{AWKWARD} ж" if row == 0 else f"row{row}", "Value": "−1 ± 2"}
        for row in range(120)
    ]
    table = markdown.markdown_table(rows, left=1)
    text = f"# Заголовок\n\nSee [](#long).\n\n::: table long\nCaption\n\n{table}\n:::\n"
    text += "\nCrème, naïve, Łódź, Straße, ą, λ, жизнь and \U000f0000.\n"
    (tmp_path / "figures").mkdir()
    write_report(text, tmp_path / "figures", tmp_path / "report")
    assert build_pdf(tmp_path / "report/report.tex") is None
    printed = subprocess.check_output(["pdftotext", tmp_path / "report/report.pdf", "-"], text=True)
    assert AWKWARD in printed
    assert "Crème" in unicodedata.normalize("NFC", printed)
    assert "ą,λ,жизньand[U+F0000]" in "".join(printed.split())
    assert "See Table 1" in printed
    (tmp_path / "other.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        r"\input{report/tables/long}\end{document}"
    )
    assert build_pdf(tmp_path / "other.tex") is None
    assert all(f"row{row}\n" in printed for row in range(1, 120))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((0.9712, "test_accuracy"), "97.1"),
        ((-0.00123, "test_accuracy", True), "−0.12"),
        ((0.108093, "final_loss"), "0.108"),
        ((12019.4, "best_loss"), "12,019"),
        ((3.6e-5, "final_loss", True), "+3.6e−5"),
        ((0.0002, "train_mse", False, 0.018), "0.0002"),
        ((0.0, "final_loss", True), "0"),
        ((float("nan"), "final_loss"), "—"),
    ],
)
def test_numbers_are_spelt_for_readers(arguments, expected):
    assert numbers.measured(*arguments) == expected


def test_a_column_without_values_is_left_out():
    rows = [{"a": "—", "b": "x", "c": "—"}, {"a": "—", "b": "y", "c": "1"}]
    assert markdown.markdown_table(rows, left=2).splitlines()[:2] == ["| b | c |", "| :-- | --: |"]
