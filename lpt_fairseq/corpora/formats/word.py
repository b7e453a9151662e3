"""A Word file's text with all changes accepted, and then its notes. Headers and comments are not read."""

import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from typing import Any

from lpt_fairseq.corpora.formats.page_text import (
    FIXED_WIDTH_FONT,
    BrokenPage,
    PageText,
    all_bytes,
    library,
    over_limit,
    page_record,
)
from lpt_fairseq.corpora.formats.record import Reading, Record
from lpt_fairseq.corpora.formats.text import Content
from lpt_fairseq.errors import LptError

MAX_XML_BYTES = 50 << 20  # unpacked; parsed, it takes many times that
MAX_TAGS = 2_000_000
MAX_UNPACKED_BYTES = 512 << 20  # with the pictures

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_TEXT = (f"{_W}t", "{http://schemas.openxmlformats.org/officeDocument/2006/math}t")
_CHARACTERS = {f"{_W}tab": "\t", f"{_W}br": "\n", f"{_W}cr": "\n", f"{_W}noBreakHyphen": "-"}
_SECOND_COPY = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"  # of a text box
_NOT_SHOWN = (f"{_W}pPr", f"{_W}del", f"{_W}moveFrom", _SECOND_COPY)
_OLD_OR_LOCKED = b"\xd0\xcf\x11\xe0"
_HEADING_STYLE = re.compile(r"heading (\d)|title")
_CODE_STYLE = re.compile(r"\bcode\b|preformatted|verbatim")
_CONTENTS_STYLE = re.compile(r"toc (\d|heading)")


def read_word(content: Content, name: str, reading: Reading) -> Iterator[Record]:
    docx = library("docx", name)
    data = all_bytes(content, name)
    if data.startswith(_OLD_OR_LOCKED):
        message = (
            f"{name} is locked with a password, or is an old .doc. Save it as .docx, without a password."
        )
        raise BrokenPage("locked files", message)
    try:
        _check_size(data, name)
        document = docx.Document(io.BytesIO(data))
        renderer = _Renderer(document, name)
        renderer.add_blocks(document.element.body)
        for relation in document.part.rels.values():
            if relation.reltype.endswith(("/footnotes", "/endnotes")):
                renderer.add_blocks(docx.oxml.parse_xml(relation.target_part.blob))
        text = renderer.text()
    except LptError:
        raise
    except Exception as error:  # python-docx passes on whatever its parsers raise
        message = f"{name} is cut off, damaged or not a Word file ({error!r:.80}). Save it again as .docx."
        raise BrokenPage("cut-off files", message) from None
    yield from page_record(text, name, reading)


def _check_size(data: bytes, name: str) -> None:
    archive = zipfile.ZipFile(io.BytesIO(data))
    members = archive.infolist()
    parts = [member for member in members if member.filename.lower().endswith((".xml", ".rels"))]
    if sum(part.file_size for part in parts) > MAX_XML_BYTES:
        raise over_limit(name, f"unpacks to over {MAX_XML_BYTES >> 20} MB of XML")
    if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
        raise over_limit(name, f"unpacks to over {MAX_UNPACKED_BYTES >> 20} MB")
    if sum(archive.read(part).count(b"<") for part in parts) > MAX_TAGS:
        raise over_limit(name, f"has over {MAX_TAGS:,} tags")


class _Renderer:
    def __init__(self, document: Any, name: str) -> None:
        self.page = PageText(name)
        self._styles = {style.style_id: style.element for style in document.styles}
        self._number_formats = _number_formats(document)
        self._items: Counter[tuple[str, str]] = Counter()  # so far, by list and level
        self._code: list[str] = []  # the lines of the code block that is open

    def text(self) -> str:
        self._end_code()
        return str(self.page)

    def add_blocks(self, parent: Any) -> None:
        for child in parent:
            if child.tag == f"{_W}p" and len(child):
                self._paragraph(child)
            elif child.tag == f"{_W}tbl":
                self._table(child)
            elif child.tag not in _NOT_SHOWN:  # a content control, or a note
                self.add_blocks(child)

    def _table(self, table: Any) -> None:
        self._end_code()
        rows = []
        for row in _outermost(table, f"{_W}tr"):
            rows.append([_text(cell) for cell in _outermost(row, f"{_W}tc")])
        self.page.table(rows)

    def _paragraph(self, paragraph: Any) -> None:
        style = self._styles.get(_value(paragraph, "pPr/pStyle"))
        style_name = _value(style, "name").lower()
        text = _text(paragraph)
        if _CODE_STYLE.search(style_name) or _is_fixed_width(paragraph):
            self._code.append(text)
            return
        self._end_code()
        heading = _HEADING_STYLE.fullmatch(style_name)
        if heading:
            self.page.heading(int(heading[1] or 1), text)
        elif not _CONTENTS_STYLE.fullmatch(style_name):
            self._start_item(paragraph if _value(paragraph, "pPr/numPr/numId") else style)
            self.page.paragraph(text)

    def _start_item(self, paragraph_or_style: Any) -> None:
        level = _value(paragraph_or_style, "pPr/numPr/ilvl") or "0"
        key = (_value(paragraph_or_style, "pPr/numPr/numId"), level)
        if key not in self._number_formats:
            return
        self.page.list_depth = int(level) + 1
        self._items[key] += 1
        self._items[key[0], str(int(level) + 1)] = 0
        if self._number_formats[key] == "bullet":
            self.page.start_item("-")
        elif self._number_formats[key] != "none":
            self.page.start_item(f"{self._items[key]}.")

    def _end_code(self) -> None:
        self.page.list_depth = 0
        self.page.code("\n".join(self._code))
        self._code.clear()


def _number_formats(document: Any) -> dict[tuple[str, str], str]:
    """Such as "bullet" or "decimal", by list and level."""
    formats = {}
    for relation in document.part.rels.values():
        if not relation.reltype.endswith("/numbering"):
            continue
        root = relation.target_part.element
        kinds = {kind.get(f"{_W}abstractNumId"): kind for kind in root.findall(f"{_W}abstractNum")}
        for a_list in root.findall(f"{_W}num"):
            kind = kinds.get(_value(a_list, "abstractNumId"), a_list)
            for level in kind.findall(f"{_W}lvl")[:9]:
                format = _value(level, "numFmt") if _value(level, "lvlText").strip() else "none"
                formats[a_list.get(f"{_W}numId"), level.get(f"{_W}ilvl")] = format
    return formats


def _value(element: Any, path: str) -> str:
    found = None if element is None else element.find(_W + path.replace("/", f"/{_W}"))
    return "" if found is None else found.get(f"{_W}val", "")


def _outermost(parent: Any, tag: str) -> Iterator[Any]:
    for child in parent:
        if child.tag == tag:
            yield child
        else:
            yield from _outermost(child, tag)


def _is_fixed_width(paragraph: Any) -> bool:
    runs = paragraph.findall(f"{_W}r")
    for run in runs:
        fonts = run.find(f"{_W}rPr/{_W}rFonts")
        if fonts is None or not FIXED_WIDTH_FONT.search(fonts.get(f"{_W}ascii", "")):
            return False
    return bool(runs)


def _text(element: Any) -> str:
    """python-docx's own leaves out tracked insertions, fields and text boxes."""
    parts = []
    for child in element:
        if child.tag in _TEXT:
            parts.append(child.text or "")
        elif child.tag in _CHARACTERS:
            parts.append(_CHARACTERS[child.tag])
        elif child.tag == f"{_W}p":
            parts.append(f"\n{_text(child)}\n")
        elif child.tag not in _NOT_SHOWN and not _is_hidden(child):
            parts.append(_text(child))
    return "".join(parts)


def _is_hidden(run: Any) -> bool:
    mark = run.find(f"{_W}rPr/{_W}vanish")
    return mark is not None and mark.get(f"{_W}val") not in ("0", "false")
