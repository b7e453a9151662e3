"""The report's tables as GitHub's Markdown."""

from __future__ import annotations

import re

from lpt_fairseq.report.contents import Contents
from lpt_fairseq.report.table import NOISE_MARK, Cell, Table, printable

# An underscore inside a word is plain text already, and `logit_kd` reads better unescaped.
SPECIAL = re.compile(r"[\\`*\[\]<>|$~&#]|(?<![^\W_])_|_(?![^\W_])")


def markdown(report: Contents) -> str:
    blocks = [f"# {_escape(report.title)}", f"Starting from {_escape(report.model)}."]
    blocks += [f"> {_escape(sentence)}" for sentence in report.missing]
    for section in report.sections:
        if section.title:
            blocks.append(f"## {_escape(section.title)}")
        for table in section.tables:
            blocks.append(f"{'###' if section.title else '##'} {_escape(table.title)}")
            blocks += [_escape(table.caption), _table(table)]
            blocks += [_escape(note) for note in table.footnotes()]
    return "\n\n".join(blocks) + "\n"


def _table(table: Table) -> str:
    headings = [", ".join(filter(None, (column.group, column.label))) for column in table.columns]
    rows = [["method", *map(_escape, headings)]]
    rows += [[_escape(name), *map(_cell, cells)] for name, cells in table.lines()]
    first, *others = (max(3, *map(len, column)) for column in zip(*rows, strict=True))
    rows.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in others)])
    return "\n".join(
        f"| {' | '.join([name.ljust(first), *map(str.rjust, cells, others)])} |" for name, *cells in rows
    )


def _cell(cell: Cell) -> str:
    text = f"**{cell.text}**" if cell.best else cell.text
    return text + (f" ± {cell.deviation}" if cell.deviation else "") + f" {NOISE_MARK}" * cell.noise


def _escape(text: str) -> str:
    return SPECIAL.sub(r"\\\g<0>", printable(text))
