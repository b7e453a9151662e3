"""`lpt export`: a model leaves with its card, and only if the gate lets it, as its weights are written."""

from pathlib import Path
from typing import Any, NamedTuple

from lpt_fairseq.errors import LptError
from lpt_fairseq.report.card import history
from lpt_fairseq.runs.adapter_base import adapter_base
from lpt_fairseq.runs.evidence import Evidence
from lpt_fairseq.runs.gate import Gate
from lpt_fairseq.runs.history import load_plan
from lpt_fairseq.runs.plan import Chain, Plan, Stage, is_run
from lpt_fairseq.runs.records import BASE
from lpt_fairseq.runs.results import choose_checkpoint
from lpt_fairseq.runs.rounded import RoundedEvidence

AUTO = "auto"  # the published dtype, unless the verdict wouldn't hold in it
EXACT = "float32"


class Exported(NamedTuple):
    class_name: str  # that loads it
    note: str = ""  # on its dtype


class _Precision(NamedTuple):
    dtype: str
    evidence: Evidence  # for the card
    note: str = ""
    objection: str | None = None  # that holds only for the rounded weights


def export(
    model: Path, folder: Path, dtype: str, adapter: bool, force: bool, choice: dict[str, Any]
) -> Exported:
    """`model` is a run, a model folder or a checkpoint."""
    checkpoint = choose_checkpoint(model, choice)
    is_the_judged_model = not (adapter or choice.get("dataset"))
    if dtype == AUTO and not is_the_judged_model:
        dtype = EXACT
    sections, note, hub_name, base = "", "", None, None
    if is_run(model) and BASE not in (choice.get("method"), choice.get("step")):
        plan = load_plan(model)
        chain, stage = plan.find(*(choice.get(key) for key in ("method", "step", "variant", "seed")))
        gate = Gate(Evidence(model, plan, chain.variant, may_compute=True), chain, quick=True)
        objection = _objection(gate, stage, plan)
        if objection and not force:
            raise LptError(
                f"The model after {stage.step} {objection}. Export an earlier one with --step, train the "
                "step again with other settings, or ship this one all the same with --force."
            )
        precision = _Precision(dtype, Evidence(model, plan, chain.variant, may_compute=False))
        if is_the_judged_model:
            precision = _precision(model, plan, chain, stage, dtype)
        if precision.objection and not force:
            raise LptError(
                f"The model after {stage.step} {precision.objection}. Export it with --dtype {EXACT}, or "
                "ship it rounded all the same with --force."
            )
        dtype, note, objection = precision.dtype, precision.note, objection or precision.objection
        sections = history(precision.evidence, chain, stage, objection, choice.get("dataset"), note)
        hub_name = plan.jobs[chain.start.tokenizer].hub_name
        if adapter:
            base = adapter_base(model, plan, chain, stage, choice)

    from lpt_fairseq.models.io.convert import export_model

    dtype = "published" if dtype == AUTO else dtype
    return Exported(export_model(checkpoint, folder, dtype, adapter, sections, hub_name, base), note)


def score_for_export(run: Path) -> None:
    """Store the scores that an export of the run's newest model needs, before their text is deleted."""
    plan = load_plan(run)
    _precision(run, plan, *plan.find(None, None, None, None), AUTO)


def _objection(gate: Gate, stage: Stage, plan: Plan) -> str | None:
    ruin = gate.ruin(stage)
    if ruin and ruin.mean is not None:
        return (
            f"is ruined: training on {ruin.name} left the loss on that very text {-ruin.mean:.2f} nats higher"
        )
    if stage.gate or stage.step == plan.on_trial:
        failures = gate.verdict(stage).failures
        if failures:
            return f"fails the gate ({failures[0].finding})"
    return None


def _precision(run: Path, plan: Plan, chain: Chain, stage: Stage, asked: str) -> _Precision:
    """In half precision the step goes through the gate again."""
    from lpt_fairseq.models.io.rounding import chosen_dtype
    from lpt_fairseq.models.store import read_description

    exact = Evidence(run, plan, chain.variant, may_compute=False)
    description = read_description(exact.jobs.folder(stage.model).weights)
    dtype = chosen_dtype("published" if asked == AUTO else asked, description)
    if dtype == EXACT:
        return _Precision(EXACT, exact)

    rounded = RoundedEvidence(run, plan, chain.variant, stage.model, dtype)
    if rounded.mean_loss(stage.model, stage.data) is None:
        reason = f"can't be judged in {dtype} without the step's validation set"
        if asked == AUTO:
            return _Precision(EXACT, exact, f"The weights are in {EXACT}, since the model {reason}.")
        return _Precision(dtype, exact, f"The scores are those in {EXACT}, since the model {reason}.")

    verdict = Gate(rounded, chain).verdict(stage)
    note = f"The weights are in {dtype}, and were judged so: {verdict.headline}."
    if verdict.passed or not Gate(exact, chain, quick=True).verdict(stage).passed:
        return _Precision(dtype, rounded, note)
    objection = f"fails the gate once it is rounded to {dtype} ({verdict.headline})"
    if asked == AUTO:
        return _Precision(EXACT, exact, f"The weights are in {EXACT}, since the model {objection}.")
    return _Precision(dtype, rounded, note, objection)
