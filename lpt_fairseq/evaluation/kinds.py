"""The evaluators by the names that users type: ours, which this imports, and those of plug-ins."""

from lpt_fairseq.errors import LptError, nearest
from lpt_fairseq.evaluation import choices, cloze, harness, questions, retrieval  # noqa: F401
from lpt_fairseq.evaluation.evaluator import EVALUATORS, Evaluator
from lpt_fairseq.evaluation.metrics import LOSS

register_evaluator = EVALUATORS.register  # for plug-ins, which can't take one of our names


def evaluator_of(kind: str) -> type[Evaluator]:
    if kind not in EVALUATORS:
        kinds = [LOSS.name, *EVALUATORS]
        raise LptError(
            f"There is no kind {kind!r}.{nearest(kind, kinds)} Known: {', '.join(kinds)}. "
            "For one of your own, list its file under plugins."
        )
    evaluator = EVALUATORS[kind]
    if not evaluator.metrics and evaluator.metrics_for is Evaluator.metrics_for:
        raise LptError(f"The evaluator {kind} measures nothing. Declare its `metrics`.")
    return evaluator
