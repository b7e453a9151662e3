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
    blocks = [PREAMBLE, rf"\section*{{{_escape(report.title)}}}"]
    blocks += map(_escape, [f"Starting from {report.model}.", *report.missing])
    for section in report.sections:
        blocks += [_table(table, section.title) for table in section.tables]
        blocks.append(r"\clearpage")  # LaTeX can hold back only so many tables
    return "\n\n".join([*blocks, r"\end{document}"]) + "\n"


def _table(table: Table, variant: str) -> str:
    title = f"{table.title}, {variant}." if variant else f"{table.title}."
    caption = " ".join([title, table.caption, *table.footnotes()])
    lines = [
        r"\begin{table}[htbp]",
        r"\centering",
        SHRINK_TO_FIT,
        rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}",
        r"\toprule",
        *_group_headings(table),
        _row(["method", *(_escape(column.label) for column in table.columns)]),
        r"\midrule",
        *(_row([_escape(name), *map(_cell, cells)]) for name, cells in table.lines()),
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\caption{{{_escape(caption)}}}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _group_headings(table: Table) -> list[str]:
    headings, rules, first = [""], "", 2
    for group in table.groups():
        headings.append(rf"\multicolumn{{{len(group)}}}{{c}}{{{_escape(group[0].group)}}}")
        if group[0].group:
            rules += rf"\cmidrule(lr){{{first}-{first + len(group) - 1}}}"
        first += len(group)
    return [_row(headings), rules] if rules else []


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cell(cell: Cell) -> str:
    text = cell.text.replace("-", "$-$")
    if cell.best:
        text = rf"\textbf{{{text}}}"
    if cell.deviation:
        text += rf"{{\scriptsize$\,\pm${cell.deviation}}}"
    return text + r"\rlap{$^\sim$}" * cell.noise


def _escape(text: str) -> str:
    return printable(text).translate(ESCAPES)
