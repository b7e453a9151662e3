"""XML: a record for each element of one name. PubMed's and JATS's papers need no setting."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from lpt_fairseq.corpora.formats.record import TEXT_NAMES, Reading, Record
from lpt_fairseq.corpora.formats.text import TextFile
from lpt_fairseq.corpora.formats.xml_parser import BrokenXml, Element, XmlParser, attributes
from lpt_fairseq.errors import LptError

FIELD_LEVELS = 8  # each level repeats the text of all below it, so deeper fields are the innermost alone

_PROLOG = re.compile(r"\s*<(\?xml\s|!DOCTYPE\s)", re.IGNORECASE)
_BREAKS_A_LINE = {"p", "br", "break", "li", "list-item", "div"}
_NOT_PROSE = {"table-wrap", "fig", "disp-formula", "tex-math", "supplementary-material", "ref-list", "fn"}


def looks_like_xml(head: str) -> bool:
    return bool(_PROLOG.match(head))


def read_xml(file: TextFile) -> Iterator[Record]:
    reading = file.reading
    paper_element = _paper_element(file.head)
    name = reading.element or paper_element or reading.text_field or ""
    parser = XmlParser(file, name)

    is_one_text = None  # the first element decides for all
    try:
        for element in parser.elements():
            fields = _fields(element)
            if is_one_text is None:
                is_one_text = _is_one_text(element, fields, reading)
            if name == paper_element:
                fields |= _PAPER_FIELDS[name](element)
            elif is_one_text:
                fields[name if name == reading.text_field else "text"] = _text(element)
            yield Record(fields, file.name, element.sourceline)
    except BrokenXml as error:
        reading.broken("broken XML files", str(error))
        return

    if parser.has_text_outside:
        reading.leave_unread(f"text outside its {name} elements")
    if is_one_text is None:
        raise _no_element(parser, name)


def _no_element(parser: XmlParser, name: str) -> LptError:
    if name:
        problem = f"{parser.file.name} is XML, and has no element {name!r}."
    else:
        problem = f"{parser.file.name} is XML. Which of its elements is a document?"
    if not parser.other_names:
        return LptError(f"{problem} It has no element at all, so export it again.")
    commonest = [other[:40] for other, _ in parser.other_names.most_common(20)]
    return LptError(f"{problem} Set element to one of: {', '.join(commonest)}.")


def _is_one_text(element: Element, fields: dict[str, Any], reading: Reading) -> bool:
    """Or else it is a record, with the text among its fields."""
    if _has_direct_text(element):
        return True
    sought = {name.casefold() for name in (*TEXT_NAMES, *reading.columns)}
    sought.discard(element.tag.casefold())
    return len(element) > 0 and sought.isdisjoint(map(str.casefold, fields))


def _paper_element(head: str) -> str | None:
    if re.search(r"<PubmedArticle(Set)?[\s>]", head):
        return "PubmedArticle"
    if "<article" in head and "<article-meta" in head:
        return "article"
    return None


def _fields(element: Element) -> dict[str, Any]:
    """Its attributes, and the text of each element in it by name. A repeated name has a list."""
    texts_by_name: dict[str, list[str]] = {}
    for inner in _field_elements(element, level=1):
        texts_by_name.setdefault(inner.tag, []).append(_text(inner))
    fields: dict[str, Any] = attributes(element)
    for name, texts in texts_by_name.items():
        fields[name] = texts[0] if len(texts) == 1 else texts
    return fields


def _field_elements(element: Element, level: int) -> Iterator[Element]:
    for child in element:
        if level > FIELD_LEVELS:
            yield from (inner for inner in child.iter() if len(inner) == 0)
        else:
            yield child
            yield from _field_elements(child, level + 1)


def _has_direct_text(element: Element) -> bool:
    """A space between two children counts, and indentation doesn't."""
    between = [child.tail or "" for child in element]
    return bool("".join([element.text or "", *between]).strip()) or " " in between


def _text(element: Element) -> str:
    """Elements amid text are part of its line. Others have a line each."""
    if len(element) == 0:
        return (element.text or "").strip()
    if _has_direct_text(element):
        return "".join(_running_text(element, left_out=())).strip()
    return "\n".join(filter(None, map(_text, element)))


def _line(element: Element | None) -> str:
    if element is None:
        return ""
    text = "".join(_running_text(element, _NOT_PROSE))
    return " ".join(text.split())


def _running_text(element: Element, left_out: Collection[str]) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        if child.tag not in left_out:
            breaks_line = child.tag in _BREAKS_A_LINE
            if breaks_line:
                yield "\n"
            yield from _running_text(child, left_out)
            if breaks_line and (child.text or len(child)):
                yield "\n"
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


def _date(year: str, month: str) -> str:
    return f"{year}-{month}-01" if month else year


def _pubmed_fields(article: Element) -> dict[str, Any]:
    title = _line(article.find(".//ArticleTitle"))
    abstract = [_line(section) for section in article.iterfind(".//Abstract/AbstractText")]
    year = _line(article.find(".//PubDate/Year"))
    month = _line(article.find(".//PubDate/Month"))
    free_form = _line(article.find(".//PubDate/MedlineDate"))
    return _paper(title, abstract, [], _date(year, month) or free_form[:4])


def _jats_fields(article: Element) -> dict[str, Any]:
    title = _line(article.find("front//article-title"))
    abstracts = article.findall("front//abstract")
    abstracts.sort(key=lambda abstract: "abstract-type" in abstract.attrib)  # the main one has no type
    abstract = list(_paragraphs(abstracts[0])) if abstracts else []
    body: list[str] = []
    for section in article.iterfind("body"):
        body += _paragraphs(section)
    year = _line(article.find("front//pub-date[1]/year"))
    month = _line(article.find("front//pub-date[1]/month"))
    return _paper(title, abstract, body, _date(year, month))


_PAPER_FIELDS = {"PubmedArticle": _pubmed_fields, "article": _jats_fields}
