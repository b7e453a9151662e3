"""Plain text, by line, by block, between separators or whole. A record has the one field `text`."""

import re
from collections.abc import Iterator

from lpt_fairseq.corpora.formats.record import MAX_CHARACTERS, Record, too_long
from lpt_fairseq.corpora.formats.text import TextFile

# A line that holds only the token with which some family of models ends a document.
SEPARATOR = re.compile(r"^[ \t]*(<[|｜]end.?of.?(text|sentence)[|｜]>|</s>|<eos>)[ \t]*$", re.MULTILINE)


def read_lines(file: TextFile) -> Iterator[Record]:
    for line in file:
        if not line.isspace():
            yield Record({"text": line.rstrip("\n")}, file.name, file.line)


def read_whole(file: TextFile) -> Iterator[Record]:
    lines, size = [], 0
    for line in file:
        lines.append(line)
        size += len(line)
        if size > MAX_CHARACTERS:
            raise too_long(file.name, 1, "file, read as one document,")
    yield Record({"text": "".join(lines)}, file.name, 1)


def read_blocks(file: TextFile) -> Iterator[Record]:
    """Documents with blank lines between them."""
    lines: list[str] = []
    start = size = 0
    for line in file:
        if line.strip(" \t\n"):
            if not lines:
                start, size = file.line, 0
            size += len(line)
            lines.append(line.rstrip(" \t\n"))
            if size > MAX_CHARACTERS:
                raise too_long(file.name, start, "block")
        elif lines:
            yield Record({"text": "\n".join(lines)}, file.name, start)
            lines = []
    if lines:
        yield Record({"text": "\n".join(lines)}, file.name, start)


def read_separated(file: TextFile) -> Iterator[Record]:
    """Documents with a line such as <|endoftext|> between them."""
    lines: list[str] = []
    start = size = 0
    for line in file:
        if SEPARATOR.match(line):
            if lines:
                yield Record({"text": "".join(lines)}, file.name, start)
            lines = []
        elif lines or not line.isspace():
            if not lines:
                start, size = file.line, 0
            size += len(line)
            lines.append(line)
            if size > MAX_CHARACTERS:
                raise too_long(file.name, start, "document")
    if lines:
        yield Record({"text": "".join(lines)}, file.name, start)
