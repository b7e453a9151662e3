"""CSV and TSV as spreadsheets and scripts save them, with any common separator."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, dropwhile, islice, pairwise
from typing import NamedTuple

from lpt_fairseq.corpora.formats.record import MAX_CHARACTERS, Record, too_long
from lpt_fairseq.corpora.formats.tables import (
    SAMPLE_ROWS,
    TITLE_ROWS,
    Row,
    holds_name,
    table_records,
    usual_names,
    usual_width,
)
from lpt_fairseq.corpora.formats.text import TextFile

_SEPARATORS = ("\t", ";", ",", "|")
_ONE_COLUMN = "\x1f"  # a separator that never occurs
_COLUMN_NAME = r'"?[^\W\d][\w.-]{,30}"?'
_QUOTED = re.compile(r'"[^"]*(""[^"]*)*"')


class _Line(NamedTuple):
    number: int
    text: str
    following: str  # the next line, or "" after the last


def looks_like_table(file: TextFile) -> bool:
    """Under any name: one of its first lines is a row of names, and the rows below are as wide."""
    for separator in _SEPARATORS:
        header = re.compile(f"{_COLUMN_NAME}(?:{re.escape(separator)}{_COLUMN_NAME})+")
        for place, line in enumerate(file.head.split("\n", 3)[:3]):
            if not header.fullmatch(line.strip("\r")):
                continue
            from_header_on = file.head.split("\n", place)[-1]
            names, *rows = _sample(from_header_on, separator)
            is_even = sum(len(row) == len(names) for row in rows) > 0.8 * len(rows)
            if is_even and (holds_name(names, usual_names(file.reading)) or _are_longer(rows, names)):
                return True
    return False


def _are_longer(rows: list[Row], names: Row) -> bool:
    """Whether there are several rows, and they are on average over twice as long as the header."""
    characters = sum(len("".join(row)) for row in rows)
    return len(rows) > 4 and characters > 2 * len(rows) * len("".join(names))


def read_delimited(file: TextFile, likeliest: str = ",") -> Iterator[Record]:
    csv.field_size_limit(MAX_CHARACTERS)
    head = file.head.replace("\r\n", "\n").replace("\r", "\n")
    if not file.head_is_all and "\n" in head:
        head = head[: head.rindex("\n")]
    separator = _find_separator(head, likeliest, usual_names(file.reading))
    file.end_lines_at_cr()
    return table_records(_rows(file, separator, head), file.name, file.reading)


def _reader(lines: Iterable[str], separator: str, strict: bool) -> Iterator[Row]:
    lines = (line.replace("\0", "\udc00") for line in lines)  # before Python 3.11, csv refuses NUL
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _rows(file: TextFile, separator: str, head: str) -> Iterator[tuple[int, Row]]:
    """Those that are not blank. Scripts write TSV without quoting, which may show only far into the file."""
    first_lines = [line for line in head.split("\n") if line.strip()]
    width = usual_width([line.split("\t") for line in first_lines])
    is_quoted = separator != "\t" or not _quotes_are_text(first_lines, width)
    is_undecided = separator == "\t" and width > 1 and not any(map(_has_stray_quote, first_lines))

    lines = _lines(file)
    for line in lines:
        has_quote = '"' in line.text
        if is_undecided and has_quote and _has_stray_quote(line.text):
            is_undecided = False
            is_quoted = any(_tsv_width(text) != width for text in (line.text, line.following) if text)
        if is_quoted and has_quote:
            from_here_on = chain([line.text], (later.text for later in lines))
            row = _quoted_row(from_here_on, separator, file, line.number)
        else:
            row = line.text.removesuffix("\n").split(separator)
        if "".join(row).strip():
            yield line.number, row


def _lines(file: TextFile) -> Iterator[_Line]:
    numbered = ((file.line, text) for text in file)
    for (number, text), (_, following) in pairwise(chain(numbered, [(0, "")])):
        yield _Line(number, text, following)


def _tsv_width(line: str) -> int:
    return line.count("\t") + 1


def _quoted_row(lines: Iterator[str], separator: str, file: TextFile, line: int) -> Row:
    """It takes as many of the lines as it needs. A broken one is empty."""
    try:
        row = next(_reader(lines, separator, strict=True))
        if separator == "\t" and _has_rows_in_a_cell(row):
            raise csv.Error("it takes in the rows below")
    except csv.Error as error:
        if "field limit" in str(error):
            raise too_long(file.name, line, "quoted field") from None
        cure = 'Repair it: a quote inside a quoted field is written "".'
        file.reading.broken(
            "broken rows", f"{file.name}, line {line} has an unmatched quote ({error}). {cure}"
        )
        return []
    return [cell.replace("\udc00", "\0") for cell in row]


def _has_rows_in_a_cell(row: Row) -> bool:
    return len(row) > 1 and any("\n" in cell and _tsv_width(cell) >= len(row) for cell in row)


def _sample(head: str, separator: str) -> list[Row]:
    rows = []
    with suppress(csv.Error):
        for row in islice(_reader(io.StringIO(head), separator, strict=False), SAMPLE_ROWS):
            if "".join(row).strip():
                rows.append(row)
    return rows


def _find_separator(head: str, likeliest: str, names: set[str]) -> str:
    """The one that sets a known column name apart, or else the one that gives the most even rows."""
    if declared := re.match(r'"?sep=(.)"?\n', head):  # Excel's convention
        return declared[1]
    samples = {separator: _sample(head, separator) for separator in (likeliest, *_SEPARATORS)}

    def merit(separator: str) -> tuple[bool, float]:
        rows = samples[separator]
        width = usual_width(rows)
        sets_name_apart = any(len(row) > 1 and holds_name(row, names) for row in rows[:TITLE_ROWS])
        if width < 2:
            return sets_name_apart, 0
        return sets_name_apart, sum(len(row) == width for row in rows) / len(rows)

    best = max(samples, key=merit)
    sets_name_apart, evenness = merit(best)
    name_stands_alone = any(len(row) == 1 and holds_name(row, names) for row in samples[best][:TITLE_ROWS])
    if sets_name_apart or (evenness > 0.5 and not name_stands_alone):
        return best
    return _ONE_COLUMN


def _quotes_are_text(lines: list[str], width: int) -> bool:
    """Each line below any titles is a whole row, and some cell merely starts with a quote."""
    table = list(dropwhile(lambda line: _tsv_width(line) != width, lines))
    is_even = all(_tsv_width(line) == width for line in table)
    return is_even and any(map(_has_stray_quote, table)) and not _has_stray_quote(table[0])


def _has_stray_quote(line: str) -> bool:
    cells = (cell.strip() for cell in line.split("\t"))
    return any(cell.startswith('"') and not _QUOTED.fullmatch(cell) for cell in cells)
