"""The masked-LM objective, with RoBERTa's masking."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lpt_fairseq.data import rng
from lpt_fairseq.data.batch import rectangle
from lpt_fairseq.data.objectives import Objective
from lpt_fairseq.data.vocabulary import SPECIALS, Vocabulary
from lpt_fairseq.data.words import WordStarts


@dataclass(frozen=True)
class Masking:
    """Under the names of fairseq's `masked_lm`. A unit is a token, or with `mask_whole_words` a word."""

    mask_prob: float = 0.15  # the share of the units to predict
    leave_unmasked_prob: float = 0.1  # of those, the share that stays
    random_token_prob: float = 0.1  # and the share that gets random tokens; the rest become `<mask>`
    mask_whole_words: bool = False
    mask_multiple_length: int = 1  # the units in a span
    mask_stdev: float = 0.0  # of that length


STANDARD = Masking()


class MaskedLM(Objective):
    def __init__(self, vocabulary: Vocabulary, masking: Masking = STANDARD) -> None:
        super().__init__(vocabulary)
        self.masking = masking
        self._word_starts = WordStarts(vocabulary) if masking.mask_whole_words else None

    def sentence_columns(self, inputs: np.ndarray) -> np.ndarray:
        return np.zeros(len(inputs), np.int64)  # `<s>`

    def inputs_and_targets(
        self, examples: Sequence[np.ndarray], keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        tokens = rectangle(examples)
        rounding_keys, choice_keys, action_keys, token_keys, span_keys = rng.bits(keys, np.arange(5)[:, None])
        is_ordinary = (tokens >= len(SPECIALS)) & (tokens != self.vocabulary.mask)
        begins_unit = is_ordinary & self._word_starts(tokens) if self._word_starts else is_ordinary
        units = begins_unit.cumsum(1)  # [examples, length]: the unit that each token is in
        begins_span = self._choose(begins_unit, rounding_keys, choice_keys)
        rows, columns = np.nonzero(is_ordinary & self._in_spans(begins_span, units, span_keys))
        originals = tokens[rows, columns]

        targets = np.full_like(tokens, self.vocabulary.pad)
        targets[rows, columns] = originals

        # All of a word's tokens go by the draw of its first.
        first_columns = np.maximum.accumulate(begins_unit * np.arange(tokens.shape[1]), axis=1)
        action = rng.uniform(action_keys[rows], first_columns[rows, columns])
        changed = 1 - self.masking.leave_unmasked_prob
        random_tokens = self._ordinary_tokens(rng.uniform(token_keys[rows], columns))
        tokens[rows, columns] = np.select(
            [action < changed - self.masking.random_token_prob, action < changed],
            [np.full_like(originals, self.vocabulary.mask), random_tokens],
            default=originals,
        )
        return tokens, targets

    def _choose(
        self, begins_unit: np.ndarray, rounding_keys: np.ndarray, choice_keys: np.ndarray
    ) -> np.ndarray:
        """Where the spans begin: enough for `mask_prob` of a row's units, and at least one."""
        rate = self.masking.mask_prob / self.masking.mask_multiple_length
        rounded_at_random = rate * begins_unit.sum(1) + rng.uniform(rounding_keys, np.zeros(1))
        counts = np.maximum(rounded_at_random.astype(int), 1)  # [examples]

        # Each unit draws a number, and the lowest in its row are chosen. Other tokens' are out of reach.
        draws = rng.uniform(choice_keys[:, None], np.arange(begins_unit.shape[1]))
        draws = np.where(begins_unit, draws, 2)
        highest_chosen = np.take_along_axis(np.sort(draws), counts[:, None] - 1, axis=1)
        return begins_unit & (draws <= highest_chosen)

    def _in_spans(self, begins_span: np.ndarray, units: np.ndarray, span_keys: np.ndarray) -> np.ndarray:
        """As in fairseq, spans may overlap, so a little less than `mask_prob` is covered."""
        lengths = np.asarray(self.masking.mask_multiple_length)
        if self.masking.mask_stdev:
            from scipy.special import ndtri  # the normal distribution's quantile

            deviations = ndtri(rng.uniform(span_keys[:, None], np.arange(units.shape[1])))
            lengths = np.maximum(np.round(lengths + self.masking.mask_stdev * deviations), 1)
        span_ends = np.where(begins_span, units + lengths, 0)
        return units < np.maximum.accumulate(span_ends, axis=1)

    def _ordinary_tokens(self, draws: np.ndarray) -> np.ndarray:
        """For numbers in [0, 1), tokens that are neither special nor `<mask>`."""
        ordinary_count = len(self.vocabulary) - len(SPECIALS) - 1
        tokens = len(SPECIALS) + (draws * ordinary_count).astype(int)
        return tokens + (tokens >= self.vocabulary.mask)
