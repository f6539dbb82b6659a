"""The report's dialect: CommonMark with tables, $math$, and these fenced blocks.

    ::: figure moons-surface      a caption, and optionally what the picture shows, for its alt
                                  text; the name is that of a file in plots/figures
    ::: table moons-results       a caption, a table, and optionally a note
    ::: algorithm spgd            a caption and a list
    ::: references
    ::: pagebreak                 empty
    ::: appendix                  empty; the sections after it are lettered

`[](#moons-surface)` refers to a numbered block, and `## Title {#name}` names a section to link to.
"""

import html
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode as Node
from markupsafe import Markup
from mdit_py_plugins.container import container_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin

from spgd.reporting.numbers import NO_VALUE

NUMBERED = ("figure", "table", "algorithm")


def escape(value: object) -> Markup:
    """Markdown that shows `value` as plain text. `Markup` is taken to be Markdown already."""
    if isinstance(value, Markup):
        return value
    # Character references are never read as syntax, in a table or next to math.
    return Markup(re.sub(r"[^A-Za-z0-9 ]", lambda char: f"&#{ord(char[0])};", str(value)))


def bold(text: str) -> Markup:
    return Markup(f"**{escape(text)}**")


def markdown_table(
    rows: Sequence[dict[str, str]], left: int, grouped: bool = False, note: str = ""
) -> Markup:
    """Rows keyed by heading, with the first `left` columns aligned left.

    If `grouped`, a first cell that repeats the one above is left blank. A column without any
    value is left out.
    """
    heads = dict.fromkeys(name for row in rows for name in row)
    head = [name for name in heads if any(row.get(name, NO_VALUE) != NO_VALUE for row in rows)]
    left = sum(name in head for name in list(heads)[:left])
    body = [[row.get(name, NO_VALUE) for name in head] for row in rows]
    if grouped:
        for above, row in zip(rows, body[1:], strict=False):
            row[0] = "" if row[0] == above[head[0]] else row[0]
    rule: list[str] = [Markup(":--" if column < left else "--:") for column in range(len(head))]
    lines = ("| " + " | ".join(map(escape, row)) + " |" for row in (head, rule, *body))
    return Markup("\n".join([*lines, "", escape(note)]))


def parse(text: str) -> Node:
    parser = MarkdownIt("commonmark", {"html": False}).enable("table").use(dollarmath_plugin)
    for block in (*NUMBERED, "references", "pagebreak", "appendix"):
        parser.use(container_plugin, block)
    document = Node(parser.parse(text))
    for heading in (node for node in document.children if node.tag == "h2"):
        last = heading.children[0].children[-1].token
        if last and (named := re.fullmatch(r"(.*) \{#(\S+)\}", last.content)):
            last.content, heading.meta["anchor"] = named.groups()
    return document


def block_name(node: Node) -> str:
    return html.unescape(node.info.split()[1])


class Writer(ABC):
    """Walks a document. A node is written by the method named like its type, or else wrapped."""

    wrappers: ClassVar[dict[str, tuple[str, str]]]

    def __init__(self, document: Node) -> None:
        self.titles: dict[str, str] = {}
        for kind in NUMBERED:
            blocks = (node for node in document.walk() if node.type == f"container_{kind}")
            for number, block in enumerate(blocks, start=1):
                self.titles[block_name(block)] = f"{kind.title()}\N{NO-BREAK SPACE}{number}"
        heading = next(node for node in document.children if node.type == "heading")
        self.title = self.inner(heading)

    def write(self, node: Node) -> str:
        if node.type in self.wrappers:
            before, after = self.wrappers[node.type]
            return before + self.inner(node) + after
        return getattr(self, node.type)(node)

    def inner(self, node: Node) -> str:
        return "".join(map(self.write, node.children))

    def text(self, node: Node) -> str:
        return self.escape(node.content)

    def link(self, node: Node) -> str:
        target = str(node.attrs["href"])
        return self.hyperlink(target, self.inner(node) or self.escape(self.titles[target[1:]]))

    @abstractmethod
    def escape(self, text: str) -> str: ...

    @abstractmethod
    def hyperlink(self, target: str, label: str) -> str: ...


def plain_text(node: Node) -> str:
    leaves = (each for each in node.walk() if not each.children)
    text = "".join(" " if each.type == "softbreak" else each.content for each in leaves)
    return re.sub(r"\\(?:var)?", "", text)  # From a formula, the names of its symbols.


def table_parts(table: Node) -> tuple[list[Node], list[list[Node]], list[bool]]:
    """The heading cells, the rows of cells, and whether each column is aligned right."""
    head, *rows = (row.children for section in table.children for row in section.children)
    return head, rows, ["right" in str(cell.attrs.get("style")) for cell in head]


def starts_group(rows: list[list[Node]], index: int) -> bool:
    """Whether a row opens a group: rows that leave the first cell blank belong to the one above."""
    above, own, *below = (
        not row[0].children[0].content for row in [rows[0], *rows][index : index + 3]
    )
    return index > 0 and not own and (above or any(below))
