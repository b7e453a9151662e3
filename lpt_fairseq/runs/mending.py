"""What a step that misses a limit must come to, when it is moved back toward the model before it.

How far it moves is chosen on one half of each set that it missed. The gate then judges it on the other.
An evaluator's set is used whole. Its halves differ so much that a step could pass on one, miss the limit on
the two together, and so leave no later step a way to pass.
"""

from pathlib import Path

from lpt_fairseq.evaluation.intervals import CHOOSING
from lpt_fairseq.jobs.move_back import Target
from lpt_fairseq.runs.evidence import Evidence
from lpt_fairseq.runs.gate import Bound, Gate
from lpt_fairseq.runs.plan import Plan
from lpt_fairseq.runs.verdict import Verdict

ROOM_USED = 0.8  # of that between the previous model and the limit. The rest allows for the other half


def mending_targets(run: Path, plan: Plan, verdict: Verdict) -> list[Target]:
    """For the plan's last step. There are none if it has passed, or if moving back is no cure."""
    chain = plan.chains[0]
    stage = chain.stages[-1]
    gate = Gate(Evidence(run, plan, chain.variant, may_compute=False), chain)
    missed = [bound for bound in gate.bounds(stage) if not gate.check(bound, stage).passed]
    # Moving back may bring a gain on the step's text, which has no bound.
    failures = [check for check in verdict.failures if check.kind != "gain" or check.metric]
    if len(failures) != len(missed):  # one is of another kind, such as memorising
        return []
    targets = [_target(gate.evidence, bound, stage.model, gate.model_before(stage)) for bound in missed]
    return [target for target in targets if target] if all(targets) else []


def _target(evidence: Evidence, bound: Bound, trained: str, previous: str) -> Target | None:
    """None where a score is missing, or where the set is too small to halve."""
    is_halved = bound.kind != "drop"

    def mean_of(model: str) -> float | None:
        values = evidence.values(model, bound.data, bound.stored_as)
        if values and not is_halved:
            return values.mean
        return values.half(CHOOSING).mean if values and values.count > 1 else None

    reference, before = mean_of(bound.reference) if bound.reference else 0, mean_of(previous)
    if reference is None or mean_of(trained) is None:
        return None
    if before is None:  # as with the starting model's drift from itself
        before = reference
    higher_is_better = bound.metric.higher_is_better
    limit = reference - bound.limit if higher_is_better else reference + bound.limit
    value = round(before + ROOM_USED * (limit - before), 4)
    scorer = evidence.scorer(trained, bound.data)
    return Target(scorer, bound.data, bound.stored_as, value, higher_is_better, is_halved)
