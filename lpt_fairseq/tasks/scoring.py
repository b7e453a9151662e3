"""A checkpoint's MLM loss on a step's validation set."""

import math
from pathlib import Path

import torch
from fairseq.utils import move_to_cuda

from lpt_fairseq.criterions.passes import Passes
from lpt_fairseq.criterions.vocabulary_loss import vocabulary_loss
from lpt_fairseq.data.loading import ValidationSet
from lpt_fairseq.data.stream import Step
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.models.checkpoint import check_dictionary
from lpt_fairseq.models.roberta.model import load_model
from lpt_fairseq.tasks.device import keep_freed_memory

BATCH_TOKENS = 4096


@torch.no_grad()
def mlm_loss(checkpoint: Path, step: Step, length: int) -> float:
    """Nats per masked token, in fp32. A model with adapters uses the step's own, or else its newest."""
    keep_freed_memory()
    model, vocabulary, on_gpu = (
        load_model(checkpoint),
        Vocabulary.read(step.dictionary),
        torch.cuda.is_available(),
    )
    check_dictionary(model.description, checkpoint, vocabulary, step.dictionary)
    if length > model.max_positions():
        raise LptError(f"{checkpoint} takes at most {model.max_positions()} tokens. Lower tokens_per_sample.")
    model.to("cuda" if on_gpu else "cpu").use_adapter(step.name)
    valid = ValidationSet(step, vocabulary, length)
    total, masked = 0.0, 0
    for numbers in valid.batches(max(1, BATCH_TOKENS // length)):
        sample = valid.collater(numbers)
        passes = Passes(move_to_cuda(sample) if on_gpu else sample, model, None, every_token=False)
        total += float(vocabulary_loss(passes, {})[0])
        masked += passes.masked_tokens
    if not (masked and math.isfinite(total)):
        cause = "the model's loss is not finite" if masked else "it has only special and unknown tokens"
        raise LptError(f"Can't score {checkpoint} on the validation set of {step.name!r}: {cause}.")
    return total / masked
