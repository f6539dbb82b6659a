"""Writing the document as LaTeX, with only the packages of texlive-latex-recommended."""

import re
import unicodedata
from itertools import groupby, pairwise
from typing import ClassVar

from spgd.reporting.document.markdown import (
    Node,
    Writer,
    block_name,
    plain_text,
    starts_group,
    table_parts,
)
from spgd.store.digests import digest

ROWS_PER_PAGE = 46
_STANDALONE = r"\providecommand{\unicodetext}[2]{#2}% It needs the package booktabs."

_CHARACTERS = str.maketrans(
    {char: "\\" + char for char in "&%$#"}
    # The typewriter font has these as characters, which can be searched for and copied.
    | {char: rf"\texttt{{\char{ord(char)}}}" for char in '_"`'}
    | {
        "\\": r"$\backslash$",
        "{": r"$\{$",
        "}": r"$\}$",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"$\vert$",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "\N{NO-BREAK SPACE}": "~",
        "−": "$-$",
        "∞": r"$\infty$",
        "≤": r"$\le$",
        "≥": r"$\ge$",
        "±": r"$\pm$",
        "×": r"$\times$",
        "÷": r"$\div$",
        "†": r"$^\dagger$",
        "—": "---",
        "–": "--",
    }
)
_IN_THE_FONTS = "ßæÆœŒøØłŁ¡¿…“”\u2018\u2019"
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


class LatexWriter(Writer):
    wrappers: ClassVar[dict[str, tuple[str, str]]] = {
        "root": ("", ""),
        "inline": ("", ""),
        "softbreak": ("\n", ""),
        "em": (r"\emph{", "}"),
        "strong": (r"\textbf{", "}"),
        "bullet_list": ("\\begin{itemize}\\tight\n", "\\end{itemize}\n\n"),
        "ordered_list": ("\\begin{enumerate}\\tight\n", "\\end{enumerate}\n\n"),
        "list_item": (r"\item ", ""),
        "container_appendix": ("\\startappendix\n\n", ""),
        "container_pagebreak": ("\\clearpage\n\n", ""),
        "container_references": ("\\begin{references}\n", "\\end{references}\n"),
    }

    def __init__(self, document: Node) -> None:
        self.tables: dict[str, str] = {}
        """Each one's `tabular` by itself, for other documents."""
        self.pictures: dict[str, str] = {}
        """By file name, the texts that LaTeX's fonts cannot set, but installed ones can."""
        super().__init__(document)

    def escape(self, text: str) -> str:
        runs = groupby(unicodedata.normalize("NFC", text), _needs_picture)
        return "".join((self._picture if odd else escape_text)("".join(run)) for odd, run in runs)

    def hyperlink(self, target: str, label: str) -> str:
        if target.startswith("#"):
            return rf"\hyperref[{target[1:]}]{{{label}}}"
        address = target.replace("%", r"\%").replace("#", r"\#")
        return rf"\href{{{address}}}{{{label}}}"

    def heading(self, node: Node) -> str:
        command = {"h1": None, "h2": r"\section", "h3": r"\subsection*"}[node.tag]
        label = rf"\label{{{node.meta['anchor']}}}" if "anchor" in node.meta else ""
        return f"{command}{{{self.inner(node)}}}{label}\n\n" if command else "\\maketitle\n\n"

    def paragraph(self, node: Node) -> str:
        # A blank line around a displayed formula would cut its sentence in two.
        leads_to_math = node.next_sibling and node.next_sibling.type == "math_block"
        return self.inner(node) + ("\n" if leads_to_math else "\n\n")

    def code_inline(self, node: Node) -> str:
        return rf"\code{{{self.escape(node.content)}}}"

    def math_inline(self, node: Node) -> str:
        return f"${node.content}$"

    def math_block(self, node: Node) -> str:
        return f"\\[{node.content}\\]\n"

    def container_figure(self, node: Node) -> str:
        picture = r"\includegraphics[width=\linewidth,height=0.85\textheight,keepaspectratio]"
        body = f"{picture}{{figures/{block_name(node)}.pdf}}\n{self._caption(node)}"
        return _float("figure", body)

    def container_algorithm(self, node: Node) -> str:
        steps = "".join(map(self.write, node.children[1:]))
        return f"\\begin{{algorithm}}[H]\n{self._caption(node)}\n{steps}\\end{{algorithm}}\n\n"

    def container_table(self, node: Node) -> str:
        _, table, *notes = node.children
        head, rows, right = table_parts(table)
        lines = [
            (r"\addlinespace " if starts_group(rows, index) else "") + self._row(row)
            for index, row in enumerate(rows)
        ]
        columns = "".join("r" if is_right else "l" for is_right in right)
        note = "".join(rf"\tablenote{{{self.inner(note)}}}" for note in notes)
        top = [rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}\toprule", self._row(head) + r" \midrule"]

        def tabular(lines: list[str]) -> str:
            return "\n".join([*top, *lines, r"\bottomrule\end{tabular}"])

        caption_text = " ".join(plain_text(node.children[0]).split())
        self.tables[block_name(node)] = f"% {caption_text}\n{_STANDALONE}\n{tabular(lines)}\n"
        floats = []
        for first, last in pairwise(_page_breaks(rows)):
            part = rf"\fitwidth{{{tabular(lines[first:last])}}}"
            caption = r"\ContinuedFloat\caption{Continued.}" if first else self._caption(node)
            floats.append(_float("table", f"{caption}\n{part}{note}"))
        return "".join(floats)

    def _picture(self, text: str) -> str:
        self.pictures[name := digest(text)[:12]] = text
        return rf"\unicodetext{{{name}}}{{{escape_text(text)}}}"

    def _caption(self, node: Node) -> str:
        return rf"\caption{{{self.inner(node.children[0])}}}\label{{{block_name(node)}}}"

    def _row(self, cells: list[Node]) -> str:
        return " & ".join(map(self.inner, cells)) + r" \\"


def escape_text(text: str) -> str:
    # Two hyphens in a row would become a dash.
    parts = re.split("(?<=-)(?=-)", unicodedata.normalize("NFC", text))
    escaped = "{}".join(part.translate(_CHARACTERS) for part in parts)
    return re.sub(r"[^\0-\x7f]", _beyond_ascii, escaped)


def _needs_picture(char: str) -> bool:
    if char.isascii() or "[}U+" not in escape_text(char):
        return False
    from spgd.reporting.fonts import font_with  # Most reports need no Matplotlib.

    return font_with(char) is not None


def _beyond_ascii(match: re.Match[str]) -> str:
    """Without further packages, pdfLaTeX stops at any character that its fonts lack."""
    parts = unicodedata.normalize("NFD", char := match[0])
    letter, marks = parts[0], parts[1:]
    if char in _IN_THE_FONTS:
        return char
    if letter.isascii() and marks in _ACCENTS:
        dotless = r"\i" if letter == "i" else letter
        return f"\\{_ACCENTS[marks]}{{{dotless}}}"
    greek = re.fullmatch(r"GREEK SMALL LETTER (?!OMICRON)(\w+)", unicodedata.name(char, ""))
    return (
        f"$\\{greek[1].lower().replace('lamda', 'lambda')}$"
        if greek
        else f"{{[}}U+{ord(char):04X}{{]}}"
    )


def _page_breaks(rows: list[list[Node]]) -> list[int]:
    """The row that opens each page of a long table, then the end. Groups stay whole if they can."""
    breaks = [0]
    while (limit := breaks[-1] + ROWS_PER_PAGE) < len(rows):
        groups = (index for index in range(limit, breaks[-1], -1) if starts_group(rows, index))
        breaks.append(next(groups, limit))
    return [*breaks, len(rows)]


def _float(kind: str, body: str) -> str:
    return f"\\begin{{{kind}}}[H]\n\\centering\n{body}\n\\end{{{kind}}}\n\n"
