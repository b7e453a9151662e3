"""The report's tables as a LaTeX document. Each table can be copied out: it needs booktabs and
graphicx only."""

from __future__ import annotations

from lpt_fairseq.report.contents import Contents
from lpt_fairseq.report.table import Cell, Table, printable

PREAMBLE = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx}
\begin{document}"""
SHRINK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
ESCAPES = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    # At the start of a row, these would be taken for options of the line break before it.
    | {char: "{" + char + "}" for char in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"$\sim$",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "±": r"$\pm$",
        "→": r"$\rightarrow$",
        "†": r"\dag{}",
        "‡": r"\ddag{}",
    }
)


def latex(report: Contents) -> str:
    blocks = [PREAMBLE, rf"\section*{{{_escape(report.title)}}}", _escape(f"Starting from {report.model}.")]
    blocks += [_escape(sentence) for sentence in report.missing]
    for section in report.sections:
        blocks += [_table(table, section.title) for table in section.tables]
        blocks.append(r"\clearpage")  # LaTeX can hold back only so many tables
    blocks.append(r"\end{document}")
    return "\n\n".join(blocks) + "\n"


def _table(table: Table, variant: str) -> str:
    title = f"{table.title}, {variant}." if variant else f"{table.title}."
    caption = " ".join([title, table.caption, *table.footnotes()])
    alignment = "l" + "r" * len(table.columns)
    labels = [_escape(column.label) for column in table.columns]
    rows = [_row([_escape(name), *map(_cell, cells)]) for name, cells in table.lines()]
    lines = [
        r"\begin{table}[htbp]",
        r"\centering",
        SHRINK_TO_FIT,
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        *_group_headings(table),
        _row(["method", *labels]),
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\caption{{{_escape(caption)}}}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _group_headings(table: Table) -> list[str]:
    """A line of headings that span their columns and a line of rules, or nothing if no group has a name."""
    headings = [""]
    rules = ""
    first = 2  # LaTeX counts columns from 1, and the methods' names come first
    for group in table.groups():
        heading = group[0].group
        last = first + len(group) - 1
        headings.append(rf"\multicolumn{{{len(group)}}}{{c}}{{{_escape(heading)}}}")
        if heading:
            rules += rf"\cmidrule(lr){{{first}-{last}}}"
        first = last + 1
    if not rules:
        return []
    return [_row(headings), rules]


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cell(cell: Cell) -> str:
    text = cell.text.replace("-", "$-$")
    if cell.best:
        text = rf"\textbf{{{text}}}"
    if cell.deviation:
        text += rf"{{\scriptsize$\,\pm${cell.deviation}}}"
    if cell.noise:
        text += r"\rlap{$^\sim$}"
    return text


def _escape(text: str) -> str:
    return printable(text).translate(ESCAPES)
