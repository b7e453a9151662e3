"""The report's tables as GitHub's Markdown."""

from __future__ import annotations

import re
from collections.abc import Sequence

from lpt_fairseq.report.contents import Contents
from lpt_fairseq.report.table import NOISE_MARK, Cell, Column, Table, printable

MIN_COLUMN_WIDTH = 3
# An underscore inside a word is plain text already, and `logit_kd` reads better unescaped.
SPECIAL = re.compile(r"[\\`*\[\]<>|$~&#]|(?<![^\W_])_|_(?![^\W_])")


def markdown(report: Contents, verdict: Sequence[str] = ()) -> str:
    blocks = [f"# {escape(report.title)}", f"Starting from {escape(report.model)}."]
    blocks += map(escape, verdict)
    blocks += [f"> {escape(sentence)}" for sentence in report.missing]
    for section in report.sections:
        table_level = "##"
        if section.title:
            blocks.append(f"## {escape(section.title)}")
            table_level = "###"
        for table in section.tables:
            blocks.append(f"{table_level} {escape(table.title)}")
            blocks += [escape(table.caption), _table(table)]
            blocks += [escape(note) for note in table.footnotes()]
    return "\n\n".join(blocks) + "\n"


def _table(table: Table) -> str:
    header = ["method", *map(_heading, table.columns)]
    body = [[escape(name), *map(_cell, cells)] for name, cells in table.lines()]
    widths = []
    for texts in zip(header, *body, strict=True):
        longest = max(len(text) for text in texts)
        widths.append(max(longest, MIN_COLUMN_WIDTH))
    rule = ["-" * widths[0]]
    rule += ["-" * (width - 1) + ":" for width in widths[1:]]  # the colon aligns a column to the right
    return "\n".join(_row(row, widths) for row in [header, rule, *body])


def _heading(column: Column) -> str:
    """Markdown has no heading that spans columns, so each column repeats its group's."""
    parts = [part for part in (column.group, column.label) if part]
    return escape(", ".join(parts))


def _row(texts: list[str], widths: list[int]) -> str:
    padded = [texts[0].ljust(widths[0])]
    for text, width in zip(texts[1:], widths[1:], strict=True):
        padded.append(text.rjust(width))
    return f"| {' | '.join(padded)} |"


def _cell(cell: Cell) -> str:
    text = f"**{cell.text}**" if cell.best else cell.text
    if cell.deviation:
        text += f" ± {cell.deviation}"
    if cell.noise:
        text += f" {NOISE_MARK}"
    return text


def escape(text: str) -> str:
    return SPECIAL.sub(r"\\\g<0>", printable(text))
