"""The tables of fine-tuned scores: the paper's Tables 1, 3 and 4."""

from __future__ import annotations

from lpt_fairseq.evaluation.metrics import TEST_SCORE
from lpt_fairseq.report.headings import Headings
from lpt_fairseq.report.scores import Scores
from lpt_fairseq.report.table import (
    NOT_DONE,
    Cell,
    Column,
    Entry,
    Table,
    comparison_column,
    format_number,
    metric_column,
)
from lpt_fairseq.runs.records import Downstream, MethodRole

DIGITS = TEST_SCORE.digits
SMALL_TEST_SET = 500
SMALL_MARK, NOTE_MARK = "†", "‡"
METRIC_NAMES = {
    "macro_f1": "macro-F1",
    "micro_f1": "micro-F1",
    "lrap": "LRAP",
    "pearson": "Pearson",
    "spearman": "Spearman",
}


def retention_table(scores: Scores) -> Table | None:
    tasks = _same_step_tasks(scores)
    if all(task.after == scores.steps[-1:] for task in tasks):  # only the final model is fine-tuned
        return None
    headings = Headings(scores.steps)
    columns = []
    for task in tasks:
        for position, after in enumerate(headings.models_to_show(task.after)):
            columns.append(_score_column(scores, task, after, headings.after(after), first=position == 0))
    notes = [*headings.notes(), _metrics_note(tasks)]

    measurable = [task for task in tasks if _can_measure_forgetting(task, scores.steps[-1])]
    if measurable and scores.continual:
        columns.append(_forgetting_column(scores, measurable))
        notes.append("Forgetting: the points lost by the end, on average; lower is better.")
    return _table(
        "Knowledge retention (the paper's Table 1)",
        "Test scores, fine-tuned after the task's own step and after later ones.",
        scores,
        tasks,
        columns,
        notes,
    )


def adaptation_table(scores: Scores) -> Table | None:
    tasks = [task for task in _same_step_tasks(scores) if scores.steps[-1] in task.after]
    if not tasks:
        return None
    if len(tasks) == 1 and len(tasks[0].after) > 1:  # the retention table shows this column already
        return None
    columns = [
        _score_column(scores, task, scores.steps[-1], _metric_name(task), first=True) for task in tasks
    ]
    return _table(
        "The final model (the paper's Table 3)",
        "Test scores, fine-tuned at the end of the stream.",
        scores,
        tasks,
        columns,
        [],
    )


def temporal_table(scores: Scores) -> Table | None:
    tasks = [task for task in scores.variant.downstream if _is_temporal(task)]
    if not tasks:
        return None
    headings = Headings(scores.steps)
    columns = []
    for task in tasks:
        for position, after in enumerate(task.after):
            label = f"{task.train_step} → {task.step}"
            if task.after != scores.steps[-1:]:
                label += f", {headings.after(after)}"
            columns.append(_score_column(scores, task, after, label, first=position == 0))
    return _table(
        "Temporal generalization (the paper's Table 4)",
        "Test scores on a later step, fine-tuned on an earlier one's examples.",
        scores,
        tasks,
        columns,
        [*headings.notes(), _metrics_note(tasks)],
    )


def _is_temporal(task: Downstream) -> bool:
    return task.train_step not in (None, task.step)


def _same_step_tasks(scores: Scores) -> list[Downstream]:
    return [task for task in scores.variant.downstream if not _is_temporal(task)]


def _finetuned_methods(scores: Scores) -> list[MethodRole]:
    """The starting model's losses are always scored, but it is fine-tuned only on request."""
    return [method for method in scores.methods if method in scores.variant.methods]


def _can_measure_forgetting(task: Downstream, last_step: str) -> bool:
    """Forgetting needs a score after the task's own step and another after the last step.

    A task of an earlier run's step, or one with its own `after`, may lack either.
    """
    if task.forgotten or task.step == last_step:
        return False
    return task.step in task.after and last_step in task.after


def _forgetting_column(scores: Scores, tasks: list[Downstream]) -> Column:
    entries: list[Entry | Cell] = [Cell()]  # the baseline's row
    for method in _finetuned_methods(scores):
        if method.role == "continual":
            entries.append(Entry(scores.downstream_forgetting(method, tasks), competes=True))
        else:
            entries.append(Cell())
    return comparison_column("", "forgetting", entries, digits=DIGITS, higher_is_better=False)


def _score_column(scores: Scores, task: Downstream, after: str, label: str, *, first: bool) -> Column:
    """The baseline's score on a task, then each method's. `first` marks the first of the task's columns."""
    baseline = task.baseline.get(task.metric)
    entries: list[Entry | Cell] = [Cell(NOT_DONE if baseline is None else format_number(baseline, DIGITS))]
    for method in _finetuned_methods(scores):
        entries.append(_score_entry(scores, method, task, after, first=first))
    heading = task.name
    if _is_small(task):
        heading += SMALL_MARK
    if task.note:
        heading += NOTE_MARK
    return metric_column(heading, label, entries, TEST_SCORE)


def _score_entry(
    scores: Scores, method: MethodRole, task: Downstream, after: str, *, first: bool
) -> Entry | Cell:
    if method.role == "task_specific":
        # It has one model for the task, that of the task's own step, which is shown once.
        if not first or task.step not in scores.variant.steps:
            return Cell()
        after = task.step
    estimate = scores.downstream(method, after, task)
    if estimate is None and task.forgotten:
        return Cell()
    return Entry(estimate, competes=method.role == "continual")


def _is_small(task: Downstream) -> bool:
    return task.test_size is not None and task.test_size < SMALL_TEST_SET


def _metric_name(task: Downstream) -> str:
    return METRIC_NAMES.get(task.metric, task.metric)


def _metrics_note(tasks: list[Downstream]) -> str:
    names_by_metric: dict[str, list[str]] = {}
    for task in tasks:
        names_by_metric.setdefault(_metric_name(task), []).append(task.name)
    if len(names_by_metric) == 1:
        return f"Scores are {_metric_name(tasks[0])}."
    return " ".join(f"In {metric}: {', '.join(names)}." for metric, names in names_by_metric.items())


def _task_notes(tasks: list[Downstream]) -> list[str]:
    """The footnotes on small test sets and on deleted ones, and then each task's own."""
    notes = []
    small = [f"{task.name} ({task.test_size})" for task in tasks if _is_small(task)]
    if small:
        notes.append(f"{SMALL_MARK} Under {SMALL_TEST_SET} test examples: {', '.join(small)}.")
    deleted = [task.name for task in tasks if task.forgotten]
    if deleted:
        notes.append(f"Deleted by lpt forget, so the blank cells can't be scored: {', '.join(deleted)}.")
    for task in tasks:
        if task.note:
            notes.append(f"{NOTE_MARK} {task.name}: {task.note}")
    return notes


def _baseline_name(task: Downstream) -> str:
    return {"multilabel": "label frequency", "regression": "constant"}.get(task.kind, "majority")


def _table(
    title: str,
    caption: str,
    scores: Scores,
    tasks: list[Downstream],
    columns: list[Column],
    notes: list[str],
) -> Table:
    baselines = dict.fromkeys(_baseline_name(task) for task in tasks)  # each once, in order
    methods = [method.name for method in _finetuned_methods(scores)]
    rows = [" or ".join(baselines), *methods]
    return Table(title, caption, rows, columns, notes + _task_notes(tasks))
