"""A report's sections and tables, before they are rendered for the terminal, Markdown, LaTeX or HTML."""

from __future__ import annotations

from dataclasses import dataclass

from lpt_fairseq.report.best import best_table
from lpt_fairseq.report.cost_table import cost_table
from lpt_fairseq.report.downstream_tables import adaptation_table, retention_table, temporal_table
from lpt_fairseq.report.drift import drift_table
from lpt_fairseq.report.evaluator_tables import evaluator_table
from lpt_fairseq.report.loss_tables import (
    evaluate_table,
    loss_table,
    output_drift_table,
    perplexity_table,
    sweep_table,
    transfer_table,
)
from lpt_fairseq.report.scores import Scores
from lpt_fairseq.report.table import Table
from lpt_fairseq.runs.records import Missing, Records

MAX_JOBS_NAMED = 3  # for each state; `lpt status` lists them all


@dataclass(frozen=True)
class Section:
    title: str  # empty without a sweep
    tables: list[Table]
    scores: Scores | None = None  # None for the overview of a sweep


@dataclass(frozen=True)
class Contents:
    title: str
    model: str
    missing: list[str]  # sentences; none for a finished run
    sections: list[Section]


def contents(records: Records) -> Contents:
    summary = records.summary
    sweep = [Scores(variant, records.results) for variant in summary.variants]
    sections = [_section(scores, records) for scores in sweep]
    if len(sweep) > 1:
        overview = [table for table in (best_table(sweep), sweep_table(sweep)) if table]
        if overview:
            sections.insert(0, Section("Sweep", overview))
    return Contents(summary.title, summary.model, _describe_missing(summary.missing), sections)


def _section(scores: Scores, records: Records) -> Section:
    tables = [
        loss_table(scores),
        drift_table(scores),
        evaluate_table(scores),
        *(evaluator_table(scores, evaluated) for evaluated in scores.variant.sets),
        perplexity_table(scores),
        output_drift_table(scores),
        transfer_table(scores),
        retention_table(scores),
        adaptation_table(scores),
        temporal_table(scores),
        cost_table(scores, records.costs, records.summary.devices),
    ]
    return Section(scores.variant.name, [table for table in tables if table], scores)


def _describe_missing(jobs: list[Missing]) -> list[str]:
    if not jobs:
        return []
    names_by_state: dict[str, list[str]] = {}
    for job in jobs:
        names_by_state.setdefault(job.state, []).append(job.job)
    sentences = ["This run is unfinished; lpt status has the details."]
    for state, names in names_by_state.items():
        listed = "; ".join(names[:MAX_JOBS_NAMED])
        if len(names) > MAX_JOBS_NAMED:
            listed += f" and {len(names) - MAX_JOBS_NAMED} more"
        sentences.append(f"{len(names)} {state}: {listed}.")
    return sentences
