"""RoBERTa's masking. An example's mask depends on its key alone, not on the batch that it is in."""

import numpy as np

from lpt_fairseq.data import rng
from lpt_fairseq.data.vocabulary import SPECIALS, Vocabulary

RATE = 0.15


def mask_tokens(
    tokens: np.ndarray, keys: np.ndarray, vocabulary: Vocabulary, rate: float
) -> tuple[np.ndarray, np.ndarray]:
    """Inputs and targets for `tokens` [batch, length]. The target is `<pad>` where nothing is to be predicted.

    A share `rate` of each row's ordinary tokens is chosen, rounded at random and at least one. Of these,
    80% become `<mask>`, 10% a random ordinary token, and 10% stay.
    """
    rounding_keys, choice_keys, fate_keys, token_keys = rng.bits(keys, np.arange(4)[:, None])
    ordinary = (tokens >= len(SPECIALS)) & (tokens != vocabulary.mask)
    wanted = rate * ordinary.sum(1) + rng.uniform(rounding_keys, np.zeros(1))
    draws = np.where(ordinary, rng.uniform(choice_keys[:, None], np.arange(tokens.shape[1])), 2)
    last_chosen = np.maximum(wanted.astype(int), 1) - 1
    threshold = np.take_along_axis(np.sort(draws), last_chosen[:, None], 1)
    rows, columns = np.nonzero(ordinary & (draws <= threshold))

    random = len(SPECIALS) + (
        rng.uniform(token_keys[rows], columns) * (len(vocabulary) - len(SPECIALS) - 1)
    ).astype(int)
    random += random >= vocabulary.mask
    fate, originals = rng.uniform(fate_keys[rows], columns), tokens[rows, columns]
    inputs, targets = tokens.copy(), np.full_like(tokens, Vocabulary.pad)
    inputs[rows, columns] = np.select([fate < 0.8, fate < 0.9], [vocabulary.mask, random], originals)
    targets[rows, columns] = originals
    return inputs, targets
