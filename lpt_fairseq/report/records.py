"""What a run leaves for its report: three CSV files and a summary of what was planned.

results.csv   every score
costs.csv     what each time step of each method cost
curves.csv    the training loss, as it was logged
summary.json  the steps, methods and downstream sets, and the jobs that are not done
"""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterable
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock
from pydantic import TypeAdapter

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import read_json, replacing, spreadsheet_cell, write_json
from lpt_fairseq.runs.records import (
    Cost,
    CurvePoint,
    Downstream,
    EvaluatedSet,
    MethodRole,
    Missing,
    Records,
    Result,
    Summary,
    Variant,
)
from lpt_fairseq.runs.results import gather

FORMAT = 1


def writing(run: Path) -> FileLock:
    """The lock to hold while writing: `lpt report` may be called while the run writes its own report."""
    return FileLock(run / ".report.lock")


def collect(run: Path) -> None:
    """Write the records anew, from the jobs that are done."""
    with FileLock(run / ".records.lock"):
        write_records(run, gather(run))


def write_records(run: Path, records: Records) -> None:
    with writing(run):
        _write_rows(run / "results.csv", Result, records.results)
        _write_rows(run / "costs.csv", Cost, records.costs)
        _write_rows(run / "curves.csv", CurvePoint, records.curves)
        write_json(run / "summary.json", {"format": FORMAT, **asdict(records.summary)})


def read_records(run: Path) -> Records:
    return Records(
        _read_summary(run / "summary.json"),
        _read_rows(run / "results.csv", Result),
        _read_rows(run / "costs.csv", Cost),
        _read_rows(run / "curves.csv", CurvePoint),
    )


def _read_summary(path: Path) -> Summary:
    if not path.is_file():
        raise LptError(f"{path.parent} holds no results. Name a folder that `lpt run --out` made.")
    stored = read_json(path, format=FORMAT)
    variants = [_read_variant(variant) for variant in stored["variants"]]
    missing = [Missing(**job) for job in stored["missing"]]
    return Summary(stored["title"], stored["model"], variants, missing, stored.get("devices", []))


def _read_variant(stored: dict[str, Any]) -> Variant:
    values = dict(stored)
    values["methods"] = [MethodRole(**method) for method in stored["methods"]]
    values["downstream"] = [Downstream(**task) for task in stored["downstream"]]
    values["sets"] = TypeAdapter(list[EvaluatedSet]).validate_python(stored.get("sets", []))
    return Variant(**values)


# How to read a cell, by the annotation of its field.
_CELL_PARSERS: dict[str, Callable[[str], object]] = {
    "str": lambda cell: cell.removeprefix("'"),  # undoes spreadsheet_cell
    "int": int,
    "int | None": lambda cell: int(cell) if cell else None,
    "float": float,
}

Row = TypeVar("Row", Result, Cost, CurvePoint)


def _write_rows(path: Path, row_type: type[Row], rows: Iterable[Row]) -> None:
    columns = [column.name for column in fields(row_type)]
    with replacing(path) as temporary, open(temporary, "w", encoding="utf-8", newline="") as file:
        plain = csv.writer(file, lineterminator="\n")
        quoted = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
        plain.writerow(columns)
        for row in rows:
            cells = [spreadsheet_cell(getattr(row, column)) for column in columns]
            # Older Pythons leave a carriage return unquoted, which would split the row.
            if any("\r" in str(cell) for cell in cells):
                quoted.writerow(cells)
            else:
                plain.writerow(cells)


def _read_rows(path: Path, row_type: type[Row]) -> list[Row]:
    columns = fields(row_type)
    header = [column.name for column in columns]
    parsers: list[Any] = [_CELL_PARSERS[str(column.type)] for column in columns]
    try:
        with open(path, encoding="utf-8", newline="") as file:
            lines = csv.reader(file)
            if next(lines, None) != header:
                raise ValueError(f"its first line is not {','.join(header)}")
            rows = []
            for line in lines:
                values = [parse(cell) for parse, cell in zip(parsers, line, strict=True)]
                rows.append(row_type(*values))
            return rows
    except (OSError, ValueError, csv.Error) as error:
        raise LptError(f"Can't read {path}: {error}. `lpt report` writes it again.") from error
