"""Bytes to lines of text, however a file was compressed, encoded and ended."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import tarfile
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lpt_fairseq.data.tokenizers.base import without_surrogates
from lpt_fairseq.errors import LptError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_CHARACTERS = 32_000_000  # of a line, a record or a document: ten times War and Peace
HEAD_BYTES = 1 << 18  # what encodings, formats and separators are told from
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, tarfile.TarError, zipfile.BadZipFile)
UNDECODABLE = "\udcff"  # no decoder gives this for valid bytes

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_NOT_TEXT = {
    b"%PDF-": "a PDF",
    b"PK\x03\x04": "a zip, Excel or Word file",
    b"\xd0\xcf\x11\xe0": "an Excel or Word file",
    b"{\\rtf": "an RTF file",
    b"version https://git-lfs": "a Git LFS pointer",
}


@dataclass
class Reading:
    """How files are to be read, and what was left out of them."""

    encoding: str | None = None
    skip_broken: bool | None = None  # None where the user has no such option
    columns: tuple[str, ...] = ()  # that the caller will ask for; they help to find a table's header
    skipped: Counter[str] = field(default_factory=Counter)
    notes: set[str] = field(default_factory=set)
    values: set[tuple[str, str]] = field(default_factory=set)  # met in the fields that records are chosen by

    def include(self, other: "Reading") -> None:
        self.skipped += other.skipped
        self.notes |= other.notes
        self.values |= other.values

    def broken(self, reason: str, message: str) -> None:
        """Count something unreadable if the user allows that, and else stop."""
        if not self.skip_broken:
            option = "" if self.skip_broken is None else " To skip and count such input, set skip_broken."
            raise LptError(message + option)
        self.skipped[reason] += 1


def normalize(text: str) -> str:
    """One spelling for what differs only by the system that saved it."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", without_surrogates(text)).replace("\xa0", " ")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.strip()


def too_long(name: str, line: int, what: str) -> LptError:
    return LptError(
        f"{name}, line {line}: this {what} is over the limit of {MAX_CHARACTERS:,} characters. "
        "Split it, or check the file's format."
    )


def open_binary(path: Path) -> io.BufferedReader:
    try:
        return path.open("rb")
    except OSError as error:
        raise LptError(f"Can't read {path}: {error.strerror}. Check the path.") from None


def decompressed(raw: Any) -> Any:
    """The content of a buffered binary file. Its first bytes tell the compression; names can lie."""
    magic = raw.peek(10)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=raw)
    if re.match(rb"BZh\d(1AY&SY|\x17rE8P\x90)", magic):
        return bz2.BZ2File(raw)
    if magic.startswith(b"\xfd7zXZ\x00"):
        return lzma.LZMAFile(raw)
    if re.match(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", magic):
        return zstd.ZstdFile(raw, options={zstd.DecompressionParameter.window_log_max: 31})
    return raw


class _Previewed(io.RawIOBase):
    """A stream whose head can be looked at before it is read. Archives can't be rewound cheaply."""

    def __init__(self, stream: Any) -> None:
        self._stream, self.head = stream, b""
        self._damage: Exception | None = None
        try:
            while len(self.head) < HEAD_BYTES and (block := stream.read1(HEAD_BYTES)):
                self.head += block
        except DAMAGE as error:  # raised when reading gets there, and the line is known
            self._damage = error
        self._unread = io.BytesIO(self.head)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._unread.readinto(buffer):
            return size
        if self._damage:
            raise self._damage
        block = self._stream.read1(len(buffer))
        buffer[: len(block)] = block
        return len(block)


def _mark_undecodable(error: UnicodeError) -> tuple[str, int]:
    """A lone surrogate is only a lost character. Other bad bytes are marked, to be found by line."""
    assert isinstance(error, UnicodeDecodeError)
    rest = error.object[error.start : error.start + 3]
    if error.encoding == "utf-8" and re.match(rb"\xed[\xa0-\xbf][\x80-\xbf]", rest):
        return "\ufffd", error.start + 3
    if error.encoding.startswith("utf-16") and len(rest) >= 2:
        return "\ufffd", error.start + 2
    return UNDECODABLE, error.end


codecs.register_error("lpt", _mark_undecodable)


def _find_encoding(head: bytes, name: str) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) // 16, 4 * min(even, odd), 3):  # the high bytes of UTF-16
        return "utf-16-be" if even > odd else "utf-16-le"
    text = codecs.getincrementaldecoder("utf-8")("lpt").decode(head, final=len(head) < HEAD_BYTES)
    bad = text.count(UNDECODABLE)
    if bad <= len(text) - len(text.encode("ascii", "ignore")) - bad:  # UTF-8, if with broken lines
        return "utf-8"
    # Western text has its accents one by one among ASCII letters. Other code pages give runs of them,
    # or signs in the middle of words.
    odd_bytes = re.findall(rb"[\x80-\xff]{4}|[a-z][\x81-\x84\x86-\x90]|[a-z][\xb3\xb9\xbf][a-z]|\0", head)
    if len(odd_bytes) > bad // 50:
        raise LptError(
            f"{name} is not text in UTF-8, UTF-16 or Windows-1252. "
            "Save it as UTF-8, or name its encoding (such as cp1251, shift_jis or mac_roman)."
        )
    return "cp1252"


class TextFile:
    """Lines that end in "\\n", and their numbers. U+2028, form feeds and NUL end no line."""

    def __init__(self, raw: Any, name: str, reading: Reading) -> None:
        self.name, self.reading, self.line = name, reading, 0
        stream = _Previewed(decompressed(raw))
        for magic, kind in _NOT_TEXT.items():
            if stream.head.startswith(magic):
                raise LptError(f"{name} is {kind}, not text. Export its content as text, CSV or JSON.")
        self.encoding = reading.encoding or _find_encoding(stream.head, name)
        if self.encoding == "cp1252" and not reading.encoding:
            reading.notes.add("Read as Windows-1252.")
        decoder = codecs.getincrementaldecoder(self.encoding)("lpt")
        self.head = decoder.decode(stream.head).removeprefix("\ufeff")
        self.head_is_all = len(stream.head) < HEAD_BYTES
        self._file = io.TextIOWrapper(io.BufferedReader(stream), self.encoding, "lpt", newline="\n")
        if self.head.count("\r") - self.head.count("\r\n") > self.head.count("\n"):
            self.end_lines_at_cr()  # elsewhere a stray CR is part of a line

    def end_lines_at_cr(self) -> None:
        """Call this before reading."""
        self._file.reconfigure(newline=None)

    def __iter__(self) -> Iterator[str]:
        try:
            while line := self._file.readline(MAX_CHARACTERS + 1):
                self.line += 1
                if len(line) > MAX_CHARACTERS:
                    raise too_long(self.name, self.line, "line")
                if UNDECODABLE in line:
                    self.reading.broken("undecodable lines", self._undecodable(self.line))
                    continue
                line = line.removeprefix("\ufeff")  # files joined by `cat` have one each
                yield line[:-2] + "\n" if line.endswith("\r\n") else line
        except DAMAGE as error:
            self._cut_off(error)

    def read(self, size: int = -1) -> str:
        """The next `size` characters. Without a size, all the rest, as one document."""
        try:
            text = self._file.read(MAX_CHARACTERS + 1 if size < 0 else size)
        except DAMAGE as error:
            self._cut_off(error)
            return ""
        if size < 0 and len(text) > MAX_CHARACTERS:
            raise too_long(self.name, 1, "file, read as one document,")
        if (position := text.find(UNDECODABLE)) >= 0:
            raise LptError(self._undecodable(self.line + 1 + text.count("\n", 0, position)))
        self.line += text.count("\n")
        return text.removeprefix("\ufeff")

    def _undecodable(self, line: int) -> str:
        return (
            f"{self.name}, line {line} has bytes that are not {self.encoding}. "
            "Repair the line, or name the file's encoding (cp1252 for Windows)."
        )

    def _cut_off(self, error: Exception) -> None:
        self.reading.broken(
            "cut-off files",
            f"{self.name} is cut off or damaged at line {self.line + 1} ({error}). Fetch it again.",
        )


@contextmanager
def open_text(path: Path) -> Iterator[TextFile]:
    with open_binary(path) as raw:
        yield TextFile(raw, str(path), Reading())
