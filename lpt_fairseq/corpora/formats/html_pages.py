"""An HTML page's own content, without the site's menus and footers.

A page that marks its content, as `<main>` does, is taken at its word. In any other, `trafilatura` finds where
the content starts and ends. Its own text is not used, since that loses headings and the layout of code.
"""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import lxml.html
from lxml import etree
from lxml.html import HtmlElement

from lpt_fairseq.corpora.formats.html_layout import HEADINGS, text_of
from lpt_fairseq.corpora.formats.page_text import library, over_limit, page_record
from lpt_fairseq.corpora.formats.record import Record
from lpt_fairseq.corpora.formats.text import TextFile

MAX_HTML_CHARACTERS = 10_000_000
MAX_TAGS = 1_000_000
MAX_DEPTH = 255  # the parser's
MOST_ELEMENTS_TO_SEARCH = 20_000  # a page with more is nearly all content, and trafilatura takes minutes
LONG_LINE = 40  # letters; a menu's lines are shorter, and may be in the content by chance
LINK_SHARE = 0.6  # of a menu's words, at least
NEAR_THE_TITLE = 6  # blocks; content that seems to start so far below the title starts at the title

_START = re.compile(r"\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?<(!doctype html|html[\s>])", re.I | re.DOTALL)
_NO_TEXT = ("head", "script", "style", "noscript", "template", "svg", "iframe", "select", "dialog")
_SITE_ROLES = {"navigation", "banner", "contentinfo", "search", "complementary", "menu", "menubar", "toolbar"}
_DECORATIONS = {"headerlink", "linenos", "lineno", "mw-editsection", "sr-only", "visually-hidden"}  # classes
_MENU_NAME = re.compile(r"\b(nav|navbar|navigation|menu|sidebar|breadcrumbs?|toc)\b", re.IGNORECASE)
_NOT_LETTERS = re.compile(r"[\W_]+")


def looks_like_html(head: str) -> bool:
    return bool(_START.match(head))


def read_html(file: TextFile) -> Iterator[Record]:
    yield from page_record(html_text(file.read(), file.name), file.name, file.reading)


def html_text(source: str, name: str) -> str:
    root = _parsed(source, name)
    if root is None:
        return ""
    etree.strip_elements(root, *_NO_TEXT, "annotation", with_tail=False)  # the last repeats a formula
    _remove_site(root)
    text = text_of(_marked_content(root), name)
    if text:
        return text
    text = text_of([root], name)
    has_links = root.find(".//a[@href]") is not None  # or else it has no menu
    if has_links and root.xpath("count(//*)") <= MOST_ELEMENTS_TO_SEARCH:
        return _trimmed(text, _content_by_trafilatura(root, name), _text_of_links(root))
    return text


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


# What a page says of its parts


@dataclass
class _Contents:
    """What an element holds, at any depth."""

    words: int = 0
    linked_words: int = 0
    has_title: bool = False


def _remove_site(element: HtmlElement, in_content: bool = False, in_heading: bool = False) -> _Contents:
    """Empties each element below it that says of itself that it is no content."""
    in_content = in_content or _is_main(element) or element.tag in ("article", "section")
    in_content = in_content or element.get("role") == "doc-endnotes"
    in_heading = in_heading or element.tag in HEADINGS
    contents = _Contents(words=_count_words(element.text), has_title=element.tag == "h1")
    for child in element:
        inner = _remove_site(child, in_content, in_heading)
        contents.words += inner.words + _count_words(child.tail)
        contents.linked_words += inner.words if child.tag == "a" else inner.linked_words
        contents.has_title |= inner.has_title
        if _is_of_site(child, inner, in_content, in_heading):
            child.clear(keep_tail=True)
            child.tag = "span"
    return contents


def _count_words(text: str | None) -> int:
    return len(text.split()) if text else 0


def _is_of_site(element: HtmlElement, contents: _Contents, in_content: bool, in_heading: bool) -> bool:
    if element.tag in ("nav", "button") or element.get("role") in _SITE_ROLES:
        return not in_heading
    if element.tag in ("header", "footer", "aside"):  # in the content, they hold titles and notes
        return not (in_content or contents.has_title)
    if element.get("hidden") is not None and element.get("role") != "tabpanel":
        return True
    classes = element.get("class", "")
    is_a_page = element.tag == "body" or contents.has_title
    is_mostly_links = contents.linked_words > LINK_SHARE * contents.words
    if is_mostly_links and not is_a_page and _MENU_NAME.search(f"{classes} {element.get('id', '')}"):
        return True
    return not _DECORATIONS.isdisjoint(classes.split())


def _is_main(element: HtmlElement) -> bool:
    return element.tag == "main" or element.get("role") == "main"


def _marked_content(root: HtmlElement) -> list[HtmlElement]:
    """Its main parts, or else its one article if that is most of it."""
    mains = list(_outermost_mains(root))
    if mains:
        return mains
    articles = root.findall(".//article")
    if len(articles) == 1 and 2 * len(articles[0].text_content()) > len(root.text_content()):
        return articles
    return []


def _outermost_mains(element: HtmlElement) -> Iterator[HtmlElement]:
    for child in element:
        if _is_main(child):
            yield child
        else:
            yield from _outermost_mains(child)


# Where it says nothing


def _content_by_trafilatura(root: HtmlElement, name: str) -> str:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of its downloader, which is not used
        trafilatura = library("trafilatura", name)
    options = trafilatura.settings.Extractor(recall=True, fast=True, comments=False)
    options.min_extracted_size = 0  # or else a short page gives all its text
    return trafilatura.extract(root, options=options) or ""


def _text_of_links(root: HtmlElement) -> str:
    return "".join(root.xpath("//text()[ancestor::a]"))


def _trimmed(text: str, content: str, links: str) -> str:
    """From the first long line that is in `content` to the last, and the blocks of it around those."""
    blocks, letters = _blocks(text), _NOT_LETTERS.sub("", content)

    def has_long_line(place: int) -> bool:
        return any(len(line) >= LONG_LINE and line in letters for line in _first_lines(blocks[place]))

    def belongs(place: int) -> bool:
        """trafilatura may lose headings and code."""
        return blocks[place].startswith(("#", "```")) or _is_mostly_in(blocks[place], letters)

    places = range(len(blocks))
    first = next(filter(has_long_line, places), None)
    if first is None:
        return text
    last = next(filter(has_long_line, reversed(places)))
    while first and not _is_title(blocks[first]) and belongs(first - 1):
        first -= 1
    while last + 1 < len(blocks) and belongs(last + 1):
        last += 1
    opening = [] if _is_title(blocks[first]) else _opening(blocks[:first], _NOT_LETTERS.sub("", links))
    return "\n\n".join([*opening, *blocks[first : last + 1]])


def _opening(above: list[str], linked_letters: str) -> list[str]:
    """The title above the content, and what stands between them, such as a summary, less any links."""
    near = above[-NEAR_THE_TITLE:]
    titles = [place for place, block in enumerate(near) if _is_title(block)]
    if not titles:
        return []
    title, *between = near[titles[-1] :]
    return [title, *(block for block in between if not _is_mostly_in(block, linked_letters))]


def _is_title(block: str) -> bool:
    return block.startswith("# ")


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


def _is_mostly_in(block: str, letters: str) -> bool:
    lines = _first_lines(block)
    found = sum(len(line) for line in lines if line in letters)
    return 2 * found >= sum(map(len, lines))


def _first_lines(block: str) -> list[str]:
    """Their letters and digits, less a list's numbers."""
    return [_NOT_LETTERS.sub("", line.lstrip(" .0123456789")) for line in block.split("\n", 20)[:20]]
