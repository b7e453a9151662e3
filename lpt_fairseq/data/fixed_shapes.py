"""Micro-batches of a few fixed shapes, which a CUDA graph needs.

The number of tokens is rounded up, and made-up examples hold the spare ones. They have no target, so they
change no loss that is a sum over the targets.
"""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F

from lpt_fairseq.data.batch import Batch, unpadded_positions
from lpt_fairseq.data.vocabulary import Vocabulary

SIZES_PER_DOUBLING = 8  # so at most an eighth more is computed
ALIGNMENT = 8  # of rows, for the tensor cores


def with_fixed_shape(batch: Batch, length: int, target_share: float) -> Batch:
    """Batches of as many examples and about as many tokens get the same shape."""
    rows = _round_up(len(batch.real), _spacing(len(batch.real)))
    spare_tokens = rows - len(batch.real)
    spare_examples = _spacing(rows) // length + 1

    tokens, target = (
        F.pad(each, (0, length - each.shape[1], 0, spare_examples), value=Vocabulary.pad)
        for each in (batch.tokens, batch.target)
    )
    tokens[len(batch) :].view(-1)[:spare_tokens] = Vocabulary.unk

    def moved(positions: torch.Tensor) -> torch.Tensor:
        old_length = batch.tokens.shape[1]
        return positions // old_length * length + positions % old_length

    memory = batch.memory and with_fixed_shape(batch.memory, length, target_share)
    usual_slots = math.ceil(target_share * rows) + len(batch)  # each example may round up
    slots = max(usual_slots, len(batch.slots), len(memory.slots) if memory else 0)
    return replace(
        batch,
        tokens=tokens,
        target=target,
        real=unpadded_positions(tokens.numpy()),
        sentences=moved(batch.sentences),
        slots=moved(batch.slots),
        memory=memory,
        spare_tokens=spare_tokens,
        spare_examples=spare_examples,
    ).with_slots(_round_up(slots, ALIGNMENT))


def _spacing(tokens: int) -> int:
    """Between the sizes near so many tokens."""
    power_of_two = 1 << (tokens.bit_length() - 1)
    return max(power_of_two // SIZES_PER_DOUBLING, ALIGNMENT)


def _round_up(number: int, multiple: int) -> int:
    return math.ceil(number / multiple) * multiple
