"""The causal objective: predict each token from those before it."""

from collections.abc import Sequence

import numpy as np

from lpt_fairseq.data.batch import rectangle
from lpt_fairseq.data.examples import FRAME
from lpt_fairseq.data.objectives import Objective
from lpt_fairseq.data.vocabulary import Vocabulary


class CausalLM(Objective):
    """Of an example's frame, only what the model would meet in use is kept.

    `<s>` stays if the model's tokenizer adds it. `</s>` stays where a document ends, and is dropped from an
    example of the full `length`, which was merely cut there. A chat has `~id` for a token that is no
    target, and such an end of its frame is dropped.

    If it `separates` documents, each one in a packed example is read as it would be alone:

        with `<s>`:   <s> a </s> b c   is read as   <s> a | <s> b c    for the targets   a </s> | b c
        without:          a </s> b c   is read as   a </s> | b c       for the targets   </s> | c

    Unless it `ends_documents`, their `</s>` is no target. A chat model has unlearned that token. It would
    gain most of its loss by learning it again, on any text at all, and then write it where a turn should end.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        length: int,
        adds_bos: bool,
        separates: bool = False,
        ends_documents: bool = True,
    ) -> None:
        super().__init__(vocabulary)
        self.length = length
        self.adds_bos = adds_bos
        self.separates = separates
        self.ends_documents = ends_documents
        self.first_target = 1 if adds_bos else 2

    def sentence_columns(self, inputs: np.ndarray) -> np.ndarray:
        return (inputs != Vocabulary.pad).sum(1) - 1  # only the last token has seen all the others

    def inputs_and_targets(
        self, examples: Sequence[np.ndarray], keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        tokens = rectangle([self._unframed(example) for example in examples])
        targets = np.full_like(tokens, Vocabulary.pad)
        targets[:, :-1] = np.where(tokens < 0, Vocabulary.pad, tokens)[:, 1:]
        is_between = self._is_between_documents(examples)
        if self.adds_bos:
            tokens[is_between] = Vocabulary.bos
        else:
            targets[is_between] = Vocabulary.pad
        if not self.ends_documents:
            targets[:, :-1][is_between[:, 1:]] = Vocabulary.pad
        return np.maximum(tokens, ~tokens), targets

    def places(self, examples: Sequence[np.ndarray]) -> np.ndarray | None:
        is_between = self._is_between_documents(examples)
        if not is_between.any():
            return None
        is_first = is_between if self.adds_bos else np.roll(is_between, 1, axis=1)
        columns = np.arange(is_first.shape[1])
        return columns - np.maximum.accumulate(is_first * columns, axis=1)

    def _is_between_documents(self, examples: Sequence[np.ndarray]) -> np.ndarray:
        """[examples, length]: each `</s>` that another document follows. In a chat it may end a turn."""
        rows = [self._unframed(example) for example in examples]
        is_between = np.zeros((len(rows), max(map(len, rows))), bool)
        for number, row in enumerate(rows):
            if self.separates and examples[number][-1] >= 0:
                ends = np.flatnonzero(row[:-1] == Vocabulary.eos).tolist()
                is_between[number, ends] = [not self._ends_a_turn(row, end) for end in ends]
        return is_between

    def _ends_a_turn(self, row: np.ndarray, end: int) -> bool:
        """In a rendered chat, as in `a b </s> [INST]`: a turn opens next, and none has just closed.

        A line break may stand in between. Two such chats in a row look the same, and are read as one.
        """
        before, after = row[max(end - 2, 0) : end], row[end + 1 : end + 3]
        has_closed = not self.vocabulary.turn_ends.isdisjoint(before)
        return not (has_closed or self.vocabulary.turn_tokens.isdisjoint(after))

    def _unframed(self, example: np.ndarray) -> np.ndarray:
        is_cut = len(example) >= self.length
        is_empty = len(example) == FRAME  # it keeps its end, since a model can't read nothing
        if is_cut or example[-1] < 0 or not (self.ends_documents or is_empty):
            example = example[:-1]
        return example if self.adds_bos and example[0] >= 0 else example[1:]
