"""`lpt export`: a model leaves with its card, and only if the gate lets it."""

from pathlib import Path
from typing import Any

from lpt_fairseq.errors import LptError
from lpt_fairseq.report.card import history
from lpt_fairseq.runs.adapter_base import adapter_base
from lpt_fairseq.runs.evidence import Evidence
from lpt_fairseq.runs.gate import Gate
from lpt_fairseq.runs.history import load_plan
from lpt_fairseq.runs.plan import Plan, Stage, is_run
from lpt_fairseq.runs.records import BASE
from lpt_fairseq.runs.results import choose_checkpoint


def export(model: Path, folder: Path, dtype: str, adapter: bool, force: bool, choice: dict[str, Any]) -> str:
    """`model` is a run, a model folder or a checkpoint. Returns the name of the class that loads it."""
    checkpoint = choose_checkpoint(model, choice)
    sections, hub_name, base = "", None, None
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
        sections = history(model, plan, chain, stage, objection, choice.get("dataset"))
        hub_name = plan.jobs[chain.start.tokenizer].hub_name
        if adapter:
            base = adapter_base(model, plan, chain, stage, choice)

    from lpt_fairseq.models.io.convert import export_model

    return export_model(checkpoint, folder, dtype, adapter, sections, hub_name, base)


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
