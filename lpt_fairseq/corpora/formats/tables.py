"""CSV and TSV as spreadsheets and scripts save them: any common separator, and titles above the header."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from lpt_fairseq.corpora.text import MAX_CHARACTERS, TextFile, too_long
from lpt_fairseq.errors import LptError

TEXT_NAMES = ("text", "full_text", "content", "body", "abstract", "tweet", "document", "sentence", "message")
_HEADER_NAMES = (*TEXT_NAMES, "label", "labels")
_ONE_COLUMN = "\x1f"  # a separator that never occurs
_TITLE_ROWS = 30  # at most, above the header

Row = list[str]


def table_rows(file: TextFile, separator: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's first line and its cells by column name. `separator` is the likeliest one."""
    names = {name.casefold() for name in (*_HEADER_NAMES, *file.reading.columns)}
    head = file.head.replace("\r\n", "\n").replace("\r", "\n")
    if not file.head_is_all and "\n" in head:
        head = head[: head.rindex("\n")]
    csv.field_size_limit(MAX_CHARACTERS)
    separator = _find_separator(head, separator, names)
    quoted = separator != "\t" or not _quotes_are_text(head)
    sample = _sample(head, separator, quoted)
    if not sample:
        sample = [[""]]
    titles = _find_header(sample, names)
    file.end_lines_at_cr()
    rows = _rows(file, separator, quoted)
    if titles:
        file.reading.skipped["rows above the header"] += titles
    line, header = next(itertools.islice(rows, titles, None), (0, []))
    header = _check_header([name.strip() for name in header], f"{file.name}, line {line}", names)
    width = max((column + 1 for column, name in enumerate(header) if name), default=0)
    for line, row in rows:
        if len(row) < width or any(cell.strip() for cell in row[len(header) :]):
            file.reading.broken(
                "broken rows",
                f"{file.name}, line {line} has {len(row)} fields and the header has {len(header)}. "
                "Repair it: a field that holds the separator or a line break needs quotes.",
            )
        elif row[0].strip() == header[0] and [cell.strip() for cell in row] == header:
            file.reading.skipped["repeated headers"] += 1
        else:
            yield line, {name: cell for name, cell in zip(header, row, strict=False) if name}


def _reader(lines: Iterator[str], separator: str, quoted: bool, strict: bool) -> Iterator[Row]:
    lines = (line.replace("\0", "\udc00") for line in lines)  # before Python 3.11, csv refuses NUL
    return csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )


def _rows(file: TextFile, separator: str, quoted: bool) -> Iterator[tuple[int, Row]]:
    """The rows that are not blank."""
    reader = _reader(iter(file), separator, quoted, strict=True)
    while True:
        line = file.line + 1
        try:
            row = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_long(file.name, line, "quoted field") from None
            file.reading.broken(
                "broken rows",
                f"{file.name}, line {line} has an unmatched quote ({error}). "
                'Repair it: a quote inside a quoted field is written "".',
            )
            continue
        if separator == "\t" and any("\n" in cell and cell.count("\t") >= len(row) - 1 > 0 for cell in row):
            file.reading.broken(
                "broken rows",
                f"{file.name}, line {line}: a quote opens here and takes in the rows up to line {file.line}. "
                'Repair it: quote the whole field, and write its own quotes as "".',
            )
        elif "".join(row).strip():
            yield line, [cell.replace("\udc00", "\0") for cell in row]


def _sample(head: str, separator: str, quoted: bool = True) -> list[Row]:
    rows = []
    with suppress(csv.Error):
        for row in itertools.islice(_reader(io.StringIO(head), separator, quoted, strict=False), 300):
            if "".join(row).strip():
                rows.append(row)
    return rows


def _usual_width(rows: list[Row]) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (width > 1, counts[width], width), default=0)


def _holds_name(row: Row, names: set[str]) -> bool:
    return any(cell.strip().casefold() in names for cell in row)


def _find_separator(head: str, likeliest: str, names: set[str]) -> str:
    """The one that sets a known column name apart, or else the one that gives the most even rows."""
    if declared := re.match(r'"?sep=(.)"?\n', head):  # Excel's convention
        return declared[1]
    samples = {separator: _sample(head, separator) for separator in (likeliest, "\t", ";", ",", "|")}

    def merit(separator: str) -> tuple[bool, float]:
        rows, width = samples[separator], _usual_width(samples[separator])
        named = any(len(row) > 1 and _holds_name(row, names) for row in rows[:_TITLE_ROWS])
        return named, sum(len(row) == width > 1 for row in rows) / max(len(rows), 1)

    best = max(samples, key=merit)
    named, evenness = merit(best)
    alone = any(len(row) == 1 and _holds_name(row, names) for row in samples[best][:_TITLE_ROWS])
    return best if named or (evenness > 0.5 and not alone) else _ONE_COLUMN


def _quotes_are_text(head: str) -> bool:
    """Scripts write TSV with no quoting: each line is a whole row, and some cell merely starts with one."""
    rows = [line.split("\t") for line in head.split("\n") if line.strip()]
    width = _usual_width(rows)
    table = list(itertools.dropwhile(lambda row: len(row) != width, rows))
    cells = (cell.strip() for row in table for cell in row)
    stray = any(cell.startswith('"') and not re.fullmatch(r'"[^"]*(""[^"]*)*"', cell) for cell in cells)
    return stray and all(len(row) == width for row in table)


def _find_header(rows: list[Row], names: set[str]) -> int:
    """The number of rows above the header."""
    width, top = _usual_width(rows), rows[:_TITLE_ROWS]
    named = [number for number, row in enumerate(top) if _holds_name(row, names)]
    if named:
        return next((number for number in named if len(top[number]) >= width), named[0])
    # Titles are narrower or have gaps. pandas leaves the first column's name empty.
    filled = [sum(bool(cell.strip()) for cell in row[1:]) * (len(row) >= width) for row in top]
    return filled.index(max(filled))


def _check_header(header: Row, place: str, names: set[str]) -> Row:
    for name, count in Counter(name.casefold() for name in header if name).items():
        if not _holds_name(header, names) and (len(name) > 80 or re.fullmatch(r"[\d\W]+", name)):
            raise LptError(f"{place} looks like data, not like column names. Add a header row.")
        if count > 1:
            raise LptError(f"{place} has {count} columns named {name[:40]!r}. Rename one.")
    return header
