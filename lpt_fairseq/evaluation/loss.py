"""The evaluator of the language-model loss. Its set is a step's validation set, and an item is a document."""

from pathlib import Path

import numpy as np

from lpt_fairseq.criterions.vocabulary_loss import target_losses
from lpt_fairseq.data.loading import ValidationSet
from lpt_fairseq.data.stream import Step
from lpt_fairseq.errors import LptError
from lpt_fairseq.evaluation.evaluator import Evaluator
from lpt_fairseq.evaluation.intervals import Values
from lpt_fairseq.evaluation.metrics import LOSS
from lpt_fairseq.evaluation.model import BATCH_TOKENS, ScoredModel
from lpt_fairseq.methods.passes import Passes


class Loss(Evaluator):
    metrics = (LOSS,)

    def score(self, model: ScoredModel, step: Step) -> dict[str, Values]:
        valid = ValidationSet(step, model.turn_to(step), model.length)
        nats, targets = np.zeros((2, valid.document_count))
        for numbers in valid.batches(max(1, BATCH_TOKENS // model.length)):
            batch = valid.batch(numbers)
            documents = valid.documents_of_targets(numbers, batch)  # [targets]
            np.add.at(nats, documents, target_losses(Passes(batch, model.backbone)).cpu().numpy())
            np.add.at(targets, documents, 1)
        if not targets.any():
            raise LptError(
                f"Can't score {model.name} on the validation set of {step.name!r}: "
                "it has only special and unknown tokens."
            )
        return {LOSS.name: Values(nats, targets)}


def document_losses(model: ScoredModel, step: Step) -> Values:
    return Loss().measure(model, step)[LOSS.name]


def validation_loss(checkpoint: Path, step: Step, length: int) -> float:
    """Nats per target."""
    return document_losses(ScoredModel(checkpoint, length), step).mean
