"""The tables of masked-LM loss: the paper's Table 2, and what follows from it."""

from __future__ import annotations

from functools import partial

from lpt_fairseq.report import measures
from lpt_fairseq.report.headings import Headings
from lpt_fairseq.report.records import BASE, MethodRole
from lpt_fairseq.report.scores import Scores
from lpt_fairseq.report.table import Cell, Column, Entry, Table, compared

DIGITS = 3


def loss_table(scores: Scores) -> Table:
    headings = Headings(scores.steps)
    columns = []
    for position, step in enumerate(scores.steps):
        for after in headings.shown(scores.models_scored_on(step, scores.steps[position:])):
            entries = [
                _loss(scores, method, after, step)
                if method.role != "task_specific" or after == step
                else Cell()
                for method in scores.methods
            ]
            columns.append(_column(step, headings.after(after), entries))
    notes = [*headings.key(), *_deleted(scores, scores.steps)]
    if len(scores.measured) > 1 and scores.continual:
        entries = [
            _measure(scores, method, measures.forgetting) if method.role == "continual" else Cell()
            for method in scores.methods
        ]
        columns.append(_column("", "forgetting", entries))
        notes.append("Forgetting: how far an earlier step's loss has risen by the end, on average.")
    if scores.model_after(scores.steps[0]) == BASE:
        notes.append("For the steps of the earlier run, it is counted from the start of this one.")
    return Table(
        "Masked-LM loss (the paper's Table 2)",
        "Nats per masked token on each step's validation set; lower is better.",
        [method.name for method in scores.methods],
        columns,
        notes,
    )


def evaluate_table(scores: Scores) -> Table | None:
    headings = Headings(scores.steps)
    columns = [
        _column(
            corpus,
            headings.after(after),
            [_loss(scores, method, after, corpus) for method in scores.methods],
        )
        for corpus in scores.variant.evaluate
        for after in headings.shown(scores.models_scored_on(corpus, scores.variant.steps))
    ]
    if not columns:
        return None
    return Table(
        "Corpora that were never trained on",
        "Masked-LM loss in nats; lower is better.",
        [method.name for method in scores.methods],
        columns,
        [*headings.key(), *_deleted(scores, scores.variant.evaluate)],
    )


def transfer_table(scores: Scores) -> Table | None:
    if len(scores.steps) < 2 or not scores.continual:
        return None
    rows = [(scores, method) for method in scores.continual]
    columns = _outcome(rows)
    notes = _deleted(scores, scores.steps)
    transfers: list[tuple[str, measures.Measure, list[str]]] = []
    if len(scores.measured) > 1:
        backward = partial(measures.backward_transfer, deleted=scores.variant.forgotten)
        transfers.append(("backward", backward, scores.steps))
        notes.append("Backward: the fall in an earlier step's loss, averaged over every later model.")
    if len(scores.variant.steps) > 1:
        # It is measured from the starting model, which has seen the earlier run's steps.
        transfers.append(("forward", measures.forward_transfer, scores.variant.steps))
        notes.append("Forward: the fall in a step's loss before that step is trained on.")
    for label, measure, steps in transfers:
        entries = [_measure(scores, method, measure, steps) for method in scores.continual]
        columns.append(compared("transfer", label, entries, digits=DIGITS, higher_is_better=True))
    return Table(
        "Forgetting and transfer",
        "In nats. Lower is better for loss and forgetting, higher for transfer.",
        [method.name for method in scores.continual],
        columns,
        notes,
    )


def sweep_table(sweep: list[Scores]) -> Table | None:
    rows = [(scores, method) for scores in sweep for method in scores.continual]
    if not rows:
        return None
    return Table(
        "All sweep points",
        "Masked-LM loss in nats; lower is better.",
        [f"{method.name}, {scores.variant.name}" for scores, method in rows],
        _outcome(rows),
        list(dict.fromkeys(note for scores in sweep for note in _deleted(scores, scores.steps))),
    )


def _deleted(scores: Scores, corpora: list[str]) -> list[str]:
    names = ", ".join(name for name in corpora if name in scores.variant.forgotten)
    return [f"Deleted by lpt forget, so later models and their means leave it out: {names}."] if names else []


def _outcome(rows: list[tuple[Scores, MethodRole]]) -> list[Column]:
    shown = [
        ("final loss", "all steps", measures.final_loss),
        ("final loss", "newest", measures.adaptation),
    ]
    if all(len(scores.measured) > 1 for scores, _ in rows):
        shown.append(("", "forgetting", measures.forgetting))
    return [
        _column(group, label, [_measure(scores, method, measure) for scores, method in rows])
        for group, label, measure in shown
    ]


def _loss(scores: Scores, method: MethodRole, after: str, corpus: str) -> Entry | Cell:
    if method.role == "task_specific" and after not in scores.variant.steps:
        return Cell()
    loss = scores.mlm_loss(method, after, corpus)
    if loss is None and corpus in scores.variant.forgotten:
        return Cell()
    return Entry(loss, rival=method.role == "continual")


def _measure(
    scores: Scores, method: MethodRole, measure: measures.Measure, steps: list[str] | None = None
) -> Entry | Cell:
    return Entry(scores.mlm_measure(method, measure, steps or scores.measured), rival=True)


def _column(group: str, label: str, entries: list[Entry | Cell]) -> Column:
    return compared(group, label, entries, digits=DIGITS, higher_is_better=False)
