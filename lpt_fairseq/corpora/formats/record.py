"""What every reader gives, and what it is told."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lpt_fairseq.errors import LptError

MAX_CHARACTERS = 32_000_000  # of a line, a record or a document: ten times War and Peace
TEXT_NAMES = ("text", "full_text", "content", "body", "abstract", "tweet", "document", "sentence", "message")

_TWO_WORDS = r"[^\W\d]\W? [^\W\d]"
_SCRIPT_WITHOUT_SPACES = r"[\u0e00-\u109f\u1780-\u17ff\u3000-\U0003ffff]{8}"  # Thai to Burmese, Khmer, CJK
_PROSE = re.compile(f"{_TWO_WORDS}|{_SCRIPT_WITHOUT_SPACES}")


def is_prose(value: Any) -> bool:
    return isinstance(value, str) and bool(_PROSE.search(value[:200]))


class Record(NamedTuple):
    fields: dict[str, Any]
    path: str
    line: int  # in a file without lines, the row

    @property
    def place(self) -> str:
        return f"{self.path}, line {self.line}"

    @property
    def is_blank(self) -> bool:
        return all(value is None or not str(value).strip() for value in self.fields.values())

    def get(self, name: str) -> Any:
        """A field in any letter case, or None. `user.lang` is the field `lang` of the field `user`."""
        if name in self.fields:
            return self.fields[name]
        return _find(self.fields, name.casefold())


def _find(fields: Any, name: str) -> Any:
    if isinstance(fields, list):
        found = [_find(item, name) for item in fields if isinstance(item, dict)]
        return [value for value in found if value is not None] or None
    if not isinstance(fields, dict):
        return None
    for key, value in fields.items():
        if key.strip().casefold() == name:
            return value
    outer, dot, inner = name.partition(".")
    return _find(_find(fields, outer), inner) if dot else None


@dataclass
class Reading:
    """How files are to be read, and what was found in them."""

    encoding: str | None = None
    skip_broken: bool | None = None  # None where the user has no such option
    columns: tuple[str, ...] = ()  # that the caller will ask for; they help to find a table's header
    element: str | None = None  # of XML
    text_field: str | None = None  # serves as the element, if none is named
    sheet: str | None = None  # of a workbook
    finds_pages: bool = False  # or else plain text has a record on each line
    refuses_doubt: bool = False  # or else so has text that only may be a page

    source_file: str = ""  # the file on disk that is being read; for a member, its archive
    found_format: str = ""  # of the latest file, as are the next two
    found_encoding: str = ""
    features: dict[str, Any] = field(default_factory=dict)  # the types of its columns, as `datasets` has them
    skipped: Counter[str] = field(default_factory=Counter)
    partly_read: dict[str, str] = field(default_factory=dict)  # source files, and what was left of each
    notes: set[str] = field(default_factory=set)
    values: set[tuple[str, str]] = field(default_factory=set)  # met in the fields that records are chosen by

    def include(self, other: "Reading") -> None:
        self.skipped += other.skipped
        for path, what in other.partly_read.items():
            self.partly_read.setdefault(path, what)
        self.notes |= other.notes
        self.values |= other.values

    def leave_unread(self, what: str) -> None:
        """Note that something in the source file becomes no document, so that the file is never deleted."""
        self.partly_read.setdefault(self.source_file, what)

    def skip(self, what: str, count: int = 1) -> None:
        """The same, for what the summary counts."""
        self.skipped[what] += count
        self.leave_unread(what)

    def broken(self, reason: str, message: str) -> None:
        """Count something unreadable if the user allows that, and else stop."""
        if not self.skip_broken:
            option = "" if self.skip_broken is None else " To skip and count such input, set skip_broken."
            raise LptError(message + option)
        self.skip(reason)


class Unreadable(LptError):
    """A file is in no format that is read."""


def too_long(name: str, line: int, what: str) -> LptError:
    return LptError(
        f"{name}, line {line}: this {what} is over the limit of {MAX_CHARACTERS:,} characters. "
        "Split it, or check the file's format."
    )
