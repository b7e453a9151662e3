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
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import chardet

from lpt_fairseq.corpora.formats.record import MAX_CHARACTERS, Reading, Unreadable, too_long
from lpt_fairseq.data.tokenizers.base import without_surrogates
from lpt_fairseq.errors import LptError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

HEAD_BYTES = 1 << 18  # what encodings, formats and separators are told from
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, tarfile.TarError, zipfile.BadZipFile)
UNDECODABLE = "\udcff"  # no decoder gives this for valid bytes
_COMPRESSIONS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": partial(
        zstd.open, options={zstd.DecompressionParameter.window_log_max: 31}
    ),
}
_ENCODINGS_IN_USE = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO  # not DOS's or old Macs'
_CONTROL_CHARACTER = re.compile(r"[\0-\x08\x0e-\x1f\x7f-\x9f]")
_TEXT_IN_DISGUISE = {b"{\\rtf": "an RTF file", b"version https://git-lfs": "a Git LFS pointer"}
_BINARY_KINDS = {
    "zip": "zip, Excel or Word",
    "x-ole-storage": "binary Excel or Word",
    "octet-stream": "binary",
}


def normalize(text: str) -> str:
    """One spelling for what differs only by the system that saved it."""
    return _respelled(text).strip()


def normalize_page(text: str) -> str:
    """The same, but the first line keeps its indentation."""
    text = _respelled(text).rstrip()
    start = len(text) - len(text.lstrip())
    return text[text.rfind("\n", 0, start) + 1 :]


def _respelled(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", without_surrogates(text)).replace("\xa0", " ")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text


def open_binary(path: Path) -> io.BufferedReader:
    try:
        return path.open("rb")
    except OSError as error:
        raise LptError(f"Can't read {path}: {error.strerror}. Check the path.") from None


def decompressed(raw: Any) -> Any:
    """The content of a buffered binary file. Its first bytes tell the compression; names can lie."""
    for magic, opener in _COMPRESSIONS.items():
        if re.match(magic, raw.peek(10)):
            return opener(raw)
    return raw


class Content(io.RawIOBase):
    """A file's bytes, decompressed. Its head can be looked at first: archives can't be rewound cheaply."""

    def __init__(self, raw: Any) -> None:
        stream = decompressed(raw)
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
    found = chardet.detect(
        head, encoding_era=_ENCODINGS_IN_USE, max_bytes=HEAD_BYTES, prefer_superset=True, compat_names=False
    )
    encoding = found["encoding"]
    if encoding is None:
        subtype = str(found["mime_type"]).partition("/")[2]
        kind = _BINARY_KINDS.get(subtype, subtype.removeprefix("x-").upper())
        raise Unreadable(
            f"{name} is a {kind} file, not text. Leave it out, or export it as text, CSV or JSON. "
            "If it is text after all, set encoding."
        )
    return "utf-8" if not encoding.startswith("utf") and _is_mostly_utf8(head) else encoding


def _is_mostly_utf8(head: bytes) -> bool:
    """ASCII may go on as UTF-8. And one broken byte must be named, not have a file read in a code page."""
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(head, final=len(head) < HEAD_BYTES)
    return 2 * text.count("\ufffd") <= len(text) - len(text.encode("ascii", "ignore"))


class TextFile:
    """Lines that end in "\\n", and their numbers. U+2028, form feeds and NUL end no line."""

    def __init__(self, stream: Content, name: str, reading: Reading) -> None:
        self.name = name
        self.reading = reading
        self.line = 0
        for magic, kind in _TEXT_IN_DISGUISE.items():
            if stream.head.startswith(magic):
                raise Unreadable(f"{name} is {kind}. Fetch or export its content as text, CSV or JSON.")
        self.encoding = reading.encoding or _find_encoding(stream.head, name)
        if not (reading.encoding or self.encoding.startswith("utf")):
            reading.notes.add(f"Read as {self.encoding}, which is a guess. If it is wrong, set encoding.")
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
                if line.endswith("\r\n"):
                    line = line[:-2] + "\n"
                yield line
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
def open_text(path: Path, encoding: str | None = None) -> Iterator[TextFile]:
    with open_binary(path) as raw:
        yield TextFile(Content(raw), str(path), Reading(encoding))


def one_line(text: str) -> str:
    """Line breaks become spaces, and the characters that would steer a terminal are spelled out."""
    line = " ".join(text.splitlines())
    return _CONTROL_CHARACTER.sub(lambda found: f"\\x{ord(found[0]):02x}", line)
