"""The report's tables, in a terminal of any width.

rich's own tables can't span a heading over columns, and cut numbers short when space runs out.
Here a table that is too wide goes on below. Everything is `Text`, so no name is read as markup.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.text import Text

from lpt_fairseq.report.contents import contents
from lpt_fairseq.report.records import read_records
from lpt_fairseq.report.table import NOISE_MARK, Cell, Column, Table, printable

BEST_MARK = "*"  # bold alone would be lost in a log file
GAP = " "


def print_report(run: Path, console: Console | None = None) -> None:
    console = console or Console()
    report = contents(read_records(run))
    for section in report.sections:
        if section.title:
            console.print()
            _print(console, Text(f"== {printable(section.title)} ==", "bold cyan"))
        for table in section.tables:
            _print_table(console, table)
    if report.missing:
        console.print()
    for sentence in report.missing:
        _print(console, Text(printable(sentence), "yellow"))


def _print_table(console: Console, table: Table) -> None:
    console.print()
    _print(console, Text(table.title, "bold"))
    _print(console, Text(table.caption, "dim"))
    for part in _split_to_fit(table, console.width):
        console.print()
        for line in _table_lines(part):
            _print(console, line, wrap=False)
    console.print()
    for note in table.footnotes(best=BEST_MARK):
        _print(console, Text(printable(note), "dim"))


def _print(console: Console, text: Text, wrap: bool = True) -> None:
    """Print without trailing spaces, and with a ? for any character that the console can't encode."""
    text.plain = text.plain.encode(console.encoding, "replace").decode(console.encoding)
    lines = text.wrap(console, console.width) if wrap else [text]
    for line in lines:
        line.rstrip()
        console.print(line, soft_wrap=True)


def _split_to_fit(table: Table, width: int) -> Iterator[Table]:
    """Cut a table into parts that fit: between groups, or else between a group's columns."""

    def fits(columns: list[Column]) -> bool:
        lines = _table_lines(replace(table, columns=columns))
        return max(line.cell_len for line in lines) <= width

    if not fits(table.columns):
        clipped = _clip_headings(table)
        if fits(clipped):
            table = replace(table, columns=clipped)

    pieces: list[list[Column]] = []  # each holds columns that stay together
    for group in table.groups():
        if fits(group):
            pieces.append(group)
        else:
            pieces += [[column] for column in group]

    part: list[Column] = []
    for piece in pieces:
        if part and not fits(part + piece):
            yield replace(table, columns=part)
            part = []
        part = part + piece
    yield replace(table, columns=part)


def _clip_headings(table: Table) -> list[Column]:
    """Shorten the headings that are wider than their columns, if they can still be told apart."""
    clipped = []
    for group in table.groups():
        without_heading = [replace(column, group="") for column in group]
        group_width = _group_lines(without_heading)[0].cell_len
        heading = Text(printable(group[0].group))
        heading.truncate(group_width - 1, overflow="ellipsis")
        clipped += [replace(column, group=heading.plain) for column in group]
    full_headings = {column.group for column in table.columns}
    clipped_headings = {column.group for column in clipped}
    if len(clipped_headings) != len(full_headings):
        return table.columns
    return clipped


def _table_lines(table: Table) -> list[Text]:
    """Group headings, column labels, a rule under each group, and then the rows."""
    names = [Text(printable(name)) for name in ["", "", "", *table.rows]]
    width = max(name.cell_len for name in names)
    for name in names:
        name.align("left", width)
    groups = [_group_lines(group) for group in table.groups()]
    lines = _side_by_side([names, *groups])
    if not any(column.group for column in table.columns):
        return lines[1:]  # the line of group headings is blank
    return lines


def _group_lines(group: list[Column]) -> list[Text]:
    labels, *rows = _side_by_side([_column_lines(column) for column in group])
    heading = Text(printable(group[0].group) + " ", "bold")
    width = max(labels.cell_len, heading.cell_len)
    heading.align("center", width)
    rule = Text("─" * (width - 1) + " ", "dim")
    lines = [heading, labels, rule, *rows]
    for line in lines:
        line.align("right", width)
    return lines


def _side_by_side(blocks: list[list[Text]]) -> list[Text]:
    """Join blocks of equally many lines, line by line."""
    return [Text(GAP).join(pieces) for pieces in zip(*blocks, strict=True)]


def _column_lines(column: Column) -> list[Text]:
    """The label, then the cells. Every line ends in a mark or a space, so that the digits line up."""
    deviation_width = max(len(_deviation(cell)) for cell in column.cells)
    lines = [Text(printable(column.label) + " ")]
    lines += [_cell(cell, deviation_width) for cell in column.cells]
    width = max(line.cell_len for line in lines)
    for line in lines:
        line.align("right", width)
    return lines


def _cell(cell: Cell, deviation_width: int) -> Text:
    if cell.best:
        style, mark = "bold green", BEST_MARK
    elif cell.noise:
        style, mark = "", NOISE_MARK
    else:
        style, mark = "", " "
    return Text.assemble((cell.text, style), (_deviation(cell).ljust(deviation_width), "dim"), mark)


def _deviation(cell: Cell) -> str:
    return f"±{cell.deviation}" if cell.deviation else ""
