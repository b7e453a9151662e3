"""What each method's pretraining cost."""

from __future__ import annotations

from collections import defaultdict
from statistics import fmean

from rich.filesize import decimal

from lpt_fairseq.report.scores import Scores
from lpt_fairseq.report.table import NOT_DONE, Cell, Column, Table
from lpt_fairseq.runs.records import Cost, MethodRole, Variant

LABELS = ["time", "tokens", "tokens/s", "peak memory", "stored"]


def cost_table(scores: Scores, costs: list[Cost], devices: list[str]) -> Table | None:
    methods = [method for method in scores.methods if method.role != "base"]
    if not methods:
        return None
    rows = [_row(method, scores.variant, costs) for method in methods]
    columns = []
    for index, label in enumerate(LABELS):
        columns.append(Column("", label, [Cell(row[index]) for row in rows]))
    notes = ["Stored: the weights, memory and teacher that must be kept at the end."]
    if devices:
        notes.append(f"Device and precision: {'; '.join(devices)}.")
    return Table(
        "Cost of pretraining",
        "Over all steps. A step that methods share counts for each of them.",
        [method.name for method in methods],
        columns,
        notes,
    )


def _row(method: MethodRole, variant: Variant, costs: list[Cost]) -> list[str]:
    """A text for each of LABELS."""
    runs = _finished_runs(method, variant, costs)
    if not runs:
        return [NOT_DONE] * len(LABELS)
    seconds = fmean(sum(cost.seconds for cost in run) for run in runs)
    tokens = fmean(sum(cost.tokens for cost in run) for run in runs)
    peak_memory = max(cost.peak_memory_bytes for run in runs for cost in run)
    if method.role == "task_specific":  # it keeps a model for every step
        stored = sum(cost.stored_bytes for cost in runs[0])
    else:
        stored = sum(cost.stored_bytes for cost in runs[0][-1:])
    speed = _count(tokens / seconds) if seconds else ""
    return [_duration(seconds), _count(tokens), speed, decimal(peak_memory), decimal(stored)]


def _finished_runs(method: MethodRole, variant: Variant, costs: list[Cost]) -> list[list[Cost]]:
    """For each pretraining seed that has finished every step, its costs in the order of the steps."""
    by_seed: dict[int | None, dict[str, Cost]] = defaultdict(dict)
    for cost in costs:
        if cost.method == method.name and cost.variant == variant.name:
            by_seed[cost.pretrain_seed][cost.step] = cost
    runs = []
    for by_step in by_seed.values():
        if all(step in by_step for step in variant.steps):
            runs.append([by_step[step] for step in variant.steps])
    return runs


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.1f} min"
    return f"{seconds / 3600:.1f} h"


def _count(count: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if count >= size:
            return f"{count / size:.1f} {suffix}"
    return f"{count:.0f}"
