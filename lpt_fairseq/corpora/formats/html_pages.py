"""An HTML page's own content, without the site's menus and footers.

A page that marks its content, as `<main>` does, is taken at its word. In any other, `trafilatura` finds where
the content starts and ends. Its own text is not used, since that loses headings and the layout of code.
"""

import re
import warnings
from collections.abc import Iterator

import lxml.html
from lxml import etree
from lxml.html import HtmlElement

from lpt_fairseq.corpora.formats.page_text import PageText, library, over_limit, page_record
from lpt_fairseq.corpora.formats.record import Record
from lpt_fairseq.corpora.formats.text import TextFile

MAX_HTML_CHARACTERS = 10_000_000
MAX_TAGS = 1_000_000
MAX_DEPTH = 255  # the parser's
LONG_LINE = 40  # letters; a menu's lines are shorter, and may be in the content by chance
LINK_SHARE = 0.6  # of a menu's text, at least

_START = re.compile(r"\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?<(!doctype html|html[\s>])", re.I | re.DOTALL)
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_BLOCKS = frozenset(
    "address article aside blockquote body caption center dd details div dl dt fieldset figcaption figure "  # noqa: SIM905
    "footer form header hr label legend li main p section summary table td th tr".split()
)
_NO_TEXT = (
    "head",
    "script",
    "style",
    "noscript",
    "template",
    "svg",
    "iframe",
    "select",
    "annotation",
    "dialog",
)
_SITE_ROLES = {"navigation", "banner", "contentinfo", "search", "complementary", "menu", "menubar", "toolbar"}
_DECORATIONS = {"headerlink", "linenos", "lineno", "mw-editsection", "sr-only", "visually-hidden"}  # classes
_MENU_NAME = re.compile(r"\b(nav|navbar|navigation|menu|sidebar|breadcrumbs?|toc)\b", re.IGNORECASE)
_MAIN = etree.XPath("//main | //*[@role='main']")
_SPACE = re.compile(r"\s+")
_NOT_LETTERS = re.compile(r"[\W_]+")


def looks_like_html(head: str) -> bool:
    return bool(_START.match(head))


def read_html(file: TextFile) -> Iterator[Record]:
    yield from page_record(html_text(file.read(), file.name), file.name, file.reading)


def html_text(source: str, name: str) -> str:
    root = _parsed(source, name)
    if root is None:
        return ""
    _remove_site(root)
    mains = _MAIN(root)
    articles = root.findall(".//article")
    if mains:
        return _Renderer(name).text_of(mains[0])
    if len(articles) == 1 and 2 * len(articles[0].text_content()) > len(root.text_content()):
        return _Renderer(name).text_of(articles[0])
    text = _Renderer(name).text_of(root)
    if root.find(".//a[@href]") is None:  # so it has no menu
        return text
    return _trimmed(text, _content_by_trafilatura(root, name))


def _parsed(source: str, name: str) -> HtmlElement | None:
    if len(source) > MAX_HTML_CHARACTERS:
        raise over_limit(name, f"has over {MAX_HTML_CHARACTERS:,} characters of HTML")
    if source.count("<") > MAX_TAGS:
        raise over_limit(name, f"has over {MAX_TAGS:,} tags")
    parser = lxml.html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True)
    root = etree.fromstring(source.encode(), parser) if source.strip() else None
    if any(error.type == etree.ErrorTypes.ERR_RESOURCE_LIMIT for error in parser.error_log):
        raise over_limit(name, f"is nested over {MAX_DEPTH} deep, or has a text over 10 MB")
    return root


def _remove_site(root: HtmlElement) -> None:
    """Removes what says of itself that it is no content."""
    for element in root.iterdescendants():
        if _is_of_site(element):
            element.tag = "script"
    etree.strip_elements(root, *_NO_TEXT, with_tail=False)


def _is_of_site(element: HtmlElement) -> bool:
    if element.tag in ("nav", "button") or element.get("role") in _SITE_ROLES:
        return next(element.iterancestors(*_HEADINGS), None) is None
    if element.tag in ("header", "footer", "aside"):  # in the content, they hold titles and notes
        is_in_content = any(_marks_content(ancestor) for ancestor in element.iterancestors())
        return not is_in_content and element.find(".//h1") is None
    if element.get("hidden") is not None and element.get("role") != "tabpanel":
        return True
    classes = element.get("class", "")
    if _MENU_NAME.search(f"{classes} {element.get('id', '')}") and _is_mostly_links(element):
        return True
    return not _DECORATIONS.isdisjoint(classes.split())


def _is_mostly_links(element: HtmlElement) -> bool:
    """What has a title, or is the whole page, is a page of links and no menu."""
    if element.tag == "body" or element.find(".//h1") is not None:
        return False
    in_links = sum(len(link.text_content().split()) for link in element.iterdescendants("a"))
    return in_links > LINK_SHARE * len(element.text_content().split())


def _marks_content(element: HtmlElement) -> bool:
    return element.tag in ("main", "article", "section") or element.get("role") in ("main", "doc-endnotes")


def _content_by_trafilatura(root: HtmlElement, name: str) -> str:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of its downloader, which is not used
        trafilatura = library("trafilatura", name)
    options = trafilatura.settings.Extractor(recall=True, fast=True, comments=False)
    options.min_extracted_size = 0  # or else a short page gives all its text
    return trafilatura.extract(root, options=options) or ""


def _trimmed(text: str, content: str) -> str:
    """From the first long line that is in `content` to the last, and the blocks of it around those."""
    blocks, letters = _blocks(text), _NOT_LETTERS.sub("", content)

    def has_long_line(place: int) -> bool:
        return any(len(line) >= LONG_LINE and line in letters for line in _first_lines(blocks[place]))

    places = range(len(blocks))
    first = next(filter(has_long_line, places), None)
    if first is None:
        return text
    last = next(filter(has_long_line, reversed(places)))
    while first and not blocks[first].startswith("# ") and _belongs(blocks[first - 1], letters):
        first -= 1
    while last + 1 < len(blocks) and _belongs(blocks[last + 1], letters):
        last += 1
    return "\n\n".join(blocks[first : last + 1])


def _blocks(text: str) -> list[str]:
    """A blank line in a code block ends none."""
    blocks: list[list[str]] = []
    is_in_code = False
    for paragraph in text.split("\n\n"):
        if not is_in_code:
            blocks.append([])
        blocks[-1].append(paragraph)
        is_in_code ^= paragraph.count("```") % 2 == 1
    return ["\n\n".join(block) for block in blocks]


def _belongs(block: str, letters: str) -> bool:
    """Whether it is a heading or code, which trafilatura may lose, or most of it is among those letters."""
    lines = _first_lines(block)
    found = sum(len(line) for line in lines if line in letters)
    return block.startswith(("#", "```")) or 2 * found >= sum(map(len, lines))


def _first_lines(block: str) -> list[str]:
    """Their letters and digits, less a list's numbers."""
    return [_NOT_LETTERS.sub("", line.lstrip(" .0123456789")) for line in block.split("\n", 20)[:20]]


class _Renderer:
    def __init__(self, name: str) -> None:
        self.page = PageText(name)
        self._inline: list[str] = []  # the text of the paragraph that is open

    def text_of(self, element: HtmlElement) -> str:
        self._contents(element)
        self._end_paragraph()
        return str(self.page)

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
        elif element.tag in _HEADINGS:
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
        elif element.tag in _BLOCKS or element.tag in ("ul", "ol"):
            self._end_paragraph()
            self._contents(element)
            self._end_paragraph()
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
    return next(table.iterdescendants("table", "pre", *_HEADINGS), None) is None


def _flat_text(element: HtmlElement) -> str:
    """With its white space as it is, and a line break after each block inside it."""
    parts = [element.text or ""]
    for child in element:
        text = _flat_text(child)
        if child.tag == "br" or (child.tag in _BLOCKS and not text.endswith("\n")):
            text += "\n"
        parts += [text, child.tail or ""]
    return "".join(parts)
