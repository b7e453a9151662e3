"""The table of an `evaluate` entry that has a `kind`. It knows only the evaluator's metrics."""

from lpt_fairseq.report.headings import Headings
from lpt_fairseq.report.scores import Scores
from lpt_fairseq.report.table import Cell, Entry, Table, metric_column
from lpt_fairseq.runs.records import EvaluatedSet


def evaluator_table(scores: Scores, evaluated: EvaluatedSet) -> Table:
    headings = Headings(scores.steps)
    columns = []
    for metric in evaluated.metrics:
        for after in headings.models_to_show(scores.variant.steps):
            entries: list[Entry | Cell] = []
            for method in scores.methods:
                estimate = scores.evaluated(method, after, evaluated, metric.name)
                entries.append(Entry(estimate, competes=method.role == "continual"))
            columns.append(metric_column(metric.name, headings.after(after), entries, metric))
    return Table(
        f"{evaluated.name} ({evaluated.kind})",
        " ".join(f"{metric.name} is in {metric.unit}; {metric.direction}." for metric in evaluated.metrics),
        [method.name for method in scores.methods],
        columns,
        headings.notes(),
    )
