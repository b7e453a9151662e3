"""The table of the drift from the starting model, and the words that say what it is."""

from __future__ import annotations

from lpt_fairseq.evaluation.metrics import DRIFTS, END_OF_TURN, OUTPUT_DRIFT, Metric
from lpt_fairseq.report.headings import Headings
from lpt_fairseq.report.scores import Scores
from lpt_fairseq.report.table import Cell, Entry, Table, metric_column

TITLE = "Drift from the starting model"
AN_ESTIMATE = (
    "It is an estimate of what the model has lost, from text that the starting model wrote. "
    "It can miss a loss on text that the model seldom writes."
)


def drift_table(scores: Scores) -> Table | None:
    methods = [method for method in scores.methods if method.role != "base"]
    headings = Headings(scores.steps)
    columns = []
    for metric in scores.drift_metrics:
        for after in headings.models_to_show(scores.variant.steps):
            entries: list[Entry | Cell] = []
            for method in methods:
                estimate = scores.drift(method, after, metric)
                entries.append(Entry(estimate, competes=method.role == "continual") if estimate else Cell())
            columns.append(metric_column(DRIFTS[metric], headings.after(after), entries, metric))
    if not columns:
        return None
    return Table(
        TITLE, meaning(scores.drift_metrics), [method.name for method in methods], columns, headings.notes()
    )


def meaning(metrics: list[Metric]) -> str:
    if OUTPUT_DRIFT in metrics:
        return f"The distance of the outputs, as a share of their size; 0 is no change. {AN_ESTIMATE}"
    measure = "The KL divergence in nats per token"
    if END_OF_TURN in metrics:
        measure += ", and the rise in the loss of the token that ends a turn"
    return f"{measure}; 0 is no change. {AN_ESTIMATE}"
