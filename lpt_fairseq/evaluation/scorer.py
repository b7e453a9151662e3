"""A checkpoint's loss, and the drift of its output, on validation sets."""

import math
from pathlib import Path

import numpy as np
import torch

from lpt_fairseq.criterions.vocabulary_loss import target_losses
from lpt_fairseq.data.loading import ValidationSet
from lpt_fairseq.data.objectives import Objective
from lpt_fairseq.data.stream import Step
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.evaluation.intervals import DocumentLosses
from lpt_fairseq.methods.passes import Passes
from lpt_fairseq.models.checkpoint import check_dictionary
from lpt_fairseq.models.huggingface.own_output import as_in_use, own_output, squared_drift
from lpt_fairseq.models.opening import load_model, objective_of
from lpt_fairseq.tasks.device import keep_freed_memory

BATCH_TOKENS = 4096
DRIFT_BATCH, DRIFT_BATCHES = 16, 16


class Scorer:
    """One model, in fp32, and on the GPU if there is one."""

    def __init__(self, checkpoint: Path, length: int, name: str | None = None) -> None:
        keep_freed_memory()
        self.checkpoint, self.length = checkpoint, length
        self.name = name or str(checkpoint)  # in messages
        self._vocabularies: dict[bytes, Vocabulary] = {}
        self.model = load_model(checkpoint)
        if length > self.model.max_positions():
            raise LptError(
                f"{self.name} takes at most {self.model.max_positions()} tokens. Lower tokens_per_sample."
            )
        self.model.to("cuda" if torch.cuda.is_available() else "cpu")

    def turn_to(self, step: Step) -> Objective:
        """A model with adapters takes the step's own, or else its newest."""
        dictionary = step.dictionary.read_bytes()
        if dictionary not in self._vocabularies:  # each step has a copy, and parsing it takes a while
            self._vocabularies[dictionary] = Vocabulary.read(step.dictionary)
        vocabulary = self._vocabularies[dictionary]
        check_dictionary(self.model.description, self.checkpoint, vocabulary, step.dictionary)
        self.model.use_adapter(step.name)
        return objective_of(self.model.description, vocabulary, self.length)

    @torch.no_grad()
    def losses(self, step: Step) -> DocumentLosses:
        valid = ValidationSet(step, self.turn_to(step), self.length)
        nats, targets = np.zeros((2, valid.document_count))
        for numbers in valid.batches(max(1, BATCH_TOKENS // self.length)):
            batch = valid.batch(numbers)
            documents = valid.documents_of_targets(numbers, batch)  # [targets]
            np.add.at(nats, documents, target_losses(Passes(batch, self.model)).cpu().numpy())
            np.add.at(targets, documents, 1)
        if not (targets.any() and np.isfinite(nats).all()):
            cause = (
                "the model's loss is not finite"
                if targets.any()
                else "it has only special and unknown tokens"
            )
            raise LptError(f"Can't score {self.name} on the validation set of {step.name!r}: {cause}.")
        return DocumentLosses(nats, targets)

    @torch.no_grad()
    def output_drift(self, original: "Scorer", step: Step) -> float:
        """How far the embeddings or scores are from the original's, as a share of their size."""
        valid = ValidationSet(step, self.turn_to(step), self.length)
        numbers = np.arange(min(len(valid), DRIFT_BATCH * DRIFT_BATCHES))
        outputs, originals = [], []
        for first in range(0, len(numbers), DRIFT_BATCH):
            batch = valid.batch(numbers[first : first + DRIFT_BATCH]).to(self.model.device)
            texts = as_in_use(batch, self.model.description, DRIFT_BATCH)
            outputs.append(own_output(self.model, texts))
            originals.append(own_output(original.model, texts))
        return math.sqrt(squared_drift(torch.cat(outputs), torch.cat(originals)))


def validation_loss(checkpoint: Path, step: Step, length: int) -> float:
    """Nats per target."""
    return Scorer(checkpoint, length).losses(step).mean
