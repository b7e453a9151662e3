"""From a PDF's lines to headings, paragraphs, lists and code. A PDF says only where each line stands."""

import math
import re
import unicodedata
from collections import Counter
from itertools import groupby, pairwise
from statistics import median, mode
from typing import NamedTuple

from lpt_fairseq.corpora.formats.page_text import PageText

# In units of the font's size.
USUAL_SPACING = 1.25  # from one line to the next, where the text shows no other
MARGIN_GAP = 1.8  # from a running head or a page number to the text, at least
CODE_CHARACTER_WIDTH = 0.6

FOOT = 100  # points above a page's lower edge; no title stands lower
WIDER = 1.2  # spacing that is so much wider starts a paragraph
LARGER = 1.08  # a font that is so much larger than the body's makes a heading
LONGEST_HEADING = 200  # characters

_PAGE_NUMBER = re.compile(r"[-– ]*(page )?(\d{1,4}|[ivx]{1,5})( ?(/|of) ?\d+)?[-– ]*", re.IGNORECASE)
_MARKER = re.compile(r"\s*(?:[•‣◦▪●○■\uf0b7\uf0a7]\s*|[-–] +|(\d{1,2}\.) +)")
_ENDS_A_SENTENCE = re.compile(r"""[.!?:。！？]["'”’)\]]*$""")
_LIGATURE = re.compile("[\ufb00-\ufb06]")
_WHOLE_WORD = re.compile(r"(?<!-\n)\b[^\W\d]+\b(?!-\n)")
_BROKEN_WORD = re.compile(r"\b([^\W\d]+)-\n([^\W\d]+)")


class Line(NamedTuple):
    text: str
    x: float
    y: float  # upwards; NaN if it is not known
    size: float
    is_code: bool  # all in a font of fixed width
    is_bold: bool


def without_margins(pages: list[list[Line]]) -> list[Line]:
    """All lines but the page numbers, and the heads and feet that come again on other pages."""
    margins = [_in_margins(lines) for lines in pages]
    repeats = Counter(_without_digits(line) for lines in margins for line in lines)
    body_size = _body_size([line for lines in pages for line in lines])
    kept = []
    for lines, in_margins in zip(pages, margins, strict=True):
        for line in lines:
            is_repeated = repeats[_without_digits(line)] >= min(3, max(2, len(pages) // 2))
            is_furniture = is_repeated or _PAGE_NUMBER.fullmatch(line.text)
            is_title = line.size >= LARGER * body_size and line.y > FOOT
            if is_title or not (is_furniture and line in in_margins):
                kept.append(line)
    return kept


def _in_margins(lines: list[Line]) -> list[Line]:
    """A page's lowest line and its highest, where they stand apart."""
    placed = sorted((line for line in lines if not math.isnan(line.y)), key=lambda line: line.y)
    if len(placed) < 2:
        return []
    ends = [(placed[0], placed[1]), (placed[-1], placed[-2])]
    return [line for line, next_in in ends if abs(line.y - next_in.y) > MARGIN_GAP * line.size]


def _without_digits(line: Line) -> tuple[str, float]:
    """A long line must come again as it is."""
    text = re.sub(r"\d+", "", line.text) if len(line.text) < 60 else line.text
    return text, line.y // 1


def _body_size(lines: list[Line]) -> float:
    sizes: Counter[float] = Counter()
    for line in lines:
        sizes[line.size] += 1 if line.is_code else len(line.text)
    return sizes.most_common(1)[0][0] if sizes else 0


def text_of(lines: list[Line], name: str) -> str:
    page = PageText(name)
    if not lines:
        return ""
    if all(line.is_code for line in lines):  # it is typewritten
        lines = [line._replace(is_code=False) for line in lines]
    layout = _Layout(lines)
    for is_code, run in groupby(layout.with_wrapped_code_as_prose(lines), key=lambda line: line.is_code):
        if is_code:
            page.list_depth = 0
            page.code(_code(list(run)))
        else:
            for paragraph in layout.paragraphs(list(run)):
                layout.write(paragraph, page)
    return _LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), str(page))


def _code(lines: list[Line]) -> str:
    left = min(line.x for line in lines)
    rows = []
    for before, line in pairwise([lines[0], *lines]):
        if before.y - line.y > 1.6 * USUAL_SPACING * line.size:
            rows.append("")
        indent = min(round((line.x - left) / (CODE_CHARACTER_WIDTH * line.size)), 40)
        rows.append(" " * indent + line.text)
    return "\n".join(rows)


class _Layout:
    """What is usual in one file."""

    def __init__(self, lines: list[Line]) -> None:
        self.body_size = _body_size(lines)
        self.heading_sizes = sorted({line.size for line in lines if line.size >= LARGER * self.body_size})
        text = "\n".join(line.text for line in lines).lower()
        self.words = set(_WHOLE_WORD.findall(text))
        self.hyphenates = any(start + end in self.words for start, end in _BROKEN_WORD.findall(text))
        spacings, widths = [], []
        for line, following in pairwise(lines):
            is_wrapped = following.text[0].islower() and not _ENDS_A_SENTENCE.search(line.text)
            if is_wrapped and not line.is_code and line.y > following.y:
                spacings.append(round((line.y - following.y) / line.size, 1))
                widths.append(len(line.text))
        self.spacing = mode(spacings) if spacings else USUAL_SPACING
        self.width = median(widths) if widths else 80  # of a full line, in characters
        self._item_margins: list[float] = []  # of the open list, and those that it is inside of

    def with_wrapped_code_as_prose(self, lines: list[Line]) -> list[Line]:
        """A long name in the middle of a sentence may fill a line. A block of code is set apart."""
        mended = lines.copy()
        for place, (before, line) in enumerate(pairwise(lines), 1):
            is_alone = not before.is_code and not any(after.is_code for after in lines[place + 1 : place + 2])
            is_next_line = 0 < before.y - line.y <= WIDER * self.spacing * before.size
            if is_alone and is_next_line and self._goes_on(before):
                mended[place] = line._replace(is_code=False)
        return mended

    def _goes_on(self, line: Line) -> bool:
        return self._is_full(line) and not _ENDS_A_SENTENCE.search(line.text)

    def paragraphs(self, lines: list[Line]) -> list[list[Line]]:
        paragraphs = [[lines[0]]]
        for before, line in pairwise(lines):
            if self._starts_an_item(paragraphs[-1], line) or self._starts_a_paragraph(before, line):
                paragraphs.append([])
            paragraphs[-1].append(line)
        return paragraphs

    def _starts_an_item(self, paragraph: list[Line], line: Line) -> bool:
        """A dash or a number may also come to start a line in the middle of a sentence."""
        is_in_list = bool(_MARKER.match(paragraph[0].text))
        return bool(_MARKER.match(line.text)) and (is_in_list or not self._goes_on(paragraph[-1]))

    def _starts_a_paragraph(self, before: Line, line: Line) -> bool:
        size = max(before.size, line.size)
        if size >= LARGER * min(before.size, line.size) and size in self.heading_sizes:
            return True
        if before.y - line.y > WIDER * max(self.spacing, 1) * size:
            return True
        if (
            _MARKER.match(before.text) and not self._is_full(before) and line.x <= before.x
        ):  # a list has ended
            return True
        is_last = not self._is_full(before) and bool(_ENDS_A_SENTENCE.search(before.text))
        is_on_a_new_page = before.y < line.y
        is_indented = line.x > before.x + size / 2
        return is_last and (is_on_a_new_page or is_indented)

    def _is_full(self, line: Line) -> bool:
        return len(line.text) >= 0.8 * self.width

    def write(self, paragraph: list[Line], page: PageText) -> None:
        text = self._joined(paragraph)
        marker = _MARKER.match(text)
        level = self._heading_level(paragraph) if len(text) <= LONGEST_HEADING else None
        if marker and not level:
            page.list_depth = self._list_depth(paragraph[0])
            page.start_item(marker[1] or "-")
            page.paragraph(text[marker.end() :])
            return
        page.list_depth = 0
        self._item_margins.clear()
        if level:
            page.heading(level, text)
        else:
            page.paragraph(text)

    def _heading_level(self, paragraph: list[Line]) -> int | None:
        """The largest font has the first level, and a bold line in the body's size the last."""
        line = paragraph[0]
        if line.size in self.heading_sizes:
            return len(self.heading_sizes) - self.heading_sizes.index(line.size)
        is_a_phrase = not (_ENDS_A_SENTENCE.search(line.text) or _MARKER.match(line.text))
        if len(paragraph) == 1 and line.is_bold and is_a_phrase:
            return len(self.heading_sizes) + 1
        return None

    def _list_depth(self, item: Line) -> int:
        outer_margins = [x for x in self._item_margins if x < item.x - item.size]
        self._item_margins = [*outer_margins, item.x]
        return len(self._item_margins)

    def _joined(self, paragraph: list[Line]) -> str:
        """A short line, such as a table's row, keeps its line break."""
        parts = []
        for line in paragraph:
            is_wrapped = self._is_full(line) and not line.text.endswith(("-", "\xad"))
            parts += [line.text, " " if is_wrapped else "\n"]
        text = "".join(parts).replace("\xad\n", "").replace("\xad", "")
        return _BROKEN_WORD.sub(self._mended, text)

    def _mended(self, broken: re.Match[str]) -> str:
        """The hyphen stays between two words, as in up-to-date, and in a file that breaks no words."""
        start, end = broken[1].lower(), broken[2].lower()
        is_compound = start + end not in self.words and start in self.words and end in self.words
        if is_compound or not self.hyphenates:
            return f"{broken[1]}-{broken[2]}"
        return broken[1] + broken[2]
