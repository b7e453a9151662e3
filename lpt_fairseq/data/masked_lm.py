"""The masked-LM objective, with RoBERTa's masking."""

from collections.abc import Sequence

import numpy as np

from lpt_fairseq.data import rng
from lpt_fairseq.data.batch import rectangle
from lpt_fairseq.data.objectives import Objective
from lpt_fairseq.data.vocabulary import SPECIALS, Vocabulary

MASK_RATE = 0.15


class MaskedLM(Objective):
    """Predict a share of the tokens. 80% of those become `<mask>`, 10% a random token, and 10% stay."""

    def __init__(self, vocabulary: Vocabulary, rate: float = MASK_RATE) -> None:
        super().__init__(vocabulary)
        self.rate = rate

    def sentence_columns(self, inputs: np.ndarray) -> np.ndarray:
        return np.zeros(len(inputs), np.int64)  # `<s>`

    def inputs_and_targets(
        self, examples: Sequence[np.ndarray], keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        tokens = rectangle(examples)
        rounding_keys, choice_keys, action_keys, token_keys = rng.bits(keys, np.arange(4)[:, None])
        rows, columns = self._choose(tokens, rounding_keys, choice_keys)
        originals = tokens[rows, columns]

        targets = np.full_like(tokens, self.vocabulary.pad)
        targets[rows, columns] = originals

        action = rng.uniform(action_keys[rows], columns)
        random_tokens = self._ordinary_tokens(rng.uniform(token_keys[rows], columns))
        replacements = [np.full_like(originals, self.vocabulary.mask), random_tokens]
        tokens[rows, columns] = np.select([action < 0.8, action < 0.9], replacements, default=originals)
        return tokens, targets

    def _choose(
        self, tokens: np.ndarray, rounding_keys: np.ndarray, choice_keys: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """The rows and columns to predict: `rate` of a row's ordinary tokens, and at least one."""
        is_ordinary = (tokens >= len(SPECIALS)) & (tokens != self.vocabulary.mask)
        rounded_at_random = self.rate * is_ordinary.sum(1) + rng.uniform(rounding_keys, np.zeros(1))
        counts = np.maximum(rounded_at_random.astype(int), 1)  # [examples]

        # Each token draws a number, and the lowest in its row are chosen. A special token's is out of reach.
        draws = rng.uniform(choice_keys[:, None], np.arange(tokens.shape[1]))
        draws = np.where(is_ordinary, draws, 2)
        highest_chosen = np.take_along_axis(np.sort(draws), counts[:, None] - 1, axis=1)
        return np.nonzero(is_ordinary & (draws <= highest_chosen))

    def _ordinary_tokens(self, draws: np.ndarray) -> np.ndarray:
        """For numbers in [0, 1), tokens that are neither special nor `<mask>`."""
        ordinary_count = len(self.vocabulary) - len(SPECIALS) - 1
        tokens = len(SPECIALS) + (draws * ordinary_count).astype(int)
        return tokens + (tokens >= self.vocabulary.mask)
