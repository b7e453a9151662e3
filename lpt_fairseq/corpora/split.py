"""Which of a step's text is held out, which judges the step, and which is trained on."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from lpt_fairseq.corpora import chats, hashes
from lpt_fairseq.corpora.candidates import Item, in_order, items_of
from lpt_fairseq.corpora.changes import Fitness, History, Page
from lpt_fairseq.corpora.hashes import Known, is_in
from lpt_fairseq.corpora.passages import SHORTEST, passages_of
from lpt_fairseq.corpora.spool import CHAT, PARAGRAPHS, PLAIN, Spool
from lpt_fairseq.corpora.training_text import Cutter, TrainingText
from lpt_fairseq.data.stream import Step
from lpt_fairseq.errors import LptError

# A validation set is made of items: whole documents, or passages of pages.
VALID_SHARE = 0.05  # of the items
ENOUGH_ITEMS = 20  # a small corpus gives more than that share to have so many,
LARGEST_VALID_SHARE = 0.25  # but no more than this
LONG_DOCUMENT = 2000  # bytes; in a small corpus, such a document counts as a page
FEWEST_DOCUMENTS = 5  # in a validation set, to judge a model by
FEWEST_TO_SPLIT = int((FEWEST_DOCUMENTS - 1) / LARGEST_VALID_SHARE) + 1  # items, for a set that can judge

MAX_PAGE_BYTES = 256 << 20  # with more, pages are compared whole: their hashes would fill the memory
MAX_RECORD_BYTES = 16 << 20  # the same for records alone: that many are a corpus, and speed counts more
SURVEYED_PAGES = 1000  # the validation set is chosen among so many pages, or among more that are short
SURVEYED_BYTES = 4 << 20


def items_to_validate_on(items: int) -> int:
    at_least = min(ENOUGH_ITEMS, math.ceil(LARGEST_VALID_SHARE * items))
    return max(at_least, math.ceil(VALID_SHARE * items))


class Split:
    """One step's distinct documents, in order of their hashes. All arrays are in that order.

    Unless it `may_cut`, the validation set has only whole documents.
    """

    def __init__(
        self,
        spool: Spool,
        step: int,
        others: Sequence[Step],
        allows_repeats: bool = False,
        validation_only: bool = False,
        may_cut: bool = True,
    ) -> None:
        self.spool = spool
        self.validation_only = validation_only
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

        self._history = History(others, allows_repeats or validation_only)
        self.is_trained_elsewhere = self._history.trained.has(self.hashes)  # by its letters and digits
        self.judges_elsewhere = self._history.judging.has(self.hashes)
        self.is_repeat = np.zeros(len(self.documents), bool)
        if not allows_repeats:
            self.is_repeat = self._repeats_of(others)

        self.is_reserved = np.zeros(len(self.documents), bool)  # held out or validated on, whole
        self.is_excerpted = np.zeros(len(self.documents), bool)
        share = 1 if validation_only else VALID_SHARE
        # A small corpus has too few whole documents to judge by.
        self._is_small = may_cut and share * self._may_judge().sum() < ENOUGH_ITEMS
        self.is_chat = spool.formats == CHAT  # by document of the spool, as is the next
        self.is_page = self._pages()

        self._judging: list[int] = []  # the hashes of all parts of the validation set
        self._held_out: list[int] = []  # those that this step's other documents must lose
        self.read_hashes: list[int] = []  # of the pages that are validated on whole

    def _repeats_of(self, others: Sequence[Step]) -> np.ndarray:
        """A step without exact hashes is asked by letters and digits."""
        exact_hashes = self.spool.duplicate_hashes[self.documents]
        inexact = [step for step in others if not hashes.has_kind(step, hashes.TRAINED_EXACTLY)]
        is_repeat = Known(others, hashes.TRAINED_EXACTLY).has(exact_hashes)
        return is_repeat | Known(inexact, hashes.TRAINED).has(self.hashes)

    def _may_judge(self) -> np.ndarray:
        is_free = ~self.is_reserved & ~self.is_trained_elsewhere
        if not self._history.allows_repeats:  # a step is judged on what is new in it
            is_free &= ~self.judges_elsewhere
        return is_free

    def _pages(self) -> np.ndarray:
        """Whether each is compared and held out passage by passage."""
        spool = self.spool
        is_page = spool.formats > PLAIN
        if self._is_small:
            is_page |= (spool.sizes >= LONG_DOCUMENT) & ~self.is_chat
        elif self.validation_only:
            is_page[:] = False
        is_record = spool.formats <= PARAGRAPHS
        if not self._is_small and self._changed_bytes(is_page & is_record) > MAX_RECORD_BYTES:
            is_page &= ~is_record
        if self._changed_bytes(is_page) > MAX_PAGE_BYTES:
            is_page[:] = False
        return is_page

    def _changed_bytes(self, is_counted: np.ndarray) -> int:
        changed = self.documents[~self.is_repeat]
        return int(self.spool.sizes[changed[is_counted[changed]]].sum(dtype=np.int64))

    def _text(self, place: int) -> str:
        return next(self.spool.texts(self.documents[[place]]))

    def _page(self, place: int, may_judge: bool = False) -> Page:
        format = int(self.spool.formats[self.documents[place]])
        return Page(self._text(place), format, self._history, may_judge)

    @property
    def has_new_text(self) -> bool:
        places = np.flatnonzero(~self.is_repeat & ~self.judges_elsewhere)
        if not self.is_page[self.documents[places]].all():
            return True
        return any(self._page(place).training_text() for place in places.tolist())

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

    def candidates(self) -> list[Item]:
        """The items that may judge, in the order in which to take them. No step has trained on any."""
        may_judge, is_page = self._may_judge(), self.is_page[self.documents]
        repeats = 0
        if self._history.allows_repeats and not self.validation_only:
            may_judge |= is_page & ~self.is_reserved  # its passages that judged before may do so again
            repeats = int((self.is_trained_elsewhere & ~is_page).sum())
        places = np.flatnonzero(may_judge)

        if not is_page[places].any():
            wanted = len(places) if self.validation_only else items_to_validate_on(len(places) + repeats)
            return [self._whole(place) for place in places[:wanted].tolist()]
        items, estimate = self._survey(places)
        if self.validation_only:
            return items
        judged_before = sum(item.fitness == Fitness.EDITED_JUDGE for item in items)
        return items[: max(items_to_validate_on(estimate + repeats), judged_before)]

    def _whole(self, place: int) -> Item:
        return Item(Fitness.GOOD, int(self.hashes[place]) / 2**64, place, None)

    def _survey(self, places: np.ndarray) -> tuple[list[Item], int]:
        """The items of the documents with the lowest hashes, and about how many all of them have."""
        items: list[Item] = []
        sentences: Counter[int] = Counter()
        surveyed = 0
        fruitful = size = 0  # the documents that offer any item, and their bytes
        for place in places.tolist():
            if fruitful >= SURVEYED_PAGES and size >= SURVEYED_BYTES:
                break
            surveyed += 1
            if self.is_page[self.documents[place]]:
                page = self._page(place, may_judge=True)
                sentences.update(page.long_sentences())
                offered = self._items_of(page, place)
            else:
                offered = [self._whole(place)]
            if offered:
                items += offered
                fruitful += 1
                size += int(self.spool.sizes[self.documents[place]])
        items = in_order(items, sentences)
        return items, round(len(items) * len(places) / surveyed)

    def _items_of(self, page: Page, place: int) -> list[Item]:
        document = self.documents[place]
        is_file = self.spool.formats[document] > PARAGRAPHS and not self.validation_only
        is_long = self._is_small and self.spool.sizes[document] >= LONG_DOCUMENT
        return items_of(page, self._whole(place), is_file, is_long)

    def reserve(self, item: Item) -> str:
        """Keep an item out of training, and return its text."""
        if item.passage:
            self.is_excerpted[item.place] = True
            self._judging += item.passage.hashes
            self._held_out += item.passage.hashes
            return item.passage.text
        self.is_reserved[item.place] = True
        text = self._text(item.place)
        if self.is_chat[self.documents[item.place]]:
            return self._reserve_chat(text)
        is_page = self.is_page[self.documents[item.place]]
        if len(text) < SHORTEST and not is_page:
            return text
        page = self._page(item.place, may_judge=True)
        whole = page.as_a_whole()
        self._judging += whole.hashes
        if is_page:
            self.read_hashes += page.read_hashes()
        if self._is_small:  # a large corpus's documents may share a paragraph, such as a licence
            self._held_out += [int(self.hashes[item.place]), *(part.hash for part in passages_of(text))]
        return whole.text

    def _reserve_chat(self, chat: str) -> str:
        """A chat may go on from one that another step has. It judges by its new answers."""
        answers = chats.answer_hashes(chat)
        old = chats.places_among(answers, self._history.trained.has)
        if not self._history.allows_repeats:
            old |= chats.places_among(answers, self._history.judging.has)
        judging = [value for place, value in answers.items() if place not in old]
        self._judging += judging
        self._held_out += judging
        return chats.without_answers(chat, old)

    def judging_hashes(self) -> np.ndarray:
        """What later steps must leave out, beside the reserved documents."""
        parts = np.array(self._judging, np.uint64)
        return np.concatenate([parts, self.hashes]) if self.validation_only else parts

    # Training

    def is_trained(self) -> np.ndarray:
        """Call this once the validation set is reserved. It counts what is left out."""
        own = np.concatenate([self.hashes[self.is_reserved], np.array(self._held_out, np.uint64)])
        judges = self.judges_elsewhere | is_in(self.hashes, np.sort(own))
        self.skipped["trained on by an earlier step"] += int((self.is_repeat & ~judges).sum())
        self.skipped["copies of validation or held-out text"] += int((judges & ~self.is_reserved).sum())
        return ~judges & ~self.is_repeat

    def training_texts(self, documents: np.ndarray) -> Iterator[TrainingText]:
        """Each text, less what judges any step. A page gives only what has changed."""
        cutter = Cutter(self._history, self._held_out)
        is_plain = ~self.is_page[documents] & ~self.is_chat[documents]
        plain_texts = cutter.plain_texts(list(self.spool.texts(documents[is_plain])))
        other_texts = self.spool.texts(documents[~is_plain])
        for plain, format in zip(is_plain.tolist(), self.spool.formats[documents].tolist(), strict=True):
            if plain:
                yield next(plain_texts)
            elif format == CHAT:
                yield cutter.chat(next(other_texts))
            else:
                yield cutter.page(next(other_texts), format)
