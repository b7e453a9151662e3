"""What a step trains on of each document: all of it, less what judges any step and what is not new."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lpt_fairseq.corpora import chats
from lpt_fairseq.corpora.changes import History, Page
from lpt_fairseq.corpora.hashes import is_in
from lpt_fairseq.corpora.passages import passages_of, without


class TrainingText(NamedTuple):
    text: str  # empty if there is nothing to train on
    trained: Sequence[int]  # the hashes of its parts
    read: Sequence[int] = ()  # for a page, the hashes that will tell whether it has changed
    state: str = ""  # of a page


class Cutter:
    """`held_out` are the hashes of the parts of the step's own validation set."""

    def __init__(self, history: History, held_out: Sequence[int]) -> None:
        self._history = history
        self._held_out = np.sort(np.array(held_out, np.uint64))

    def _judges(self, hashes: np.ndarray) -> np.ndarray:
        return self._history.judging.has(hashes) | is_in(hashes, self._held_out)

    def page(self, text: str, format: int) -> TrainingText:
        page = Page(text, format, self._history)
        page.leave_out(self._held_out)
        return TrainingText(page.training_text(), page.trained_hashes(), page.read_hashes(), page.state)

    def chat(self, chat: str) -> TrainingText:
        """An answer that is left out stays in the chat, but is no target."""
        answers = chats.answer_hashes(chat)
        left_out = chats.places_among(answers, self._judges)
        if not self._history.allows_repeats:
            left_out |= chats.places_among(answers, self._history.trained.has)
        trained = [value for place, value in answers.items() if place not in left_out]
        return TrainingText(chats.without_answers(chat, left_out), trained)

    def plain_texts(self, texts: Sequence[str]) -> Iterator[TrainingText]:
        """Many at once, since one look-up of all their passages is far quicker than one for each."""
        passages = [passages_of(text) for text in texts]
        found = np.array([passage.hash for in_text in passages for passage in in_text], np.uint64)
        judging = set(found[self._judges(found)].tolist())
        for text, in_text in zip(texts, passages, strict=True):
            held = [passage for passage in in_text if passage.hash in judging]
            trained = [passage.hash for passage in in_text if passage.hash not in judging]
            yield TrainingText(without(text, held), trained)
