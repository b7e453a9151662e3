"""What each method's pretraining cost."""

from __future__ import annotations

from collections import defaultdict
from statistics import fmean

from rich.filesize import decimal

from lpt_fairseq.report.records import Cost, MethodRole, Variant
from lpt_fairseq.report.scores import Scores
from lpt_fairseq.report.table import NOT_DONE, Cell, Column, Table

LABELS = ["time", "tokens", "tokens/s", "peak memory", "stored"]


def cost_table(scores: Scores, costs: list[Cost]) -> Table | None:
    methods = [method for method in scores.methods if method.role != "base"]
    if not methods:
        return None
    rows = [_row(method, scores.variant, costs) for method in methods]
    return Table(
        "Cost of pretraining",
        "Over all steps. A step that methods share counts for each of them.",
        [method.name for method in methods],
        [Column("", label, [Cell(row[i]) for row in rows]) for i, label in enumerate(LABELS)],
        ["Stored: the weights, memory and teacher that must be kept at the end."],
    )


def _row(method: MethodRole, variant: Variant, costs: list[Cost]) -> list[str]:
    by_seed: dict[int | None, dict[str, Cost]] = defaultdict(dict)
    for cost in costs:
        if (cost.method, cost.variant) == (method.name, variant.name):
            by_seed[cost.pretrain_seed][cost.step] = cost
    runs = [
        [run[step] for step in variant.steps] for run in by_seed.values() if run.keys() >= set(variant.steps)
    ]
    if not runs:
        return [NOT_DONE] * len(LABELS)
    seconds = fmean(sum(cost.seconds for cost in run) for run in runs)
    tokens = fmean(sum(cost.tokens for cost in run) for run in runs)
    kept = runs[0] if method.role == "task_specific" else runs[0][-1:]
    return [
        _duration(seconds),
        _count(tokens),
        _count(tokens / seconds) if seconds else "",
        decimal(max(cost.peak_memory_bytes for run in runs for cost in run)),
        decimal(sum(cost.stored_bytes for cost in kept)),
    ]


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _count(count: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if count >= size:
            return f"{count / size:.1f} {suffix}"
    return f"{count:.0f}"
