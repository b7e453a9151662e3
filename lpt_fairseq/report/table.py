"""A table that any of the formats can show, and the marks that compare its rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import groupby

from lpt_fairseq.evaluation.metrics import Metric
from lpt_fairseq.report.estimate import SIGNIFICANCE, Estimate

NOT_DONE = "?"
NOISE_MARK = "~"


@dataclass(frozen=True)
class Cell:
    text: str = ""
    deviation: str = ""
    best: bool = False
    noise: bool = False  # within seed noise of the best


@dataclass(frozen=True)
class Column:
    group: str  # a heading that neighbouring columns share
    label: str
    cells: list[Cell]
    seed_counts: frozenset[int] = frozenset()  # the numbers of seeds that its cells are averaged over


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    rows: list[str]
    columns: list[Column]
    notes: list[str] = field(default_factory=list)

    def groups(self) -> list[list[Column]]:
        """The columns, with neighbours that share a heading put together."""
        return [list(group) for _, group in groupby(self.columns, lambda column: column.group)]

    def lines(self) -> list[tuple[str, list[Cell]]]:
        """Each row's name and cells."""
        lines = []
        for index, name in enumerate(self.rows):
            lines.append((name, [column.cells[index] for column in self.columns]))
        return lines

    def footnotes(self, best: str = "Bold") -> list[str]:
        """The notes, and a key to the marks in use. `best` is how the format shows the best."""
        cells: list[Cell] = []
        seed_counts: set[int] = set()
        for column in self.columns:
            cells += column.cells
            seed_counts |= column.seed_counts

        key = []
        if seed_counts == {1}:
            key.append("One seed, so the noise is unknown.")
        elif len(seed_counts) == 1:
            key.append(f"Mean ± standard deviation over {min(seed_counts)} seeds.")
        elif seed_counts:
            key.append(f"Mean ± standard deviation over {min(seed_counts)} to {max(seed_counts)} seeds.")
        if any(cell.best for cell in cells):
            key.append(f"{best}: the best continual method.")
        if any(cell.noise for cell in cells):
            key.append(f"{NOISE_MARK}: within seed noise of it (Welch's test, p > {SIGNIFICANCE}).")
        if any(cell.text == NOT_DONE for cell in cells):
            key.append(f"{NOT_DONE}: not done yet.")
        if not key:
            return self.notes
        return [*self.notes, " ".join(key)]


@dataclass(frozen=True)
class Entry:
    """A score on its way into a cell, before it is compared with the rest of its column."""

    estimate: Estimate | None  # None while it is not done
    competes: bool  # whether it can be the column's best, which a baseline can't


def comparison_column(
    group: str, label: str, entries: list[Entry | Cell], *, digits: int, higher_is_better: bool
) -> Column:
    """A column that marks the best competing entry, and those within seed noise of it.

    A `Cell` among the entries is shown as it is.
    """
    competitors = []
    seed_counts = set()
    for entry in entries:
        if isinstance(entry, Cell) or entry.estimate is None:
            continue
        if entry.competes and math.isfinite(entry.estimate.mean):
            competitors.append(entry.estimate)
        if entry.competes or entry.estimate.seeds > 1:
            seed_counts.add(entry.estimate.seeds)
    best = _best(competitors, higher_is_better)
    cells = [_to_cell(entry, best, digits) for entry in entries]
    return Column(group, label, cells, frozenset(seed_counts))


def metric_column(group: str, label: str, entries: list[Entry | Cell], metric: Metric) -> Column:
    return comparison_column(
        group, label, entries, digits=metric.digits, higher_is_better=metric.higher_is_better
    )


def _best(estimates: list[Estimate], higher_is_better: bool) -> Estimate | None:
    """None if all are equal, as they are after a first step that the methods share."""
    if len({estimate.mean for estimate in estimates}) < 2:
        return None
    if higher_is_better:
        return max(estimates, key=lambda estimate: estimate.mean)
    return min(estimates, key=lambda estimate: estimate.mean)


def _to_cell(entry: Entry | Cell, best: Estimate | None, digits: int) -> Cell:
    if isinstance(entry, Cell):
        return entry
    estimate = entry.estimate
    if estimate is None:
        return Cell(NOT_DONE)
    text = format_number(estimate.mean, digits)
    deviation = "" if estimate.deviation is None else format_number(estimate.deviation, digits)
    if best is None:
        return Cell(text, deviation)
    if entry.competes and estimate.mean == best.mean:
        return Cell(text, deviation, best=True)
    return Cell(text, deviation, noise=estimate.within_noise_of(best))


def format_number(value: float, digits: int) -> str:
    return f"{round(value, digits) + 0.0:.{digits}f}"  # adding 0.0 turns -0.0 into 0.0


def printable(text: str) -> str:
    """Spell out line breaks and terminal escapes, which a user's name for a step may hold."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
