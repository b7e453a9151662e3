"""What the readers of HTML, PDF and Word share. Each gives a page as plain text, marked up as Markdown is."""

import importlib
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

from lpt_fairseq.corpora.formats.record import MAX_CHARACTERS, Reading, Record, too_long
from lpt_fairseq.corpora.formats.text import DAMAGE, Content
from lpt_fairseq.errors import LptError

MAX_FILE_BYTES = 256 << 20  # of a PDF or a Word file, which is held in memory
MAX_LIST_DEPTH = 8  # deeper items are indented no further
FIXED_WIDTH_FONT = re.compile(r"mono(?!type)|courier|consol|menlo|monaco|typewriter|cmtt|sftt", re.IGNORECASE)


class BrokenPage(LptError):
    """A file in a known format that gives no text. `skip_broken` counts it under `reason`."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def library(module: str, name: str) -> Any:
    """One of the extra's libraries, which the file `name` needs."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise LptError(
            f"Reading {name} takes the extra `pages`. Install it: pip install 'lpt_fairseq[pages]'"
        ) from None


def all_bytes(content: Content, name: str) -> bytes:
    try:
        data = io.BufferedReader(content).read(MAX_FILE_BYTES + 1)
    except DAMAGE as error:
        raise BrokenPage(
            "cut-off files", f"{name} is cut off or damaged ({error}). Fetch it again."
        ) from None
    if len(data) > MAX_FILE_BYTES:
        raise over_limit(name, f"is over {MAX_FILE_BYTES >> 20} MB")
    return data


def over_limit(name: str, problem: str) -> BrokenPage:
    return BrokenPage("pages over a limit", f"{name} {problem}, the limit. Split it, or export it as text.")


def page_record(text: str, name: str, reading: Reading) -> Iterator[Record]:
    if text:
        yield Record({"text": text}, name, 1)
    else:
        reading.skip("pages with no text")


class PageText:
    """Gathers a page's blocks, with blank lines between them but not between the items of a list."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.list_depth = 0  # of what is added next
        self._marker = ""  # of a list item that has no text yet
        self._is_after_item = False
        self._parts: list[str] = []
        self._size = 0

    def __str__(self) -> str:
        return "".join(self._parts).strip("\n")

    def start_item(self, marker: str) -> None:
        """`marker` is a dash, or a number with its full stop."""
        self._marker = marker

    def paragraph(self, text: str) -> None:
        lines = [" ".join(line.split()) for line in text.split("\n")]
        self._add([line for line in lines if line])

    def heading(self, level: int, text: str) -> None:
        if text.strip():
            self._add(["#" * min(level, 6) + " " + " ".join(text.split())])

    def code(self, text: str) -> None:
        if not text.strip():
            return
        fence = "````" if "```" in text else "```"
        lines = [line.rstrip() for line in text.rstrip().lstrip("\n").split("\n")]
        self._marker = ""
        self._add([fence, *lines, fence])

    def table(self, rows: Sequence[Sequence[str]]) -> None:
        lines = []
        for row in rows:
            cells = [" ".join(cell.split()) for cell in row]
            if any(cells):
                lines.append(f"| {' | '.join(cells)} |")
        self._add(lines)

    def _add(self, lines: list[str]) -> None:
        if not lines:
            return
        indent = "  " * min(self.list_depth, MAX_LIST_DEPTH)
        is_item = bool(self._marker and self.list_depth)
        block = "\n".join(indent + line if line else "" for line in lines)
        if is_item:
            block = f"{indent[2:]}{self._marker} {block.lstrip()}"
        self._parts += ["\n" if is_item and self._is_after_item else "\n\n", block]
        self._marker, self._is_after_item = "", is_item
        self._size += len(block)
        if self._size > MAX_CHARACTERS:
            raise too_long(self.name, 1, "file, read as one document,")
