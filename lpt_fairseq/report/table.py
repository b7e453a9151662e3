"""A table that any of the formats can show, and the marks that compare its rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import groupby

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
    seeds: frozenset[int] = frozenset()  # how many seeds its cells rest on


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    rows: list[str]
    columns: list[Column]
    notes: list[str] = field(default_factory=list)

    def groups(self) -> list[list[Column]]:
        return [list(group) for _, group in groupby(self.columns, lambda column: column.group)]

    def lines(self) -> list[tuple[str, list[Cell]]]:
        return [(name, [column.cells[row] for column in self.columns]) for row, name in enumerate(self.rows)]

    def footnotes(self, best: str = "Bold") -> list[str]:
        """The notes, and a key to the marks in use. `best` is how the format shows the best."""
        cells = [cell for column in self.columns for cell in column.cells]
        seeds = sorted({count for column in self.columns for count in column.seeds})
        key = []
        if seeds == [1]:
            key.append("One seed, so the noise is unknown.")
        elif seeds:
            count = f"{seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else seeds[0]
            key.append(f"Mean ± standard deviation over {count} seeds.")
        if any(cell.best for cell in cells):
            key.append(f"{best}: the best continual method.")
        if any(cell.noise for cell in cells):
            key.append(f"{NOISE_MARK}: within seed noise of it (Welch's test, p > {SIGNIFICANCE}).")
        if any(cell.text == NOT_DONE for cell in cells):
            key.append(f"{NOT_DONE}: not done yet.")
        return [*self.notes, " ".join(key)] if key else self.notes


@dataclass(frozen=True)
class Entry:
    """An estimate that is expected in a cell. Only rivals can be the column's best."""

    estimate: Estimate | None
    rival: bool


def compared(
    group: str, label: str, entries: list[Entry | Cell], *, digits: int, higher_is_better: bool
) -> Column:
    """A column in which the best rival, and whatever can't be told from it, are marked."""
    done = [(e.estimate, e.rival) for e in entries if isinstance(e, Entry) and e.estimate]
    rivals = [estimate for estimate, rival in done if rival and math.isfinite(estimate.mean)]
    best = None
    if len({estimate.mean for estimate in rivals}) > 1:  # most methods share their first step
        best = (max if higher_is_better else min)(rivals, key=lambda estimate: estimate.mean)

    def cell(entry: Entry | Cell) -> Cell:
        if isinstance(entry, Cell):
            return entry
        estimate = entry.estimate
        if estimate is None:
            return Cell(NOT_DONE)
        is_best = best is not None and entry.rival and estimate.mean == best.mean
        return Cell(
            number(estimate.mean, digits),
            "" if estimate.deviation is None else number(estimate.deviation, digits),
            best=is_best,
            noise=best is not None and not is_best and estimate.within_noise_of(best),
        )

    seeds = frozenset(estimate.seeds for estimate, rival in done if rival or estimate.seeds > 1)
    return Column(group, label, [cell(entry) for entry in entries], seeds)


def number(value: float, digits: int) -> str:
    return f"{round(value, digits) + 0.0:.{digits}f}"  # adding 0.0 turns -0.0 into 0.0


def printable(text: str) -> str:
    """Spell out line breaks and terminal escapes, which a user's name for a step may hold."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
