"""From HTML's elements to headings, paragraphs, lists, tables and code."""

import re
from collections.abc import Iterable

from lxml.html import HtmlElement

from lpt_fairseq.corpora.formats.page_text import PageText

HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")

_BLOCK_TAGS = (
    "address article aside blockquote body caption center dd details div dl dt fieldset figcaption figure "
    "footer form header hr label legend li main ol p section summary table td th tr ul"
)
_BLOCKS = frozenset(_BLOCK_TAGS.split())
_SPACE = re.compile(r"\s+")


def text_of(elements: Iterable[HtmlElement], name: str) -> str:
    renderer = _Renderer(name)
    for element in elements:
        renderer.add_block(element)
    return str(renderer.page)


class _Renderer:
    def __init__(self, name: str) -> None:
        self.page = PageText(name)
        self._inline: list[str] = []  # the text of the paragraph that is open

    def add_block(self, element: HtmlElement) -> None:
        self._end_paragraph()
        self._contents(element)
        self._end_paragraph()

    def _contents(self, element: HtmlElement) -> None:
        self._inline.append(_SPACE.sub(" ", element.text or ""))
        number = _first_number(element)
        for child in element:
            if child.tag == "li":
                self._item(child, f"{number}." if element.tag == "ol" else "-")
                number += 1
            else:
                self._element(child)
            self._inline.append(_SPACE.sub(" ", child.tail or ""))

    def _element(self, element: HtmlElement) -> None:
        if element.tag == "br":
            self._inline.append("\n")
        elif element.tag in HEADINGS:
            self._end_paragraph()
            self.page.heading(int(element.tag[1]), _flat_text(element))
        elif element.tag == "pre":
            self._end_paragraph()
            self.page.code(_flat_text(element))
        elif element.tag == "table" and _is_data(element):
            self._end_paragraph()
            for caption in element.findall("caption"):
                self.page.paragraph(_flat_text(caption))
            self.page.table([[_flat_text(cell) for cell in row] for row in element.iter("tr")])
        elif element.tag in _BLOCKS:
            self.add_block(element)
        else:
            self._contents(element)

    def _item(self, item: HtmlElement, marker: str) -> None:
        self._end_paragraph()
        self.page.list_depth += 1
        self.page.start_item(marker)
        self._contents(item)
        self._end_paragraph()
        self.page.list_depth -= 1

    def _end_paragraph(self) -> None:
        self.page.paragraph("".join(self._inline))
        self._inline.clear()


def _first_number(element: HtmlElement) -> int:
    start = element.get("start", "")
    return int(start) if start.isdecimal() and len(start) < 9 else 1


def _is_data(table: HtmlElement) -> bool:
    """Or else it only lays out the page."""
    return next(table.iterdescendants("table", "pre", *HEADINGS), None) is None


def _flat_text(element: HtmlElement) -> str:
    """With its white space as it is, and a line break after each block inside it."""
    parts = [element.text or ""]
    for child in element:
        text = _flat_text(child)
        if child.tag == "br" or (child.tag in _BLOCKS and not text.endswith("\n")):
            text += "\n"
        parts += [text, child.tail or ""]
    return "".join(parts)
