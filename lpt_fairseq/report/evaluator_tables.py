"""The table of an `evaluate` entry that has a `kind`. It knows only the evaluator's metrics."""

from lpt_fairseq.report.headings import Headings
from lpt_fairseq.report.scores import Scores
from lpt_fairseq.report.table import Cell, Entry, Table, metric_column
from lpt_fairseq.runs.records import EvaluatedSet


def evaluator_table(scores: Scores, evaluated: EvaluatedSet) -> Table:
    headings = Headings(scores.steps)
    models = scores.variant.steps
    if evaluated.step in models:
        models = evaluated.scored_after(models)
    columns = []
    for metric in evaluated.metrics:
        for after in headings.models_to_show(models):
            entries: list[Entry | Cell] = []
            for method in scores.methods:
                estimate = scores.evaluated(method, after, evaluated, metric.name)
                if estimate is None and evaluated.step and method.role != "continual":
                    entries.append(Cell())
                else:
                    entries.append(Entry(estimate, competes=method.role == "continual"))
            columns.append(metric_column(metric.name, headings.after(after), entries, metric))
    owner = f", of the step {evaluated.step}" if evaluated.step else ""
    return Table(
        f"{evaluated.name} ({evaluated.kind}{owner})",
        " ".join(f"{metric.name} is in {metric.unit}; {metric.direction}." for metric in evaluated.metrics),
        [method.name for method in scores.methods],
        columns,
        headings.notes(),
    )
