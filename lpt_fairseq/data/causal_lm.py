"""The causal objective: predict each token from those before it."""

from collections.abc import Sequence

import numpy as np

from lpt_fairseq.data.batch import rectangle
from lpt_fairseq.data.objectives import Objective
from lpt_fairseq.data.vocabulary import Vocabulary


class CausalLM(Objective):
    """Of an example's frame, only what the model would meet in use is kept.

    `<s>` stays if the model's tokenizer adds it. `</s>` stays where a document ends, and is dropped from an
    example of the full `length`, which was merely cut there. A chat has `~id` for a token that is no
    target, and such an end of its frame is dropped.
    """

    def __init__(self, vocabulary: Vocabulary, length: int, adds_bos: bool) -> None:
        super().__init__(vocabulary)
        self.length = length
        self.adds_bos = adds_bos
        self.first_target = 1 if adds_bos else 2

    def sentence_columns(self, inputs: np.ndarray) -> np.ndarray:
        return (inputs != Vocabulary.pad).sum(1) - 1  # only the last token has seen all the others

    def inputs_and_targets(
        self, examples: Sequence[np.ndarray], keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        tokens = rectangle([self._unframed(example) for example in examples])
        targets = np.full_like(tokens, Vocabulary.pad)
        targets[:, :-1] = np.where(tokens < 0, Vocabulary.pad, tokens)[:, 1:]
        return np.maximum(tokens, ~tokens), targets

    def _unframed(self, example: np.ndarray) -> np.ndarray:
        if len(example) >= self.length or example[-1] < 0:
            example = example[:-1]
        return example if self.adds_bos and example[0] >= 0 else example[1:]
