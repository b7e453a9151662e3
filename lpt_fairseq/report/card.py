"""The part of a model card that tells how a run made the model. It has no text and no local path."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from lpt_fairseq.evaluation.metrics import DRIFTS, LOSS, Metric
from lpt_fairseq.jobs.train import Train
from lpt_fairseq.report import drift
from lpt_fairseq.report.markdown import escape
from lpt_fairseq.runs.copies import kept_text
from lpt_fairseq.runs.evidence import Evidence
from lpt_fairseq.runs.gate import Gate
from lpt_fairseq.runs.plan import Chain, Stage
from lpt_fairseq.runs.verdict import Verdict

Row = Sequence[str]


def history(
    evidence: Evidence, chain: Chain, last: Stage, objection: str | None, dataset: str | None, note: str
) -> str:
    """As Markdown. `objection` is why the export had to be forced, and `dataset` what it is fine-tuned on."""
    stages = chain.stages_behind(last)
    blocks = []
    if objection:
        blocks.append(f"**This export was forced.** The model {escape(objection)}.")
    if note:
        blocks.append(escape(note))
    if dataset:
        blocks.append(f"After the steps below it was fine-tuned on {escape(dataset)}.")

    blocks.append("## Training")
    if chain.start.steps:
        blocks.append(f"An earlier run trained it on {escape(', '.join(chain.start.steps))}. Then:")
    heading = ["Step", "Documents", "Tokens", "Updates", "Method", "Settings"]
    blocks.append(_table(heading, (_training(evidence, chain, stage) for stage in stages)))

    gate = Gate(evidence, chain, quick=True)
    blocks += ["## Losses", "In nats per token on validation text, with 95% intervals over documents."]
    heading = ["Step", "Before the step", "After the step", "Verdict of the gate"]
    blocks.append(_table(heading, (_step_losses(gate, stage) for stage in stages)))
    corpora = chain.start.steps | {stage.step: stage.data for stage in stages} | chain.evaluate
    rows = (
        [name, *(_loss(evidence, model, data) for model in (chain.start.model, last.model))]
        for name, data in corpora.items()
    )
    blocks.append(_table(["Corpus", "The starting model", "This model"], rows))

    blocks += _drift(evidence, chain, stages)

    measures = list(_other_measures(gate, stages))
    if measures:
        blocks += [
            "## Other measures",
            "With 95% intervals over each set's items. The change is paired, item by item. A step's own set "
            "is compared with the model before that step, and any other with the starting model.",
            _table(["Set", "Metric", "Before", "This model", "Change"], measures),
        ]

    blocks.append(f"## The gate at {escape(last.step)}")
    checks = Gate(evidence, chain).verdict(last).checks
    blocks.append("\n".join(f"- {escape(' '.join(str(check).split()))}" for check in checks))

    blocks += [
        "## Text that is still kept",
        "In the run's folder, when this was exported. None is in this one.",
    ]
    blocks.append(
        "\n".join(f"- {escape(name)}: {parts}" for name, parts in kept_text(evidence.jobs.run).items())
    )
    return "\n\n".join(blocks) + "\n"


def _training(evidence: Evidence, chain: Chain, stage: Stage) -> Row:
    corpus = evidence.jobs.folder(stage.data).result()
    job, result = evidence.jobs.get(stage.training, Train), evidence.jobs.folder(stage.training).result()
    as_run = replace(job, options=result.get("options", job.options))
    sizes = [f"{count:,}" for count in (corpus["documents"], corpus["tokens"], result["updates"])]
    settings = ", ".join(_settings(as_run))
    return [stage.step, *sizes, stage.method or chain.method, settings]


def _settings(job: Train) -> Iterator[str]:
    always = {key: job.options[key] for key in ("lr", "batch_size", "tokens_per_sample", "seed")}
    replay = {"replay_every": job.replay_every, "replay_share": job.replay_share}
    values: dict[str, Any] = always | job.options | job.loss_terms | replay
    for key, value in values.items():
        if isinstance(value, float):
            yield f"{key} {value:g}"
        elif value is not None:
            yield f"{key} {'(a path)' if '/' in str(value) else value}"
    yield from job.adaptations


def _step_losses(gate: Gate, stage: Stage) -> Row:
    losses = [_loss(gate.evidence, model, stage.data) for model in (gate.model_before(stage), stage.model)]
    return [stage.step, *losses, _outcome(gate.verdict(stage))]


def _outcome(verdict: Verdict) -> str:
    if not verdict.passed:
        return f"failed: {verdict.failures[0].finding}"
    unjudged = sum(check.mean is None for check in verdict.checks)
    outcome = "passed"
    if verdict.moved_back:
        outcome += f", once it was moved {verdict.moved_back:.0%} of the way back"
    if unjudged:
        outcome += f", with {unjudged} of {len(verdict.checks)} checks not made"
    return outcome


def _drift(evidence: Evidence, chain: Chain, stages: list[Stage]) -> list[str]:
    sample = chain.start.sample or ""
    measured = evidence.means(stages[-1].model, sample) or {}
    metrics = [metric for metric in DRIFTS if metric.name in measured]
    if not metrics:
        return []
    rows = []
    for stage in stages:
        figures = [_figure(evidence, stage.model, sample, metric) for metric in metrics]
        rows.append([stage.step, *figures])
    heading = ["After", *(f"On {DRIFTS[metric]}" for metric in metrics)]
    return [f"## {drift.TITLE}", f"{drift.meaning(metrics)} With 95% intervals.", _table(heading, rows)]


def _other_measures(gate: Gate, stages: list[Stage]) -> Iterator[Row]:
    evidence, start = gate.evidence, gate.chain.start
    earlier: dict[str | None, str] = dict.fromkeys([None, *start.steps], start.model)  # by the set's step
    earlier |= {stage.step: gate.model_before(stage) for stage in stages}
    for evaluated in evidence.variant.sets:
        if evaluated.step not in earlier:  # it belongs to a later step
            continue
        models = [earlier[evaluated.step], stages[-1].model]
        name = f"{evaluated.name}, of the step {evaluated.step}" if evaluated.step else evaluated.name
        for metric in evaluated.metrics:
            figures = [_figure(evidence, model, evaluated.data, metric) for model in models]
            old, new = (evidence.values(model, evaluated.data, metric.name) for model in models)
            change = f"{new.rise_from(old):+.{metric.digits}f}" if old and new else ""
            yield [name, f"{metric.name}, in {metric.unit}; {metric.direction}", *figures, change]


def _loss(evidence: Evidence, model: str, data: str) -> str:
    return _figure(evidence, model, data, replace(LOSS, name=evidence.loss))


def _figure(evidence: Evidence, model: str, data: str, metric: Metric) -> str:
    values, mean = evidence.values(model, data, metric.name), evidence.mean(model, data, metric.name)
    if values is not None:
        return f"{metric.interval(values):.{metric.digits}f}"
    return "not scored" if mean is None else f"{mean:.{metric.digits}f}"


def _table(heading: Row, rows: Iterable[Row]) -> str:
    lines = [heading, ["---"] * len(heading), *([escape(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
