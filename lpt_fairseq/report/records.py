"""What a run leaves for its report: three CSV files and a summary of what was planned.

results.csv   every score
costs.csv     what each time step of each method cost
curves.csv    the training loss, as it was logged
summary.json  the steps, methods and downstream sets, and the jobs that are not done
"""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, TypeVar

from filelock import FileLock

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import read_json, replacing, spreadsheet_cell, write_json

FORMAT = 1
BASE = "base"  # `after`, for the model that the run started from
MLM, CLM = OBJECTIVES = "mlm", "clm"  # the `kind` of a validation set's scores
MLM_LOSS, CLM_LOSS = "mlm_loss", "clm_loss"  # their `metric`, in nats per predicted token
PERPLEXITY = "perplexity"  # of a decoder
OUTPUT_DRIFT = "output_drift"  # of an embedder or a classifier


def loss_metric(objective: str) -> str:
    return f"{objective}_loss"


@dataclass(frozen=True)
class Result:
    """One score. Rows that differ only in their seeds are averaged by the report."""

    method: str
    variant: str  # the sweep point, less the pretraining seed; "" without a sweep
    after: str  # the step last trained on, or BASE
    kind: str  # one of OBJECTIVES, or the downstream kind
    dataset: str
    metric: str
    pretrain_seed: int | None
    finetune_seed: int | None
    value: float


@dataclass(frozen=True)
class Cost:
    """One method's pretraining on one step. A job that methods share counts for each of them."""

    method: str
    variant: str
    step: str
    pretrain_seed: int | None
    seconds: float
    tokens: int  # replayed ones included
    peak_memory_bytes: int
    stored_bytes: int  # what the next step needs: weights, the memory, any older teacher


@dataclass(frozen=True)
class CurvePoint:
    """One line of a training log."""

    method: str
    variant: str
    step: str
    pretrain_seed: int | None
    update: int  # counted from the start of this step
    mlm_loss: float  # or a decoder's; in nats, without the other loss terms


@dataclass(frozen=True)
class MethodRole:
    name: str
    # "base" is never trained, "task_specific" starts afresh at each step, "continual" goes on.
    role: Literal["base", "task_specific", "continual"] = "continual"


@dataclass(frozen=True)
class Downstream:
    name: str
    step: str  # the step that its test set belongs to
    kind: str
    metric: str  # the one that the tables show
    after: list[str]  # the steps after which a continual method is fine-tuned on it
    train_step: str | None = None  # for temporal generalization: the step of its training set
    test_size: int | None = None  # None until the set has been prepared
    baseline: dict[str, float] = field(default_factory=dict)  # majority or label frequency
    note: str = ""
    forgotten: bool = False  # deleted before every model was fine-tuned on it


@dataclass(frozen=True)
class Variant:
    """What is planned at one sweep point. A sweep may change any of it."""

    name: str
    steps: list[str]  # trained in this run, in order
    methods: list[MethodRole]
    earlier_steps: list[str] = field(default_factory=list)  # those of `continue_from`, in order
    evaluate: list[str] = field(default_factory=list)  # scored, never trained on
    downstream: list[Downstream] = field(default_factory=list)
    forgotten: list[str] = field(default_factory=list)  # corpora deleted before every model was scored
    objective: str = MLM
    output: str = ""  # "embeddings" or "scores", for a model that came without an LM head
    thin_matrix: bool = False  # the models between the first and the last are scored on two steps each


@dataclass(frozen=True)
class Missing:
    """A job that is not done."""

    job: str
    state: str  # such as "waiting", "running" or "failed"


@dataclass(frozen=True)
class Summary:
    title: str
    model: str  # where the run started, in words
    variants: list[Variant]
    missing: list[Missing] = field(default_factory=list)
    devices: list[str] = field(default_factory=list)  # that pretraining ran on, each with its precision


@dataclass(frozen=True)
class Records:
    summary: Summary
    results: list[Result]
    costs: list[Cost] = field(default_factory=list)
    curves: list[CurvePoint] = field(default_factory=list)


def writing(run: Path) -> FileLock:
    """The lock to hold while writing: `lpt report` may be called while the run writes its own report."""
    return FileLock(run / ".report.lock")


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
