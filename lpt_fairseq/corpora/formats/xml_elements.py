"""XML: a record for each element of one name. No entity is fetched or expanded."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from html.entities import html5
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from lpt_fairseq.corpora.formats.record import MAX_CHARACTERS, TEXT_NAMES, Record, too_long
from lpt_fairseq.corpora.formats.text import HEAD_BYTES, TextFile
from lpt_fairseq.errors import LptError

MAX_DEPTH = 200
_PROLOG = re.compile(r"\s*<(\?xml\s|!DOCTYPE\s)", re.IGNORECASE)
_BREAKS_A_LINE = {"p", "br", "break", "li", "list-item", "div"}
_NOT_PROSE = {"table-wrap", "fig", "disp-formula", "tex-math", "supplementary-material", "ref-list", "fn"}


def looks_like_xml(head: str) -> bool:
    return bool(_PROLOG.match(head))


def read_xml(file: TextFile) -> Iterator[Record]:
    known = {"PubmedArticle": _pubmed_fields, "article": _jats_fields}
    usual = _usual_element(file.head)
    name = file.reading.element or usual or file.reading.text_field
    parser = _Parser(file.name, name or "")
    if name is None:
        parser.feed(file.head.lstrip(), is_last=False)
        raise parser.no_element(f"{file.name} is XML. Which of its elements is a document?")

    found, is_one_text = False, True
    wanted = {each.casefold() for each in (*TEXT_NAMES, *file.reading.columns)} - {name.casefold()}
    for line, element in parser.elements(file):
        fields = _fields(element)
        if (
            not found
        ):  # the first shows whether such elements are texts, or records with a text among their fields
            is_one_text = _has_own_text(element) or (
                len(element) > 0 and wanted.isdisjoint(map(str.casefold, fields))
            )
        found = True
        if name == usual:
            fields |= known[name](element)
        elif is_one_text:
            is_named_as_field = name == file.reading.text_field
            fields[name if is_named_as_field else "text"] = _text(element)
        yield Record(fields, file.name, line)
    if parser.has_text_outside:
        file.reading.leave_unread(f"text outside its {name} elements")
    if not (found or parser.is_broken):
        raise parser.no_element(f"{file.name} is XML, and has no element {name!r}.")


def _usual_element(head: str) -> str | None:
    if re.search(r"<PubmedArticle(Set)?[\s>]", head):
        return "PubmedArticle"
    return "article" if "<article" in head and "<article-meta" in head else None


class _Parser:
    """Builds a tree only inside the wanted elements, so its memory is that of one."""

    def __init__(self, path: str, wanted: str) -> None:
        self.path, self.wanted = path, wanted.casefold()
        self.ready: list[tuple[int, Element]] = []
        self.names: Counter[str] = Counter()  # of the elements outside
        self.builder: TreeBuilder | None = None
        self.is_broken = self.has_text_outside = False
        self.depth = self.record_depth = self.record_line = self.record_start = self.fed = 0
        self.expat = expat.ParserCreate()
        self.expat.buffer_text = True
        self.expat.StartElementHandler, self.expat.EndElementHandler = self._start, self._end
        self.expat.CharacterDataHandler = self._text
        self.expat.SkippedEntityHandler = lambda name, _: self._text(html5.get(f"{name};", f"&{name};"))
        self.expat.EntityDeclHandler = self._refuse_entity

    def elements(self, file: TextFile) -> Iterator[tuple[int, Element]]:
        block, is_last = file.read(HEAD_BYTES).lstrip(), False
        while not is_last:
            is_last = not block
            try:
                self.feed(block, is_last)
            except LptError as error:  # past a fault, nothing tells where the next record starts
                self.is_broken = True
                yield from self.ready
                file.reading.broken("broken XML files", str(error))
                return
            yield from self.ready
            self.ready.clear()
            block = file.read(HEAD_BYTES)

    def feed(self, block: str, is_last: bool) -> None:
        self.fed += len(block)
        if self.fed - self.record_start > MAX_CHARACTERS + HEAD_BYTES:
            raise too_long(self.path, self.record_line or self.expat.CurrentLineNumber, "element")
        try:
            self.expat.Parse(block, is_last)
        except expat.ExpatError as error:
            cause = "it is cut off" if is_last else expat.ErrorString(error.code)
            raise LptError(
                f"{self.path}, line {error.lineno} is not sound XML: {cause}. Repair it."
            ) from None

    def no_element(self, problem: str) -> LptError:
        names = ", ".join(name[:40] for name, _ in self.names.most_common(20))
        cure = (
            f"Set element to one of: {names}." if names else "It has no element at all, so export it again."
        )
        return LptError(f"{problem} {cure}")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        self.depth += 1
        if self.depth > MAX_DEPTH:
            line = self.expat.CurrentLineNumber
            raise LptError(
                f"{self.path}, line {line} is nested over {MAX_DEPTH} deep, the limit. Flatten it."
            )
        if self.builder is None:
            self.record_start = self.fed
            if tag.casefold() == self.wanted:
                self.builder = TreeBuilder()
                self.record_depth, self.record_line = self.depth, self.expat.CurrentLineNumber
            elif len(self.names) < 1000:
                self.names[tag] += 1
        if self.builder is not None:
            self.builder.start(tag, attributes)

    def _text(self, text: str) -> None:
        if self.builder is not None:
            self.builder.data(text)
        elif text.strip():
            self.has_text_outside = True

    def _end(self, tag: str) -> None:
        if self.builder is not None:
            element = self.builder.end(tag.rpartition(":")[2])
            if self.depth == self.record_depth:
                self.ready.append((self.record_line, element))
                self.builder = None
        self.depth -= 1

    def _refuse_entity(self, name: str, *_: Any) -> None:
        raise LptError(
            f"{self.path}, line {self.expat.CurrentLineNumber} defines the XML entity {name[:40]!r}, "
            "and none is expanded. If you trust the file, convert it with `xmllint --noent --dropdtd`."
        )


def _fields(element: Element) -> dict[str, Any]:
    """Its attributes, and the text of each element in it by name."""
    inner: dict[str, list[str]] = {}
    for each in element.iterfind(".//*"):
        inner.setdefault(each.tag, []).append(_text(each))
    return element.attrib | {name: texts[0] if len(texts) == 1 else texts for name, texts in inner.items()}


def _has_own_text(element: Element) -> bool:
    """A space between two children counts, and indentation doesn't."""
    between = [child.tail or "" for child in element]
    return bool("".join([element.text or "", *between]).strip()) or " " in between


def _text(element: Element) -> str:
    """Elements amid text are part of its line. Others have a line each."""
    if _has_own_text(element):
        return "".join(_running_text(element, left_out=())).strip()
    return "\n".join(filter(None, map(_text, element)))


def _line(element: Element | None) -> str:
    return "" if element is None else " ".join("".join(_running_text(element, _NOT_PROSE)).split())


def _running_text(element: Element, left_out: Collection[str]) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        if child.tag not in left_out:
            edge = "\n" if child.tag in _BREAKS_A_LINE else ""
            yield from (edge, *_running_text(child, left_out), edge if child.text or len(child) else "")
        yield child.tail or ""


def _paragraphs(element: Element) -> Iterator[str]:
    for child in element:
        if child.tag == "p":
            yield _line(child)
        elif child.tag not in _NOT_PROSE:
            yield from _paragraphs(child)


def _paper(title: str, abstract: list[str], body: list[str], date: str) -> dict[str, Any]:
    """A paper of which only the title is given has no text."""
    lines = list(filter(None, [*abstract, *body]))
    text = "\n".join(filter(None, [title, *lines])) if lines else ""
    return {"text": text, "title": title, "abstract": abstract, "body": body, "date": date}


def _pubmed_fields(article: Element) -> dict[str, Any]:
    abstract = [_line(part) for part in article.iterfind(".//Abstract/AbstractText")]
    year, month, free_form = (
        _line(article.find(f".//PubDate/{tag}")) for tag in ("Year", "Month", "MedlineDate")
    )
    date = f"{year}-{month}-01" if month else year or free_form[:4]
    return _paper(_line(article.find(".//ArticleTitle")), abstract, [], date)


def _jats_fields(article: Element) -> dict[str, Any]:
    abstracts = sorted(article.iterfind("front//abstract"), key=lambda each: "abstract-type" in each.attrib)
    abstract = [line for part in abstracts[:1] for line in _paragraphs(part)]
    body = [line for part in article.iterfind("body") for line in _paragraphs(part)]
    year, month = (_line(article.find(f"front//pub-date[1]/{tag}")) for tag in ("year", "month"))
    date = f"{year}-{month}-01" if month else year
    return _paper(_line(article.find("front//article-title")), abstract, body, date)
