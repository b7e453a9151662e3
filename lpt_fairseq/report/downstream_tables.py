"""The tables of fine-tuned scores: the paper's Tables 1, 3 and 4."""

from __future__ import annotations

from lpt_fairseq.report.headings import Headings
from lpt_fairseq.report.records import Downstream, MethodRole
from lpt_fairseq.report.scores import Scores
from lpt_fairseq.report.table import NOT_DONE, Cell, Column, Entry, Table, compared, number

DIGITS = 1
SMALL_TEST_SET = 500
SMALL_MARK, NOTE_MARK = "†", "‡"
METRIC_NAMES = {"macro_f1": "macro-F1", "micro_f1": "micro-F1", "lrap": "LRAP"}


def retention_table(scores: Scores) -> Table | None:
    tasks = _same_step_tasks(scores)
    tracked = [task for task in tasks if task.after != scores.steps[-1:]]
    if not tracked:
        return None
    headings = Headings(scores.steps)
    columns = [
        _column(scores, task, after, headings.after(after), first=position == 0)
        for task in tasks
        for position, after in enumerate(headings.shown(task.after))
    ]
    notes = [*headings.key(), _metrics(tasks)]
    # Forgetting needs two ends, which a task of an earlier run's step, or with its own `after`, may lack.
    tracked = [task for task in tracked if len({task.step, scores.steps[-1]} & set(task.after)) == 2]
    tracked = [task for task in tracked if not task.forgotten]
    if tracked and scores.continual:
        entries: list[Entry | Cell] = [
            Entry(scores.downstream_forgetting(method, tracked), rival=True)
            if method.role == "continual"
            else Cell()
            for method in _methods(scores)
        ]
        columns.append(compared("", "forgetting", [Cell(), *entries], digits=DIGITS, higher_is_better=False))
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
    if not tasks or (len(tasks) == 1 and len(tasks[0].after) > 1):  # Table 1 has said it all
        return None
    columns = [_column(scores, task, scores.steps[-1], _metric(task), first=True) for task in tasks]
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
            model = "" if task.after == scores.steps[-1:] else f", {headings.after(after)}"
            label = f"{task.train_step} → {task.step}{model}"
            columns.append(_column(scores, task, after, label, first=position == 0))
    return _table(
        "Temporal generalization (the paper's Table 4)",
        "Test scores on a later step, fine-tuned on an earlier one's examples.",
        scores,
        tasks,
        columns,
        [*headings.key(), _metrics(tasks)],
    )


def _is_temporal(task: Downstream) -> bool:
    return task.train_step not in (None, task.step)


def _same_step_tasks(scores: Scores) -> list[Downstream]:
    return [task for task in scores.variant.downstream if not _is_temporal(task)]


def _methods(scores: Scores) -> list[MethodRole]:
    """The starting model's losses are always scored, but it is fine-tuned only on request."""
    return [method for method in scores.methods if method in scores.variant.methods]


def _column(scores: Scores, task: Downstream, after: str, label: str, *, first: bool) -> Column:
    floor = task.baseline.get(task.metric)
    entries: list[Entry | Cell] = [Cell(NOT_DONE if floor is None else number(floor, DIGITS))]
    for method in _methods(scores):
        if method.role != "task_specific":
            entries.append(Entry(scores.downstream(method, after, task), method.role != "base"))
        elif first and task.step in scores.variant.steps:  # it has one model for the task
            entries.append(Entry(scores.downstream(method, task.step, task), rival=False))
        else:
            entries.append(Cell())
    if task.forgotten:
        entries = [Cell() if isinstance(entry, Entry) and not entry.estimate else entry for entry in entries]
    heading = task.name + SMALL_MARK * _is_small(task) + NOTE_MARK * bool(task.note)
    return compared(heading, label, entries, digits=DIGITS, higher_is_better=True)


def _is_small(task: Downstream) -> bool:
    return task.test_size is not None and task.test_size < SMALL_TEST_SET


def _metric(task: Downstream) -> str:
    return METRIC_NAMES.get(task.metric, task.metric)


def _metrics(tasks: list[Downstream]) -> str:
    names: dict[str, list[str]] = {}
    for task in tasks:
        names.setdefault(_metric(task), []).append(task.name)
    if len(names) == 1:
        return f"Scores are {_metric(tasks[0])}."
    return " ".join(f"In {metric}: {', '.join(sets)}." for metric, sets in names.items())


def _table(
    title: str,
    caption: str,
    scores: Scores,
    tasks: list[Downstream],
    columns: list[Column],
    notes: list[str],
) -> Table:
    floors = ("label frequency" if task.kind == "multilabel" else "majority" for task in tasks)
    rows = [" or ".join(dict.fromkeys(floors)), *(method.name for method in _methods(scores))]
    if small := [f"{task.name} ({task.test_size})" for task in tasks if _is_small(task)]:
        notes = [*notes, f"{SMALL_MARK} Under {SMALL_TEST_SET} test examples: {', '.join(small)}."]
    if deleted := [task.name for task in tasks if task.forgotten]:
        notes = [*notes, f"Deleted by lpt forget, so the blank cells can't be scored: {', '.join(deleted)}."]
    notes = [*notes, *(f"{NOTE_MARK} {task.name}: {task.note}" for task in tasks if task.note)]
    return Table(title, caption, rows, columns, notes)
