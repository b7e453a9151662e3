"""Putting a run's steps to the gate: for `lpt check`, and for the warnings of `lpt run`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from lpt_fairseq.errors import LptError
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.review.evidence import Evidence
from lpt_fairseq.review.gate import Gate
from lpt_fairseq.review.verdict import Verdict
from lpt_fairseq.runs.ledger import Ledger
from lpt_fairseq.runs.plan import Chain, Plan

MAX_FLAGGED = 10


def check_step(
    run: Path,
    step: str | None = None,
    method: str | None = None,
    variant: str | None = None,
    seed: int | None = None,
) -> Verdict:
    """Of every method, variant and seed that is not chosen."""
    plan = Plan.load(run)
    chains = [chain for chain in plan.chains_with(method, variant, seed) if chain.stages]
    if not chains:
        plan.find(method, step, variant, seed)  # which says what the run has
    notes = []
    if step is None and plan.on_trial:
        if len(chains[0].stages) == 1:
            step = plan.on_trial
        else:
            notes.append(f"The later step {plan.on_trial} has not been accepted. Name it to see why.")

    checks = []
    for chain in chains:
        _, stage = plan.find(chain.method, step, chain.variant, chain.seed)
        if not JobFolder(run, stage.model).done:
            raise LptError(f"The job `{plan.jobs[stage.model].label}` is not done. See `lpt status {run}`.")
        verdict = Gate(Evidence(run, plan, chain.variant, may_compute=True), chain).verdict(stage)
        model = _in_words(chain, chains) if len(chains) > 1 else ""
        checks += [replace(check, model=model) for check in verdict.checks]
    return Verdict(stage.step, checks, tuple(notes))


def recorded_rejection(run: Path, step: str | None) -> Verdict | None:
    """The verdict on a step that was rejected, once the run has gone on without it."""
    ledger = Ledger.load(run)
    attempt = ledger.last_rejected_as(step or "")
    if attempt is None or any(chain.stage(attempt.step) for chain in Plan.load(run).chains):
        return None
    return Verdict.from_json(attempt.verdict)


def gate_warnings(run: Path, plan: Plan) -> list[str]:
    warnings = list(_failed_steps(run, plan))
    if len(warnings) > MAX_FLAGGED:
        warnings[MAX_FLAGGED:] = [f"{len(warnings) - MAX_FLAGGED} more steps fail it. See `lpt check`."]
    return warnings


def _failed_steps(run: Path, plan: Plan) -> Iterator[str]:
    """By the scores that the run holds."""
    evidence = {each.name: Evidence(run, plan, each.name, may_compute=False) for each in plan.variants}
    for chain in plan.chains:
        gate = Gate(evidence[chain.variant], chain, quick=True)
        for stage in chain.stages:
            failures = gate.verdict(stage).failures
            if failures:
                model = _in_words(chain, plan.chains)
                yield f"{model} fails the gate at {stage.step}: {failures[0].finding}."


def _in_words(chain: Chain, among: list[Chain]) -> str:
    has_other_seeds = any(other.seed != chain.seed for other in among)
    return ", ".join(filter(None, [chain.method, chain.variant, f"seed {chain.seed}" * has_other_seeds]))
