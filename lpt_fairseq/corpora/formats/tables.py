"""Rows under a header, which may have titles above it."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from lpt_fairseq.corpora.formats.record import TEXT_NAMES, Reading, Record
from lpt_fairseq.errors import LptError

SAMPLE_ROWS = 300
TITLE_ROWS = 30  # at most

Row = list[str]


def usual_names(reading: Reading) -> set[str]:
    return {name.casefold() for name in (*TEXT_NAMES, "label", "labels", *reading.columns)}


def holds_name(row: Row, names: set[str]) -> bool:
    return any(cell.strip().casefold() in names for cell in row)


def usual_width(rows: list[Row]) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (width > 1, counts[width], width), default=0)


def table_records(rows: Iterator[tuple[int, Row]], name: str, reading: Reading) -> Iterator[Record]:
    """`rows` are those that aren't blank, each with its line."""
    head = list(islice(rows, SAMPLE_ROWS))
    if not head:
        return
    sample, names = [row for _, row in head], usual_names(reading)
    titles = _rows_above_header(sample, names)
    if titles:
        reading.skipped["rows above the header"] += titles
    _check_header(sample[titles:], f"{name}, line {head[titles][0]}", names)
    header = [cell.strip() for cell in sample[titles]]
    width = max(column for column, cell in enumerate(header, 1) if cell)

    for line, row in chain(head[titles + 1 :], rows):
        if len(row) < width or any(cell.strip() for cell in row[len(header) :]):
            reading.broken(
                "broken rows",
                f"{name}, line {line} has {len(row)} fields and the header has {len(header)}. "
                "Repair it: a field that holds the separator or a line break needs quotes.",
            )
        elif row[0].strip() == header[0] and [cell.strip() for cell in row] == header:
            reading.skipped["repeated headers"] += 1
        else:
            yield Record({key: cell for key, cell in zip(header, row, strict=False) if key}, name, line)


def _rows_above_header(rows: list[Row], names: set[str]) -> int:
    # Titles are narrower or have gaps. pandas leaves the first column's name empty.
    width, top = usual_width(rows), rows[:TITLE_ROWS]
    filled = [sum(bool(cell.strip()) for cell in row[1:]) * (len(row) >= width) for row in top]
    first_full = filled.index(max(filled))
    named = [
        number
        for number, row in enumerate(top)
        if holds_name(row, names)
        and (number <= first_full or not _looks_like_data(rows[number:], longest=30))
    ]
    return next((number for number in named if len(top[number]) >= width), named[0] if named else first_full)


def _looks_like_data(rows: list[Row], longest: int) -> bool:
    """Whether the first row has a number, a long text, or a value that its column has again."""
    first, others = rows[0], [row for row in rows[1:] if row != rows[0]]
    for column, cell in enumerate(first):
        recurs = any(row[column : column + 1] == [cell] for row in others)
        if cell.strip() and (recurs or len(cell) > longest or re.fullmatch(r"[\d\W]+", cell)):
            return True
    return False


def _check_header(rows: list[Row], place: str, names: set[str]) -> None:
    if not holds_name(rows[0], names) and _looks_like_data(rows, longest=80):
        raise LptError(f"{place} looks like data, not like column names. Add a header row.")
    for name, count in Counter(cell.strip().casefold() for cell in rows[0]).items():
        if name and count > 1:
            raise LptError(f"{place} has {count} columns named {name[:40]!r}. Rename one.")
