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
    sample = [row for _, row in head]
    names = usual_names(reading)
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
    """The header is below the only blank line, or else has a known name, or else is the first full row."""
    rows = [row for _, row in head]
    gaps = _rows_after_blank_lines(head)
    if len(gaps) == 1 and _is_header_below_titles(rows, gaps[0], names):
        return gaps[0]

    width = usual_width(rows)
    first_full = _first_full_row(rows[:TITLE_ROWS], width)
    named = []
    for number, row in enumerate(rows[:TITLE_ROWS]):
        if holds_name(row, names) and (number <= first_full or _could_be_header(rows[number:])):
            named.append(number)
    for number in named:
        if len(rows[number]) >= width:
            return number
    return named[0] if named else first_full


def _rows_after_blank_lines(head: list[tuple[int, Row]]) -> list[int]:
    found = []
    for number, ((line, row), (next_line, _)) in enumerate(pairwise(head), 1):
        last_line = line + "".join(row).count("\n")
        if next_line > last_line + 1:
            found.append(number)
    return found


def _is_header_below_titles(rows: list[Row], number: int, names: set[str]) -> bool:
    titles, table = rows[:number], rows[number:]
    if len(titles) > 5 or len(table) <= len(titles) or not _could_be_header(table):
        return False
    if not all(_NAME.fullmatch(cell.strip()) for cell in table[0]):
        return False
    return holds_name(table[0], names) or not any(holds_name(title, names) for title in titles)


def _first_full_row(rows: list[Row], width: int) -> int:
    """Titles are narrower or have gaps. The first cell doesn't count: pandas leaves its name empty."""
    filled_cells = []
    for row in rows:
        cells = row[1:] if len(row) >= width else []
        filled_cells.append(sum(bool(cell.strip()) for cell in cells))
    usual = mode(filled_cells[len(rows) // 2 :])
    if usual == 0 and any(filled_cells):
        usual = 1
    return next(number for number, count in enumerate(filled_cells) if count >= usual)


def _could_be_header(rows: list[Row]) -> bool:
    """Whether the first row could."""
    is_brief = all(len(cell.split()) < 4 for cell in rows[0])
    return is_brief and not _looks_like_data(rows, longest=30)


def _looks_like_data(rows: list[Row], longest: int) -> bool:
    """Whether the first row has a number, a long text, or a value that its column has again."""
    first = rows[0]
    others = [row for row in rows[1:] if row != first]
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
