"""Showing a plan: its steps, its size, what looks unwise, and for a dry run its commands."""

import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

from lpt_fairseq.corpora import hashes
from lpt_fairseq.corpora.summary import summary_table
from lpt_fairseq.data.stream import open_step
from lpt_fairseq.experiment import commands
from lpt_fairseq.experiment.estimate import Estimate
from lpt_fairseq.experiment.jobs import Job, JobFolder
from lpt_fairseq.experiment.methods import TERMS
from lpt_fairseq.experiment.plan import Plan

MANY_PASSES = 10
LARGE_MEMORY = 0.05  # of a corpus


def print_plan(console: Console, run: Path, plan: Plan, jobs: list[Job]) -> None:
    estimate = Estimate(run, plan)
    _print_steps(console, estimate)
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(job.kind for job in jobs).items())
    console.print(f"{len(plan.jobs)} jobs, {len(jobs)} to run: {kinds}.")
    tokens = sum(estimate.tokens(job) for job in jobs if job.kind == "train")
    kept, passing = sum(map(estimate.kept_bytes, jobs)), max(map(estimate.passing_bytes, jobs))
    console.print(
        f"About {tokens:,} tokens to pretrain on. About {kept / 1e9:,.2f} GB will stay on disk, "
        f"and each running step takes {passing / 1e9:,.2f} GB more."
    )
    free = shutil.disk_usage(
        next(folder for folder in (run, *run.absolute().parents) if folder.exists())
    ).free
    if kept + passing > free:
        console.print(f"Warning: the disk has only {free / 1e9:,.2f} GB free.")
    for job in jobs:
        if "hub" in job.settings and not estimate.weights(job):
            console.print(
                f"Warning: the hub didn't describe {job.settings['hub']}, so weights aren't counted."
            )
    console.print()


def print_prepared(console: Console, run: Path, plan: Plan) -> None:
    """What preparation counted, and the steps again, now with their true sizes."""
    prepared = [
        JobFolder(run, name)
        for name, job in plan.jobs.items()
        if "content" in job.settings and job.kind == "prepare"
    ]
    if prepared:
        console.print(summary_table([open_step(folder.stream) for folder in prepared]), soft_wrap=False)
    _print_steps(console, Estimate(run, plan))
    console.print()


def print_commands(run: Path, plan: Plan, jobs: list[Job], ranks: int) -> None:
    estimate = Estimate(run, plan)
    print("# These are run from the run's folder, once their inputs are done.")
    for job in jobs:
        if job.kind == "train":
            data = plan.jobs[job.inputs["data"]].settings
            examples = data.get("reading", {}).get("examples", "packed") if "data_bin" in data else None
            guessed = (
                "" if "updates" in job.settings else " (one pass: its updates are counted when it starts)"
            )
            argv = commands.train_argv(job, estimate.updates(job), ranks, examples)
            print(f"\n# {job.label}{guessed}\n{commands.as_shell(argv)}")
        elif job.kind == "finetune":
            print(f"\n# {job.label}\n{commands.as_shell(commands.finetune_command(job))}")
    print()


def _print_steps(console: Console, estimate: Estimate) -> None:
    table = Table("step", "tokens", "updates", "batch", "passes", box=None, pad_edge=False)
    for column in table.columns[1:]:
        column.justify = "right"
    rows: dict[tuple[str, ...], None] = {}
    for job in estimate.plan.jobs.values():
        if job.kind == "train":
            corpus = estimate.corpora[job.inputs["data"]]
            about = "~" if corpus.is_guess else ""
            updates = f"{'' if 'updates' in job.settings else about}{estimate.updates(job):,}"
            batch = f"{commands.train_options(job)['global_batch_size']:,}"
            rows[
                job.settings["step"],
                f"{about}{corpus.tokens:,}",
                updates,
                batch,
                f"{about}{estimate.passes(job):,.2f}",
            ] = None
    for row in rows:
        table.add_row(*row)
    if rows:
        console.print(table)
    for warning in dict.fromkeys(warnings(estimate)):
        console.print(f"Warning: {warning}")


def warnings(estimate: Estimate) -> Iterator[str]:
    plan = estimate.plan
    for job in plan.jobs.values():
        if job.kind == "train" and estimate.passes(job) > MANY_PASSES:
            yield (
                f"{job.settings['step']} is read about {estimate.passes(job):,.0f} times, so the model may "
                "learn it by heart. Lower its `updates`."
            )
        elif job.kind == "memory":
            examples = estimate.corpora[job.inputs["data"]].examples(job.settings["length"])
            name = plan.jobs[job.inputs["data"]].settings["name"]
            if (share := job.settings["size"] / examples) > LARGE_MEMORY:
                yield (
                    f"the memory could hold about {min(share, 1):.0%} of {name}, "
                    "which flatters replay: the paper's holds 0.3%. See replay.size."
                )
    for chain in plan.chains:
        if chain.start.steps and not chain.start.memory and chain.stages and chain.stages[0].memory:
            yield f"continue_from has no memory, so {chain.method} can't replay the earlier steps."
        if chain.start.steps and chain.stages:
            for term in _without_a_past(plan, plan.jobs[chain.stages[0].model]):
                yield f"continue_from was trained without {term}, so it won't protect the earlier steps."
    yield from _overlaps(estimate.run, plan)


def _without_a_past(plan: Plan, job: Job) -> list[str]:
    """The terms of a continued run's first job that need a state which the earlier run didn't gather."""
    start = JobFolder.at(Path(plan.jobs[job.inputs["model"]].extras["path"]))
    terms = [name for name in job.settings.get("loss_terms", {}) if TERMS[name].waits_a_step]
    if not (terms and start.done):
        return []
    return [name for name in terms if name not in start.job().settings.get("loss_terms", {})]


def _overlaps(run: Path, plan: Plan) -> Iterator[str]:
    """An `evaluate` corpus is kept as it is, so that a new step changes none of its old scores."""
    prepared = {
        name: open_step(JobFolder(run, name).stream)
        for name, job in plan.jobs.items()
        if job.kind == "prepare" and "content" in job.settings and JobFolder(run, name).done
    }
    for name, step in prepared.items():
        if plan.jobs[name].settings.get("validation_only"):
            scored = np.load(step.folder / f"hashes-{hashes.RESERVED}.npy")
            if shared := hashes.among(scored, list(prepared.values()), hashes.TRAINED).sum():
                yield f"the stream trains on {shared} of the {len(scored)} scored documents of {step.name}."
