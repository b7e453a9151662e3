"""Putting a run's steps to the gate: for `lpt check`, and for the warnings of `lpt run`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from lpt_fairseq.errors import LptError
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.runs.evidence import Evidence
from lpt_fairseq.runs.gate import Gate
from lpt_fairseq.runs.history import History, load_plan
from lpt_fairseq.runs.plan import Chain, Plan
from lpt_fairseq.runs.verdict import Verdict

MAX_FLAGGED = 10


def check_step(
    run: Path,
    step: str | None = None,
    method: str | None = None,
    variant: str | None = None,
    seed: int | None = None,
) -> Verdict:
    """Of every method, variant and seed that is not chosen."""
    plan = load_plan(run)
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
    return Verdict(stage.step, checks, tuple(notes), verdict.moved_back)


def past_verdict(run: Path, step: str | None) -> Verdict | None:
    """On a step that was rejected or undone, once the run has gone on without it."""
    attempts = [attempt for attempt in History.load(run).attempts if attempt.step == step and attempt.verdict]
    if not attempts or load_plan(run).chains[0].stage(attempts[-1].step):
        return None
    return attempts[-1].verdict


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
