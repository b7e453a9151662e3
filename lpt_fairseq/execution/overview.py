"""Showing a plan: its steps, its size, what looks unwise, and for a dry run its commands."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from rich.console import Console
from rich.table import Table

from lpt_fairseq.corpora.summary import summary_table
from lpt_fairseq.files import free_bytes
from lpt_fairseq.jobs.base import Job, JobSet
from lpt_fairseq.jobs.folder import as_shell
from lpt_fairseq.jobs.prepare import prepared_steps
from lpt_fairseq.jobs.train import Train
from lpt_fairseq.runs.plan import Plan


def print_plan(console: Console, jobs: JobSet, plan: Plan, to_run: list[Job]) -> None:
    _print_steps(console, jobs, plan)
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(job.kind for job in to_run).items())
    console.print(f"{len(plan.jobs)} jobs, {len(to_run)} to run: {kinds}.")

    tokens = sum(job.tokens(jobs) for job in to_run)
    kept, temporary = disk_bytes(jobs, to_run)
    console.print(
        f"About {tokens:,} tokens to pretrain on. About {kept / 1e9:,.2f} GB will stay on disk, "
        f"and each running step takes {temporary / 1e9:,.2f} GB more."
    )
    memory = max((job.memory_bytes for job in to_run), default=0)
    if memory:
        console.print(f"Training takes about {memory / 1e9:,.1f} GB of memory on each rank.")
    free = free_bytes(jobs.run)
    if kept + temporary > free:
        console.print(f"Warning: the disk has only {free / 1e9:,.2f} GB free.")
    console.print()


def disk_bytes(jobs: JobSet, to_run: list[Job]) -> tuple[int, int]:
    """Those that will stay, and the most that one job needs while it runs."""
    kept = sum(job.kept_bytes(jobs) for job in to_run)
    return kept, max((job.temporary_bytes(jobs) for job in to_run), default=0)


def print_choices(console: Console, plan: Plan, to_run: list[Job]) -> None:
    """Each setting of the steps that are to be trained, with its reason."""
    names = {job.name for job in to_run}
    every_step: dict[str, None] = {}
    users: dict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)  # by key, value and reason
    for chain in plan.chains:
        for stage in chain.stages:
            if stage.model not in names:
                continue
            step = f"{chain.method} {stage.step}"
            every_step[step] = None
            for key, choice in stage.choices.items():
                value = "known later" if choice.value is None else str(choice.value)
                users[key, value, choice.reason][step] = None

    table = Table("setting", "value", "why", "for", box=None, pad_edge=False)
    for row, steps in sorted(users.items(), key=lambda item: item[0][0]):
        table.add_row(*row, "every step" if len(steps) == len(every_step) else ", ".join(steps))
    if table.rows:
        console.print(table, soft_wrap=False)
        console.print()


def print_prepared(console: Console, jobs: JobSet, plan: Plan, with_steps: bool = True) -> None:
    """What preparation counted, and the steps again, now with their true sizes."""
    steps = [step for step in prepared_steps(jobs) if plan.on_trial in (None, step.name)]
    if steps:
        console.print(summary_table(steps), soft_wrap=False)
    if with_steps:
        _print_steps(console, jobs, plan)
        console.print()


def print_commands(console: Console, jobs: JobSet, to_run: list[Job], ranks: int) -> None:
    console.print("# These are run from the run's folder, once their inputs are done.")
    remarks: dict[str, list[str]] = defaultdict(list)
    for training in jobs.of_kind(Train):
        if training.updates is None:
            remarks[training.name].append(" (its updates are counted when it starts)")
        if training.lr_per_tolerance and not jobs.folder(str(training.sample)).done:
            remarks[training.name].append(
                " (its rate will follow the model's tolerance, once that is measured)"
            )
    for job in to_run:
        argv = job.command(jobs, ranks)
        if argv is not None:
            console.out(f"\n# {job.label}{''.join(remarks[job.name])}\n{as_shell(argv)}")
    console.print()


def _print_steps(console: Console, jobs: JobSet, plan: Plan) -> None:
    table = Table("step", "tokens", "updates", "batch", "passes", box=None, pad_edge=False)
    for column in table.columns[1:]:
        column.justify = "right"
    shown = [job for job in jobs.of_kind(Train) if plan.on_trial in (None, job.step)]
    for row in dict.fromkeys(_step_row(job, jobs) for job in shown):
        table.add_row(*row)
    if table.rows:
        console.print(table)
    for warning in dict.fromkeys(_warnings(jobs, plan)):
        console.print(f"Warning: {warning}")


def _step_row(job: Train, jobs: JobSet) -> tuple[str, ...]:
    size = job.corpus_size(jobs)
    about = "~" if size.is_guess else ""
    updates = f"{job.updates:,}" if job.updates else f"{about}{job.expected_updates(jobs):,}"
    return (
        job.step,
        f"{about}{size.tokens:,}",
        updates,
        f"{job.as_expected(jobs).whole_batch:,}",
        f"{about}{job.epochs(jobs):,.2f}",
    )


def _warnings(jobs: JobSet, plan: Plan) -> Iterator[str]:
    for job in plan.jobs.values():
        yield from job.warnings(jobs)
    for chain in plan.chains:
        replays = bool(chain.stages and chain.stages[0].memory)
        if replays and chain.start.steps and not chain.start.memory:
            yield f"continue_from has no memory, so {chain.method} can't replay the earlier steps."
