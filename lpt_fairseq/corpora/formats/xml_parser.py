"""The elements of one name in an XML file, one at a time. No entity is fetched or expanded."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from html.entities import html5
from types import SimpleNamespace
from typing import TypeAlias

from lxml import etree

from lpt_fairseq.corpora.formats.record import MAX_CHARACTERS, too_long
from lpt_fairseq.corpora.formats.text import HEAD_BYTES, TextFile
from lpt_fairseq.errors import LptError

Element: TypeAlias = etree._Element

MAX_DEPTH = 200
_NAMES_COUNTED = 5000  # of other elements, to offer in place of a missing one


class BrokenXml(LptError):
    """Past a fault, nothing tells where the next record starts."""


class XmlParser:
    """Drops each element that it has passed, so its memory is that of one."""

    def __init__(self, file: TextFile, wanted: str) -> None:
        self.file = file
        self.wanted = wanted.casefold()
        self.other_names: Counter[str] = Counter()
        self.has_text_outside = False
        self._record: Element | None = None  # the wanted element that is open
        self._characters_held = 0

        pieces = self._pieces()
        self._events = etree.iterparse(
            SimpleNamespace(read=lambda size: next(pieces, b"")),
            events=("start", "end"),
            encoding="utf-8",
            resolve_entities=False,
            no_network=True,
            huge_tree=False,
            remove_comments=True,
            remove_pis=True,
            recover=True,  # from an undeclared namespace; `_stop_at_fault` stops at all that is worse
        )

    def elements(self) -> Iterator[Element]:
        """Each is emptied when the next is asked for. If none is wanted, it only counts the first names."""
        depth = 0
        for event, element in self._events:
            if event == "start":
                depth += 1
                self._start(element, depth)
                continue
            depth -= 1
            if self._record is not None and element is self._record:
                self._stop_at_fault()
                self._record = None
                yield _without_namespaces_and_entities(element)
                element.clear(keep_tail=True)
            if self._record is None:
                self._drop(element)
            if not self.wanted and self.other_names.total() >= _NAMES_COUNTED:
                return
        self._stop_at_fault()

    def _pieces(self) -> Iterator[bytes]:
        """Each ends where a record may, so that a fault is found only after the records before it."""
        record_end = re.compile(rf"(?<=/>)|(?<={re.escape(self.wanted)}>)", re.IGNORECASE)
        block = self.file.read(HEAD_BYTES).lstrip()
        if not block:
            raise self._fault(1, "is not sound XML: it is cut off. Repair it.")
        while block:
            for piece in filter(None, record_end.split(block)):
                self._characters_held += len(piece)
                if self._characters_held > MAX_CHARACTERS + HEAD_BYTES:
                    line = self.file.line if self._record is None else self._record.sourceline
                    raise BrokenXml(too_long(self.file.name, line, "element"))
                yield piece.encode()
                self._stop_at_fault()
            block = self.file.read(HEAD_BYTES)

    def _start(self, element: Element, depth: int) -> None:
        if depth == 1:
            self._refuse_entities(element)
        if depth > MAX_DEPTH:
            raise self._fault(element.sourceline, f"is nested over {MAX_DEPTH} deep, the limit. Flatten it.")
        if self._record is not None:
            return
        self._characters_held = 0
        name = _local_name(element.tag)
        if name.casefold() == self.wanted:
            self._record = element
        elif len(self.other_names) < _NAMES_COUNTED:
            self.other_names[name] += 1

    def _drop(self, element: Element) -> None:
        """Frees an element that has ended, and those before it. The text after it may still be growing."""
        texts = list(element.itertext())
        element.clear(keep_tail=True)
        for earlier in list(element.itersiblings(preceding=True)):
            texts += [earlier.text or "", earlier.tail or ""]
            earlier.getparent().remove(earlier)
        if "".join(texts).strip():
            self.has_text_outside = True

    def _refuse_entities(self, root: Element) -> None:
        declarations = root.getroottree().docinfo.internalDTD
        if declarations is None or not declarations.entities():
            return
        name = declarations.entities()[0].name
        line = self.file.head.partition("<!ENTITY")[0].count("\n") + 1
        raise self._fault(
            line,
            f"defines the XML entity {name[:40]!r}, and none is expanded. "
            "If you trust the file, convert it with `xmllint --noent --dropdtd`.",
        )

    def _stop_at_fault(self) -> None:
        for error in self._events.error_log.filter_from_fatals():
            if "XML_PARSE_HUGE" in error.message or "too big" in error.message:
                raise self._fault(error.line, "has a text over 10 MB, the limit in XML. Split it.")
            is_cut_off = error.type == etree.ErrorTypes.ERR_TAG_NOT_FINISHED
            cause = "it is cut off" if is_cut_off else error.message.strip()
            raise self._fault(error.line, f"is not sound XML: {cause}. Repair it.")

    def _fault(self, line: int, problem: str) -> BrokenXml:
        return BrokenXml(f"{self.file.name}, line {line} {problem}")


def _local_name(tag: str) -> str:
    return tag.rpartition("}")[2].rpartition(":")[2]


def _without_namespaces_and_entities(record: Element) -> Element:
    """An entity of the unread DTD, such as &beta;, becomes the character that HTML has for it."""
    for element in record.iter():
        if element.tag is etree.Entity:
            element.tail = html5.get(f"{element.name};", element.text) + (element.tail or "")
        elif "}" in element.tag or ":" in element.tag:
            with suppress(ValueError):  # what follows the colon may be no name
                element.tag = _local_name(element.tag)
    etree.strip_elements(record, etree.Entity, with_tail=False)
    return record


def attributes(element: Element) -> dict[str, str]:
    """By their names as they are written, such as xml:lang."""
    prefixes = {uri: prefix for prefix, uri in element.nsmap.items() if prefix}
    prefixes["http://www.w3.org/XML/1998/namespace"] = "xml"
    written = {}
    for name, value in element.items():
        uri, _, local_name = name.removeprefix("{").rpartition("}")
        written[f"{prefixes[uri]}:{local_name}" if uri else name] = value
    return written
