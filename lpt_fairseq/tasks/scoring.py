"""A checkpoint's loss, and the drift of its output, on a step's validation set."""

import math
from pathlib import Path

import numpy as np
import torch

from lpt_fairseq.criterions.vocabulary_loss import vocabulary_loss
from lpt_fairseq.data.loading import ValidationSet
from lpt_fairseq.data.objectives import Objective
from lpt_fairseq.data.stream import Step
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.methods.passes import Passes
from lpt_fairseq.models.backbone import Backbone
from lpt_fairseq.models.checkpoint import check_dictionary
from lpt_fairseq.models.huggingface.own_output import as_in_use, own_output, squared_drift
from lpt_fairseq.models.opening import load_model, objective_of
from lpt_fairseq.tasks.device import keep_freed_memory

BATCH_TOKENS = 4096
DRIFT_BATCH, DRIFT_BATCHES = 16, 16


def open_for_scoring(checkpoint: Path, step: Step, length: int) -> tuple[Backbone, Objective]:
    """The model, on the GPU if there is one. With adapters, it uses the step's own, or else its newest."""
    keep_freed_memory()
    model = load_model(checkpoint)
    vocabulary = Vocabulary.read(step.dictionary)
    check_dictionary(model.description, checkpoint, vocabulary, step.dictionary)
    if length > model.max_positions():
        raise LptError(f"{checkpoint} takes at most {model.max_positions()} tokens. Lower tokens_per_sample.")
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    model.use_adapter(step.name)
    return model, objective_of(model.description, vocabulary, length)


@torch.no_grad()
def validation_loss(checkpoint: Path, step: Step, length: int) -> float:
    """Nats per target, in fp32."""
    model, objective = open_for_scoring(checkpoint, step, length)
    valid = ValidationSet(step, objective, length)
    total, targets = 0.0, 0
    for numbers in valid.batches(max(1, BATCH_TOKENS // length)):
        passes = Passes(valid.batch(numbers), model)
        loss, _ = vocabulary_loss(passes)
        total += float(loss)
        targets += passes.masked_tokens
    if not (targets and math.isfinite(total)):
        cause = "the model's loss is not finite" if targets else "it has only special and unknown tokens"
        raise LptError(f"Can't score {checkpoint} on the validation set of {step.name!r}: {cause}.")
    return total / targets


@torch.no_grad()
def output_drift(checkpoint: Path, original: Path, step: Step, length: int) -> float:
    """How far the embeddings or scores are from the original's, as a share of their size."""
    model, objective = open_for_scoring(checkpoint, step, length)
    original_model, _ = open_for_scoring(original, step, length)
    valid = ValidationSet(step, objective, length)
    numbers = np.arange(min(len(valid), DRIFT_BATCH * DRIFT_BATCHES))
    outputs, originals = [], []
    for first in range(0, len(numbers), DRIFT_BATCH):
        batch = valid.batch(numbers[first : first + DRIFT_BATCH]).to(model.device)
        texts = as_in_use(batch, model.description, DRIFT_BATCH)
        outputs.append(own_output(model, texts))
        originals.append(own_output(original_model, texts))
    return math.sqrt(squared_drift(torch.cat(outputs), torch.cat(originals)))
