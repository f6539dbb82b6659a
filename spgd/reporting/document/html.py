"""Writing the document as one HTML file that needs no network: pictures inline, math as MathML."""

import html
from base64 import b64encode
from collections.abc import Iterator
from itertools import chain, count, product
from pathlib import Path
from string import ascii_uppercase
from typing import ClassVar

from latex2mathml.converter import convert

from spgd.reporting.document.markdown import (
    Node,
    Writer,
    block_name,
    plain_text,
    starts_group,
    table_parts,
)

LONG = 24
"""From so many characters on, a formula within a line may be too wide for a phone."""


class HtmlWriter(Writer):
    wrappers: ClassVar[dict[str, tuple[str, str]]] = {
        "root": ("", ""),
        "inline": ("", ""),
        "paragraph": ("<p>", "</p>\n"),
        "softbreak": ("\n", ""),
        "em": ("<em>", "</em>"),
        "strong": ("<strong>", "</strong>"),
        "bullet_list": ("<ul>\n", "</ul>\n"),
        "ordered_list": ("<ol>\n", "</ol>\n"),
        "list_item": ("<li>", "</li>\n"),
        "container_pagebreak": ("", ""),
        "container_references": ('<section class="references"><h3>References</h3>', "</section>"),
    }

    def __init__(self, document: Node, figures: Path) -> None:
        super().__init__(document)
        self.figures = figures
        self.sections: list[tuple[str, str]] = []
        """The anchor and the title of each."""
        self.numbers: Iterator[object] = count(1)

    def escape(self, text: str) -> str:
        return html.escape(text)

    def hyperlink(self, target: str, label: str) -> str:
        return f'<a href="{html.escape(target)}">{label}</a>'

    def heading(self, node: Node) -> str:
        title = self.inner(node)
        if node.tag != "h2":
            return f"<{node.tag}>{title}</{node.tag}>\n"
        number = next(self.numbers)
        anchor, title = node.meta.get("anchor", f"section-{number}"), f"{number}&ensp;{title}"
        self.sections.append((html.escape(anchor), title))
        return f'<h2 id="{html.escape(anchor)}">{title}</h2>\n'

    def container_appendix(self, node: Node) -> str:
        self.numbers = map("".join, chain(ascii_uppercase, product(ascii_uppercase, repeat=2)))
        return "<h1>Appendix</h1>\n"

    def code_inline(self, node: Node) -> str:
        return f"<code>{self.escape(node.content)}</code>"

    def math_inline(self, node: Node) -> str:
        formula = convert(node.content)
        return f'<span class="inline">{formula}</span>' if len(node.content) > LONG else formula

    def math_block(self, node: Node) -> str:
        return f'<div class="formula">{convert(node.content, display="block")}</div>\n'

    def container_figure(self, node: Node) -> str:
        name = block_name(node)
        picture = b64encode((self.figures / f"{name}.png").read_bytes()).decode()
        alt = html.escape(plain_text(node.children[-1]))
        image = f'<img alt="{alt}" tabindex="0" src="data:image/png;base64,{picture}">'
        return f'<figure id="{name}">{image}{self._caption(node)}</figure>\n'

    def container_table(self, node: Node) -> str:
        body = "".join(map(self.write, node.children[1:]))
        kind = node.type.removeprefix("container_")
        return (
            f'<figure id="{block_name(node)}" class="{kind}">{self._caption(node)}{body}</figure>'
        )

    container_algorithm = container_table

    def table(self, node: Node) -> str:
        head, rows, right = table_parts(node)

        def line(cells: list[Node], opens_group: bool = False) -> str:
            written = (
                f"<{cell.tag}{_class('right', is_right)}>{self.inner(cell)}</{cell.tag}>"
                for cell, is_right in zip(cells, right, strict=True)
            )
            return f"<tr{_class('group', opens_group)}>{''.join(written)}</tr>\n"

        body = "".join(line(row, starts_group(rows, index)) for index, row in enumerate(rows))
        return f"<div><table><thead>{line(head)}</thead><tbody>\n{body}</tbody></table></div>\n"

    def _caption(self, node: Node) -> str:
        title = self.titles[block_name(node)]
        return f"<figcaption><strong>{title}.</strong> {self.inner(node.children[0])}</figcaption>"


def _class(name: str, applies: bool) -> str:
    return f' class="{name}"' if applies else ""
