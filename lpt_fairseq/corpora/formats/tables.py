"""Rows under a header, which may have titles above it."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, pairwise
from statistics import mode

from lpt_fairseq.corpora.formats.record import TEXT_NAMES, Reading, Record
from lpt_fairseq.errors import LptError

SAMPLE_ROWS = 300
TITLE_ROWS = 30  # at most
_NAME = re.compile(r"[^\W\d][\w.-]*")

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
    titles = _rows_above_header(head, names)
    if titles:
        reading.skip("rows above the header", titles)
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


def _rows_above_header(head: list[tuple[int, Row]], names: set[str]) -> int:
    rows = [row for _, row in head]
    width, top = usual_width(rows), rows[:TITLE_ROWS]
    # Titles are narrower or have gaps. pandas leaves the first column's name empty.
    filled = [sum(bool(cell.strip()) for cell in row[1:]) * (len(row) >= width) for row in top]
    usually_filled = max(mode(filled[len(filled) // 2 :]), min(max(filled), 1))
    first_full = next(number for number, count in enumerate(filled) if count >= usually_filled)

    def could_be_header(number: int) -> bool:
        is_brief = all(len(cell.split()) < 4 for cell in rows[number])
        return is_brief and not _looks_like_data(rows[number:], longest=30)

    # Or they are set apart by the only blank line.
    gaps = [
        number
        for number, ((line, row), (next_line, _)) in enumerate(pairwise(head), 1)
        if next_line > line + 1 + "".join(row).count("\n")
    ]
    if len(gaps) == 1 and gaps[0] < min(len(top), 6) and len(rows) > 2 * gaps[0] and could_be_header(gaps[0]):
        is_known = holds_name(top[gaps[0]], names) or not any(
            holds_name(row, names) for row in top[: gaps[0]]
        )
        if is_known and all(_NAME.fullmatch(cell.strip()) for cell in top[gaps[0]]):
            return gaps[0]

    named = [
        number
        for number, row in enumerate(top)
        if holds_name(row, names) and (number <= first_full or could_be_header(number))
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
