"""What preparation shows while it runs, and when it is done."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import rich.progress
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lpt_fairseq.data.stream import Step

Progress = Callable[[str, int, int | None], None]  # the stage, documents done, and their total if known
LOG_SECONDS = 30


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar in a terminal, and a line now and then in a log. It has no thread: workers are forked."""
    console = Console(stderr=True)
    bar = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TextColumn("{task.completed:,} documents"),
        rich.progress.TimeRemainingColumn(),
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
    )
    shown = time.monotonic()

    def report(stage: str, done: int, total: int | None) -> None:
        nonlocal shown
        is_new = not bar.tasks or bar.tasks[0].description != stage
        if is_new:
            for task in bar.task_ids:
                bar.remove_task(task)
            bar.add_task(stage, total=total)
        bar.update(bar.task_ids[0], completed=done)
        if is_new or time.monotonic() - shown > (0.1 if console.is_terminal else LOG_SECONDS):
            shown = time.monotonic()
            bar.refresh()
            if not console.is_terminal:
                console.print(Text(f"{stage}: {done:,} documents" if done else stage))

    with bar:
        yield report


def counted(skipped: dict[str, int]) -> str:
    return "; ".join(f"{reason}: {count:,}" for reason, count in skipped.items() if count)


def counted_pages(pages: dict[str, int]) -> str:
    states = ", ".join(f"{count:,} {state}" for state, count in pages.items())
    return f"{sum(pages.values()):,} pages: {states}"


def summary_table(steps: Sequence[Step]) -> Table:
    """A row for each step. What was skipped, and why, stands below."""
    rows = [_cells(step) for step in steps]
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, caption_justify="left")
    table.add_column("step", overflow="fold")
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    remarks = []
    for step, row in zip(steps, rows, strict=True):
        table.add_row(Text(step.name), *(row.get(heading, "") for heading in headings))
        if "pages" in step.info:
            remarks.append(f"{step.name} has {counted_pages(step.info['pages'])}")
        if skipped := step.info.get("skipped"):
            remarks.append(f"{step.name} skipped: {counted(skipped)}")
        remarks += step.info.get("notes", [])
    table.caption = Text("\n".join(dict.fromkeys(remarks))) if remarks else None
    return table


def _cells(step: Step) -> dict[str, str]:
    """By heading. The rarer counts are left out at 0, so that a terminal has room for the names."""
    info = step.info
    cells = {
        "documents": f"{sum(shard.documents for shard in step.train):,}",
        "tokens": f"{sum(shard.tokens for shard in step.train):,}",
        "validation\ntokens": f"{step.valid.tokens if step.valid else 0:,}",
    }
    if "duplicates" in info:  # a data-bin has no such counts
        cells |= {"<unk>": f"{info['unknown_share']:.2%}", "duplicates": f"{info['duplicates']:,}"}
        rarer = {"held out": info["held_out"], "skipped": sum(info.get("skipped", {}).values())}
        cells |= {heading: f"{count:,}" for heading, count in rarer.items() if count}
    return cells
