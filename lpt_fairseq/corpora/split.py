"""Which of a step's text is held out, which judges the step, and which is trained on."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lpt_fairseq.corpora import hashes
from lpt_fairseq.corpora.hashes import Known, is_in
from lpt_fairseq.corpora.passages import Passage, passages_of, without
from lpt_fairseq.corpora.spool import Spool
from lpt_fairseq.data.stream import Step
from lpt_fairseq.errors import LptError

# A validation set is made of items: whole documents or, where those are too few, passages of the long ones.
VALID_SHARE = 0.05  # of the items
ENOUGH_ITEMS = 20  # a small corpus gives more than that share to have so many,
LARGEST_VALID_SHARE = 0.25  # but no more than this
LONG_DOCUMENT = 2000  # characters
FEWEST_DOCUMENTS = 5  # in a validation set, to judge a model by
FEWEST_TO_SPLIT = int((FEWEST_DOCUMENTS - 1) / LARGEST_VALID_SHARE) + 1  # items, for a set that can judge


class Item(NamedTuple):
    """A candidate for the validation set."""

    hash: int
    place: int  # of its document, in `Split.documents`
    passage: Passage | None  # None for the whole document


def items_to_validate_on(items: int) -> int:
    at_least = min(ENOUGH_ITEMS, math.ceil(LARGEST_VALID_SHARE * items))
    return max(at_least, math.ceil(VALID_SHARE * items))


class Split:
    """One step's distinct documents, in order of their hashes. All arrays are in that order."""

    def __init__(self, spool: Spool, step: int, others: Sequence[Step], allows_repeats: bool) -> None:
        self.spool = spool
        self.skipped: Counter[str] = Counter()
        documents = np.flatnonzero(spool.steps == step)
        self.digest = hashes.digest_of(spool.exact_hashes[documents])
        if len(spool.papers):
            is_taken = Known(others, hashes.PAPERS).has(spool.papers[documents])
            self.skipped["papers of another step"] += int(is_taken.sum())
            documents = documents[~is_taken]
        self.papers = spool.papers[documents] if len(spool.papers) else spool.papers
        _, firsts = np.unique(spool.duplicate_hashes[documents], return_index=True)
        self.duplicates = len(documents) - len(firsts)
        documents = documents[firsts]
        self.documents = documents[np.argsort(spool.hashes[documents], kind="stable")]
        self.hashes = spool.hashes[self.documents]

        self._trained_elsewhere = Known(others, hashes.TRAINED, hashes.TRAINED_PASSAGES)
        self._judging_elsewhere = Known(others, hashes.RESERVED, hashes.JUDGING)
        self._allows_repeats = allows_repeats
        self.is_trained_elsewhere = self._trained_elsewhere.has(self.hashes)  # by its letters and digits
        self.judges_elsewhere = self._judging_elsewhere.has(self.hashes)
        self.is_repeat = np.zeros(len(self.documents), bool)
        if not allows_repeats:
            self.is_repeat = self._repeats_of(others)

        self.is_reserved = np.zeros(len(self.documents), bool)  # held out or validated on, whole
        self.is_excerpted = np.zeros(len(self.documents), bool)
        self._is_small = False  # and so validated on passages
        self._judging_passages: list[int] = []  # the hashes of all passages in the validation set

    def _repeats_of(self, others: Sequence[Step]) -> np.ndarray:
        """A step without exact hashes is asked by letters and digits."""
        exact_hashes = self.spool.duplicate_hashes[self.documents]
        inexact = [step for step in others if not hashes.has_kind(step, hashes.TRAINED_EXACTLY)]
        is_repeat = Known(others, hashes.TRAINED_EXACTLY).has(exact_hashes)
        return is_repeat | Known(inexact, hashes.TRAINED).has(self.hashes)

    @property
    def has_new_text(self) -> bool:
        return not (self.is_repeat | self.judges_elsewhere).all()

    def hold_out(self, holdout: float, name: str) -> np.ndarray:
        """Reserve the highest hashes, and return those documents in the order of the files."""
        free = np.flatnonzero(~self.is_trained_elsewhere)
        if holdout < 1:
            chosen = free[self.hashes[free] >= (1 - holdout) * 2.0**64]
        elif holdout < len(free):
            chosen = free[-int(holdout) :]
        else:
            raise LptError(
                f"The step {name!r} can't hold out {holdout:,.0f} of its {len(free):,} documents "
                "and train too. Lower holdout."
            )
        self.is_reserved[chosen] = True
        return np.sort(self.documents[chosen])

    # Validation

    def candidates(self, validation_only: bool, may_cut: bool) -> list[Item]:
        """The items that may judge, lowest hash first. No step has trained on any."""
        is_free = ~self.is_reserved & ~self.is_trained_elsewhere
        if not (validation_only or self._allows_repeats):  # a step is judged on what is new in it
            is_free &= ~self.judges_elsewhere
        places = np.flatnonzero(is_free)

        share = 1 if validation_only else VALID_SHARE
        repeats = int(self.is_trained_elsewhere.sum()) if self._allows_repeats else 0
        self._is_small = may_cut and share * len(places) < ENOUGH_ITEMS
        if self._is_small:
            items = self._passages_and_short_documents(places)
            return items if validation_only else items[: items_to_validate_on(len(items) + repeats)]
        if not validation_only:
            places = places[: items_to_validate_on(len(places) + repeats)]
        return [Item(int(self.hashes[place]), place, None) for place in places.tolist()]

    def _passages_and_short_documents(self, places: np.ndarray) -> list[Item]:
        items: dict[int, Item] = {}  # by hash, since pages can share a passage
        for place, text in zip(places, self.spool.texts(self.documents[places]), strict=True):
            passages = passages_of(text) if len(text) >= LONG_DOCUMENT else []
            if len(passages) < 2:
                items.setdefault(int(self.hashes[place]), Item(int(self.hashes[place]), place, None))
                continue
            used = _among(passages, self._trained_elsewhere)
            if not self._allows_repeats:
                used += _among(passages, self._judging_elsewhere)
            for passage in set(passages).difference(used):
                items.setdefault(passage.hash, Item(passage.hash, place, passage))
        return [items[hash] for hash in sorted(items)]

    def reserve(self, item: Item) -> str:
        """Keep an item out of training, and return its text."""
        (text,) = self.spool.texts(self.documents[[item.place]])
        if item.passage:
            self.is_excerpted[item.place] = True
            self._judging_passages.append(item.hash)
            return text[item.passage.start : item.passage.end].rstrip()
        self.is_reserved[item.place] = True
        passages = passages_of(text)
        trained = _among(passages, self._trained_elsewhere)
        self._judging_passages += [passage.hash for passage in set(passages).difference(trained)]
        return without(text, trained)

    def judging_hashes(self, validation_only: bool) -> np.ndarray:
        """What later steps must leave out, beside the reserved documents."""
        passages = np.array(self._judging_passages, np.uint64)
        return np.concatenate([passages, self.hashes]) if validation_only else passages

    # Training

    @property
    def _held_passages(self) -> list[int]:
        """A large corpus is split by whole documents, which may share a paragraph such as a licence."""
        return self._judging_passages if self._is_small else []

    def is_trained(self) -> np.ndarray:
        """Call this once the validation set is reserved. It counts what is left out."""
        own = np.concatenate([self.hashes[self.is_reserved], np.array(self._held_passages, np.uint64)])
        judges = self.judges_elsewhere | is_in(self.hashes, np.sort(own))
        self.skipped["trained on by an earlier step"] += int((self.is_repeat & ~judges).sum())
        self.skipped["copies of validation or held-out text"] += int((judges & ~self.is_reserved).sum())
        return ~judges & ~self.is_repeat

    def training_texts(self, documents: np.ndarray) -> Iterator[tuple[str, list[int]]]:
        """Each text, less the passages that judge any step, with the hashes of its other passages."""
        texts = list(self.spool.texts(documents))
        passages = [passages_of(text) for text in texts]
        found = np.array([passage.hash for in_text in passages for passage in in_text], np.uint64)
        judging = {*found[self._judging_elsewhere.has(found)].tolist(), *self._held_passages}
        for text, in_text in zip(texts, passages, strict=True):
            held = [passage for passage in in_text if passage.hash in judging]
            yield without(text, held), [passage.hash for passage in in_text if passage.hash not in judging]


def _among(passages: list[Passage], known: Known) -> list[Passage]:
    is_known = known.has(np.array([passage.hash for passage in passages], np.uint64))
    return [passage for passage, found in zip(passages, is_known, strict=True) if found]
