"""The report's tables, in a terminal of any width.

rich's own tables can't span a heading over columns, and cut numbers short when space runs out.
Here a table that is too wide goes on below. Everything is `Text`, so no name is read as markup.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rich.cells import cell_len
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

    def show(text: Text, wrap: bool = True) -> None:
        text.plain = text.plain.encode(console.encoding, "replace").decode(console.encoding)
        for line in text.wrap(console, console.width) if wrap else [text]:
            line.rstrip()
            console.print(line, soft_wrap=True)

    for section in report.sections:
        if section.title:
            console.print()
            show(Text(f"== {printable(section.title)} ==", "bold cyan"))
        for table in section.tables:
            console.print()
            show(Text(table.title, "bold"))
            show(Text(table.caption, "dim"))
            for part in _parts(table, console.width):
                console.print()
                for line in _lines(part):
                    show(line, wrap=False)
            console.print()
            for note in table.footnotes(best=BEST_MARK):
                show(Text(printable(note), "dim"))
    if report.missing:
        console.print()
    for sentence in report.missing:
        show(Text(printable(sentence), "yellow"))


def _parts(table: Table, width: int) -> Iterator[Table]:
    """Cut a table into parts that fit: between groups, or else between a group's columns."""

    def fits(columns: list[Column]) -> bool:
        return max(line.cell_len for line in _lines(replace(table, columns=columns))) <= width

    if not fits(table.columns) and fits(clipped := _clip_headings(table)):
        table = replace(table, columns=clipped)
    part: list[Column] = []
    for group in table.groups():
        for piece in [group] if fits(group) else [[column] for column in group]:
            if part and not fits(part + piece):
                yield replace(table, columns=part)
                part = []
            part = part + piece
    yield replace(table, columns=part)


def _clip_headings(table: Table) -> list[Column]:
    """Shorten the headings that are wider than their columns, if they can still be told apart."""
    columns = []
    for group in table.groups():
        heading = Text(printable(group[0].group))
        room = _block([replace(column, group="") for column in group])[0].cell_len - 1
        heading.truncate(room, overflow="ellipsis")
        columns += [replace(column, group=heading.plain) for column in group]
    distinct = len({column.group for column in columns}) == len({column.group for column in table.columns})
    return columns if distinct else table.columns


def _lines(table: Table) -> list[Text]:
    """Group headings, column labels, a rule under each group, and then the rows."""
    names = [Text(printable(name)) for name in ["", "", "", *table.rows]]
    width = max(name.cell_len for name in names)
    for name in names:
        name.align("left", width)
    blocks = [names, *(_block(group) for group in table.groups())]
    lines = [Text(GAP).join(pieces) for pieces in zip(*blocks, strict=True)]
    return lines if any(column.group for column in table.columns) else lines[1:]


def _block(group: list[Column]) -> list[Text]:
    heading = printable(group[0].group)
    columns = [_column(column) for column in group]
    labels, *rows = (Text(GAP).join(pieces) for pieces in zip(*columns, strict=True))
    width = max(labels.cell_len, cell_len(heading) + 1)
    block = [Text(heading + " ", "bold"), labels, Text("─" * (width - 1) + " ", "dim"), *rows]
    block[0].align("center", width)
    for line in block:
        line.align("right", width)
    return block


def _column(column: Column) -> list[Text]:
    """Every line ends in a mark or a space, so that the digits line up."""
    spread = max(len(cell.deviation) for cell in column.cells)
    lines = [Text(printable(column.label) + " "), *(_cell(cell, spread) for cell in column.cells)]
    width = max(line.cell_len for line in lines)
    for line in lines:
        line.align("right", width)
    return lines


def _cell(cell: Cell, spread: int) -> Text:
    deviation = f"±{cell.deviation}" if cell.deviation else ""
    return Text.assemble(
        (cell.text, "bold green" if cell.best else ""),
        (deviation.ljust(spread + 1 if spread else 0), "dim"),
        BEST_MARK if cell.best else NOISE_MARK if cell.noise else " ",
    )
