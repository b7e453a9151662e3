"""The tables of language-model loss: the paper's Table 2, and what follows from it."""

from __future__ import annotations

from functools import partial

from lpt_fairseq.evaluation.metrics import CLM, LOSS, OUTPUT_DRIFT, PERPLEXITY, Metric
from lpt_fairseq.report import measures
from lpt_fairseq.report.headings import Headings
from lpt_fairseq.report.scores import Scores
from lpt_fairseq.report.table import Cell, Column, Entry, Table, comparison_column, metric_column
from lpt_fairseq.runs.records import BASE, MethodRole

THIN_MATRIX = (
    "The matrix is thin: the models between the first and the last need be scored only on their own step and "
    "the next. So there is no backward transfer, and lines are dotted across gaps."
)


def loss_table(scores: Scores) -> Table:
    headings = Headings(scores.steps)
    columns = []
    for position, step in enumerate(scores.steps):
        models = scores.models_scored_on(step, scores.steps[position:])
        if scores.variant.thin_matrix:
            models = [model for model in models if model in (scores.model_after(step), scores.steps[-1])]
        for after in headings.models_to_show(models):
            entries: list[Entry | Cell] = []
            for method in scores.methods:
                if method.role == "task_specific" and after != step:  # each of its models serves one step
                    entries.append(Cell())
                else:
                    entries.append(_loss_entry(scores, method, after, step))
            columns.append(_loss_column(step, headings.after(after), entries))

    token = "predicted" if scores.variant.objective == CLM else "masked"
    notes = headings.notes() + _deletion_notes(scores, scores.steps)
    if len(scores.measured_steps) > 1 and scores.continual:
        columns.append(_forgetting_column(scores))
        notes.append("Forgetting: how far an earlier step's loss has risen by the end, on average.")
    if scores.variant.thin_matrix:
        notes.append(THIN_MATRIX)
    if scores.model_after(scores.steps[0]) == BASE:
        notes.append("For the steps of the earlier run, it is counted from the start of this one.")
    return Table(
        f"{scores.loss_name} (the paper's Table 2)",
        f"Nats per {token} token on each step's validation set; lower is better.",
        [method.name for method in scores.methods],
        columns,
        notes,
    )


def evaluate_table(scores: Scores) -> Table | None:
    headings = Headings(scores.steps)
    columns = []
    for corpus in scores.variant.evaluate:
        models = scores.models_scored_on(corpus, scores.variant.steps)
        for after in headings.models_to_show(models):
            entries = [_loss_entry(scores, method, after, corpus) for method in scores.methods]
            columns.append(_loss_column(corpus, headings.after(after), entries))
    if not columns:
        return None
    return Table(
        "Corpora that were never trained on",
        f"{scores.loss_name} in nats; lower is better.",
        [method.name for method in scores.methods],
        columns,
        headings.notes() + _deletion_notes(scores, scores.variant.evaluate),
    )


def perplexity_table(scores: Scores) -> Table | None:
    if scores.variant.objective != CLM:
        return None
    columns = _last_model_columns(scores, scores.methods, PERPLEXITY)
    caption = "Of each method's last model, on each validation set; lower is better."
    return Table("Perplexity", caption, [method.name for method in scores.methods], columns)


def output_drift_table(scores: Scores) -> Table | None:
    methods = [method for method in scores.methods if method.role != "base"]
    if not (scores.variant.output and methods):
        return None
    notes = (
        ["For embeddings, a drift d is a cosine of 1 - d²/2."]
        if scores.variant.output == "embeddings"
        else []
    )
    return Table(
        f"Drift of the {scores.variant.output}",
        "The last model's distance from the published one, as a share of the output's size; 0 is no change.",
        [method.name for method in methods],
        _last_model_columns(scores, methods, OUTPUT_DRIFT),
        notes,
    )


def _last_model_columns(scores: Scores, methods: list[MethodRole], metric: Metric) -> list[Column]:
    columns = []
    for corpus in [*scores.steps, *scores.variant.evaluate]:
        entries = [_loss_entry(scores, method, scores.steps[-1], corpus, metric.name) for method in methods]
        columns.append(metric_column("", corpus, entries, metric))
    return columns


def transfer_table(scores: Scores) -> Table | None:
    if len(scores.steps) < 2 or not scores.continual:
        return None
    rows = [(scores, method) for method in scores.continual]
    columns = _final_model_columns(rows)
    notes = _deletion_notes(scores, scores.steps)
    if len(scores.measured_steps) > 1 and not scores.variant.thin_matrix:
        backward = partial(measures.backward_transfer, deleted=scores.variant.forgotten)
        columns.append(_transfer_column(scores, "backward", backward, scores.steps))
        notes.append("Backward: the fall in an earlier step's loss, averaged over every later model.")
    if len(scores.variant.steps) > 1:
        # Only this run's steps: it is measured from the starting model, which has seen the earlier run's.
        columns.append(_transfer_column(scores, "forward", measures.forward_transfer, scores.variant.steps))
        notes.append("Forward: the fall in a step's loss before that step is trained on.")
    return Table(
        "Forgetting and transfer",
        "In nats. Lower is better for loss and forgetting, higher for transfer.",
        [method.name for method in scores.continual],
        columns,
        notes,
    )


def sweep_table(sweep: list[Scores]) -> Table | None:
    rows = []
    notes = []
    for scores in sweep:
        for method in scores.continual:
            rows.append((scores, method))
        for note in _deletion_notes(scores, scores.steps):
            if note not in notes:
                notes.append(note)
    if not rows:
        return None
    return Table(
        "All sweep points",
        f"{sweep[0].loss_name} in nats; lower is better.",
        [f"{method.name}, {scores.variant.name}" for scores, method in rows],
        _final_model_columns(rows),
        notes,
    )


def _deletion_notes(scores: Scores, corpora: list[str]) -> list[str]:
    names = ", ".join(name for name in corpora if name in scores.variant.forgotten)
    if not names:
        return []
    return [f"Deleted by lpt forget, so later models and their means leave it out: {names}."]


def _final_model_columns(rows: list[tuple[Scores, MethodRole]]) -> list[Column]:
    """The last model's loss on all steps and on the newest, and its forgetting if every row has one."""

    def column(group: str, label: str, measure: measures.Measure) -> Column:
        entries = [_measure_entry(scores, method, measure, scores.measured_steps) for scores, method in rows]
        return _loss_column(group, label, entries)

    columns = [
        column("final loss", "all steps", measures.final_loss),
        column("final loss", "newest", measures.adaptation),
    ]
    if all(len(scores.measured_steps) > 1 for scores, _ in rows):
        columns.append(column("", "forgetting", measures.forgetting))
    return columns


def _forgetting_column(scores: Scores) -> Column:
    entries: list[Entry | Cell] = []
    for method in scores.methods:
        if method.role == "continual":
            entries.append(_measure_entry(scores, method, measures.forgetting, scores.measured_steps))
        else:
            entries.append(Cell())
    return _loss_column("", "forgetting", entries)


def _transfer_column(scores: Scores, label: str, measure: measures.Measure, steps: list[str]) -> Column:
    entries = [_measure_entry(scores, method, measure, steps) for method in scores.continual]
    return comparison_column("transfer", label, entries, digits=LOSS.digits, higher_is_better=True)


def _loss_column(group: str, label: str, entries: list[Entry | Cell]) -> Column:
    return metric_column(group, label, entries, LOSS)


def _loss_entry(
    scores: Scores, method: MethodRole, after: str, corpus: str, metric: str | None = None
) -> Entry | Cell:
    if method.role == "task_specific" and after not in scores.variant.steps:
        return Cell()
    loss = scores.loss(method, after, corpus, metric)
    if loss is None and corpus in scores.variant.forgotten:
        return Cell()
    return Entry(loss, competes=method.role == "continual")


def _measure_entry(
    scores: Scores, method: MethodRole, measure: measures.Measure, steps: list[str]
) -> Entry | Cell:
    return Entry(scores.loss_measure(method, measure, steps), competes=True)
