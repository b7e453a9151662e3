"""A PDF's lines, with their places and fonts. pdf_layout.py makes a text of them."""

import io
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from typing import Any

from lpt_fairseq.corpora.formats.page_text import (
    FIXED_WIDTH_FONT,
    BrokenPage,
    all_bytes,
    library,
    over_limit,
)
from lpt_fairseq.corpora.formats.pdf_layout import Line, text_of, without_margins
from lpt_fairseq.corpora.formats.record import Reading, Record
from lpt_fairseq.corpora.formats.text import Content
from lpt_fairseq.errors import LptError

MAX_PAGES = 5000
MAX_EXPANSION = 100  # the pages' instructions may unpack to so many times the file's size, and a megabyte
FEWEST_CHARACTERS = 40  # a page with a picture and fewer is a scan, perhaps with a stamp

_BOLD_FONT = re.compile(r"bold|cmbx|sfbx", re.IGNORECASE)  # the last two are TeX's
_NO_CHARACTER = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd]")


def read_pdf(content: Content, name: str, reading: Reading) -> Iterator[Record]:
    yield Record({"text": pdf_text(all_bytes(content, name), name, reading)}, name, 1)


def pdf_text(data: bytes, name: str, reading: Reading) -> str:
    pypdf = library("pypdf", name)
    try:
        with _complaints() as complaints:
            pages, scans = _read_pages(pypdf, data, name)
    except LptError:
        raise
    except pypdf.errors.LimitReachedError as error:
        raise over_limit(name, f"is too large or too deep for pypdf ({str(error)[:80]})") from None
    except Exception as error:  # pypdf passes on whatever goes wrong
        raise _damaged(name, repr(error)) from None
    for complaint in complaints:
        if "decompress" in complaint.getMessage():  # pypdf goes on without that part
            raise _damaged(name, complaint.getMessage())

    text = text_of(without_margins(pages), name)
    if scans == len(pages) or not text:
        message = f"{name} is a scanned PDF, or has no text. Recognise its text first, as with `ocrmypdf`."
        raise BrokenPage("scanned PDFs", message)
    if len(_NO_CHARACTER.findall(text)) > len(text) / 10:
        message = f"The fonts of {name} don't tell its letters. Recognise them first, as with `ocrmypdf -f`."
        raise BrokenPage("PDFs with unreadable fonts", message)
    if scans:
        reading.skip("scanned pages in PDFs", scans)
    return _NO_CHARACTER.sub("", text)


def _damaged(name: str, cause: str) -> BrokenPage:
    return BrokenPage(
        "cut-off files", f"{name} is cut off, damaged or not a PDF ({cause:.80}). Fetch it again."
    )


@contextmanager
def _complaints() -> Iterator[list[logging.LogRecord]]:
    """pypdf logs each small fault that it mends. They are gathered, and not shown."""
    logger, handler = logging.getLogger("pypdf"), BufferingHandler(capacity=1 << 30)
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield handler.buffer
    finally:
        logger.propagate = True
        logger.removeHandler(handler)


def _read_pages(pypdf: Any, data: bytes, name: str) -> tuple[list[list[Line]], int]:
    """Each page's lines, and how many pages are only a picture."""
    file = pypdf.PdfReader(io.BytesIO(data))
    if file.is_encrypted and not file.decrypt(""):
        raise BrokenPage("locked files", f"{name} is a PDF that is locked with a password. Save it without.")
    if len(file.pages) > MAX_PAGES:
        raise over_limit(name, f"has over {MAX_PAGES:,} pages")
    room = MAX_EXPANSION * len(data) + (1 << 20)
    pages, scans = [], 0
    for page in file.pages:
        instructions = page.get_contents()
        room -= 0 if instructions is None else len(instructions.get_data())
        if room < 0:
            raise over_limit(name, f"unpacks to over {MAX_EXPANSION} times its size")
        gatherer = _LineGatherer(pypdf.mult)
        page.extract_text(visitor_text=gatherer.add)
        gatherer.end_line()
        pages.append(gatherer.lines)
        if sum(len(line.text) for line in gatherer.lines) < FEWEST_CHARACTERS and len(page.images):
            scans += 1
    return pages, scans


class _LineGatherer:
    """pypdf calls `add` with each run of text, in the file's order, which is mostly that of reading."""

    def __init__(self, multiply: Any) -> None:
        self.lines: list[Line] = []
        self._multiply = multiply
        self._text = ""
        self._start = (0.0, 0.0)
        self._sizes: Counter[float] = Counter()  # characters by the size of their font
        self._is_code = self._is_bold = True

    def add(self, text: str, page_matrix: Any, text_matrix: Any, font: Any, size: float) -> None:
        _, _, shear, stretch, x, y = self._multiply(text_matrix, page_matrix)
        size = round(abs(size) * math.hypot(shear, stretch), 1) or 1
        font_name = str(font.get("/BaseFont")) if font else ""
        is_code = bool(FIXED_WIDTH_FONT.search(font_name))
        is_placed = False
        for number, piece in enumerate(text.split("\n")):
            if number:
                self.end_line()
            if piece and not self._text:
                self._start = (x, math.nan if is_placed else y)  # only a run's first line has its place
            is_placed = is_placed or bool(piece)
            self._text += piece
            if piece.strip():
                self._sizes[size] += 1 if is_code else len(piece)  # code in a line is often smaller
                self._is_code &= is_code
                self._is_bold &= bool(_BOLD_FONT.search(font_name))

    def end_line(self) -> None:
        if self._sizes:
            ((size, _),) = self._sizes.most_common(1)
            self.lines.append(Line(self._text.rstrip(), *self._start, size, self._is_code, self._is_bold))
        self._text, self._sizes = "", Counter()
        self._is_code = self._is_bold = True
