"""CSV and TSV as spreadsheets and scripts save them, with any common separator."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, dropwhile, islice, pairwise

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


def looks_like_table(file: TextFile) -> bool:
    """Under any name: one of its first lines is a row of names, and the rows below are as wide."""
    for separator in _SEPARATORS:
        header = re.compile(f"{_COLUMN_NAME}(?:{re.escape(separator)}{_COLUMN_NAME})+")
        for place, line in enumerate(file.head.split("\n", 3)[:3]):
            if header.fullmatch(line.strip("\r")):
                names, *rows = _sample(file.head.split("\n", place)[-1], separator)
                is_even = sum(len(row) == len(names) for row in rows) > 0.8 * len(rows)
                if is_even and (holds_name(names, usual_names(file.reading)) or _are_longer(rows, names)):
                    return True
    return False


def _are_longer(rows: list[Row], names: Row) -> bool:
    return len(rows) > 4 and sum(len("".join(row)) for row in rows) > 2 * len(rows) * len("".join(names))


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
    lines = [line for line in head.split("\n") if line.strip()]
    width = usual_width([line.split("\t") for line in lines])
    is_quoted = separator != "\t" or not _quotes_are_text(lines, width)
    is_undecided = separator == "\t" and width > 1 and not any(map(_has_stray_quote, lines))
    with_next = pairwise(chain(((file.line, line) for line in file), [(0, "")]))
    for (number, line), (_, following) in with_next:
        if is_undecided and '"' in line and _has_stray_quote(line):
            is_undecided = False
            is_quoted = any(each.count("\t") + 1 != width for each in (line, following) if each)
        if not (is_quoted and '"' in line):
            row = line.removesuffix("\n").split(separator)
        else:
            row = _quoted_row(chain([line], (each for (_, each), _ in with_next)), separator, file, number)
        if "".join(row).strip():
            yield number, row


def _quoted_row(lines: Iterator[str], separator: str, file: TextFile, line: int) -> Row:
    """It takes as many of the lines as it needs. A broken one is empty."""
    try:
        row = next(_reader(lines, separator, strict=True))
        if separator == "\t" and any("\n" in cell and cell.count("\t") >= len(row) - 1 > 0 for cell in row):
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
        rows, width = samples[separator], usual_width(samples[separator])
        named = any(len(row) > 1 and holds_name(row, names) for row in rows[:TITLE_ROWS])
        return named, sum(len(row) == width > 1 for row in rows) / max(len(rows), 1)

    best = max(samples, key=merit)
    named, evenness = merit(best)
    alone = any(len(row) == 1 and holds_name(row, names) for row in samples[best][:TITLE_ROWS])
    return best if named or (evenness > 0.5 and not alone) else _ONE_COLUMN


def _quotes_are_text(lines: list[str], width: int) -> bool:
    """Each line below any titles is a whole row, and some cell merely starts with a quote."""
    table = list(dropwhile(lambda line: line.count("\t") + 1 != width, lines))
    is_even = all(line.count("\t") + 1 == width for line in table)
    return is_even and any(map(_has_stray_quote, table)) and not _has_stray_quote(table[0])


def _has_stray_quote(line: str) -> bool:
    cells = (cell.strip() for cell in line.split("\t"))
    return any(cell.startswith('"') and not _QUOTED.fullmatch(cell) for cell in cells)
