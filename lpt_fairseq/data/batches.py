"""Examples to tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from lpt_fairseq.data.masking import mask_tokens
from lpt_fairseq.data.vocabulary import Vocabulary


def pad(examples: Sequence[np.ndarray]) -> dict[str, torch.Tensor]:
    """`src_tokens` [batch, length], padded on the right, and `real`, the flat positions of its tokens."""
    lengths = np.array([len(example) for example in examples])
    real = np.arange(lengths.max()) < lengths[:, None]
    tokens = np.full(real.shape, Vocabulary.pad, np.int64)
    tokens[real] = np.concatenate(examples)
    return {
        "src_tokens": torch.from_numpy(tokens),
        "real": torch.from_numpy(np.flatnonzero(tokens != Vocabulary.pad)),
    }


def masked_batch(
    examples: Sequence[np.ndarray], keys: np.ndarray, vocabulary: Vocabulary, rate: float
) -> dict[str, Any]:
    """A sample in stock `masked_lm`'s form, plus `masked`: the flat positions that have a target."""
    net_input = pad(examples)
    inputs, targets = mask_tokens(net_input["src_tokens"].numpy(), keys, vocabulary, rate)
    return {
        "net_input": {**net_input, "src_tokens": torch.from_numpy(inputs)},
        "target": torch.from_numpy(targets),
        "masked": torch.from_numpy(np.flatnonzero(targets != Vocabulary.pad)),
        "ntokens": len(net_input["real"]),
        "nsentences": len(examples),
    }
