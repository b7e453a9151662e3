"""A page beside what other steps know of it: what is new in it, what may judge, and what is trained on.

Other steps are known by hashes alone. In the format that they had it in, a page's block is new if any
character differs. In another format, it is new if any of its sentences is, by its letters and digits.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import compress
from typing import NamedTuple

import numpy as np

from lpt_fairseq.corpora import hashes
from lpt_fairseq.corpora.hashes import Known, hash_of, is_in, letters_of
from lpt_fairseq.corpora.outline import (
    CODE,
    HEADING,
    LONG_SENTENCE,
    PROSE,
    Block,
    Fragment,
    Outline,
    Sentence,
)
from lpt_fairseq.corpora.passages import passages_of
from lpt_fairseq.data.stream import Step

NEW, EDITED, UNCHANGED = "new", "edited", "unchanged"
KNOWN_SHARE = 0.25  # of a page's characters; with fewer, it is a new page
SHORTEST_JUDGE = 80  # characters of a passage
LONGEST_CONTEXT = 200  # characters of an old block that goes with a new one beside it
END_LETTERS = 40  # a passage that starts or ends as another does is likely to be that one, edited


class Fitness(IntEnum):
    """For the validation set, which takes the fittest first."""

    EDITED_JUDGE = 0  # to train on it would spoil the earlier validation set that has its old wording
    GOOD = 1
    FAIR = 2  # its page needs it, or it is like other text
    SENTENCES = 3  # the new ones of an edited paragraph, or the last of a page's only one
    MOST_OF_A_PAGE = 4


class Candidate(NamedTuple):
    """Text that no step has trained on."""

    text: str
    hashes: list[int]  # what training must leave out
    fitness: Fitness

    @property
    def key(self) -> int:
        """Tells it from other candidates."""
        return self.hashes[0]


class History:
    """What other steps have trained on, are judged on, and have read in pages."""

    def __init__(self, others: Sequence[Step], allows_repeats: bool) -> None:
        self.is_empty = not others
        self.allows_repeats = allows_repeats
        self.trained = Known(others, hashes.TRAINED, hashes.TRAINED_PASSAGES)
        self.judging = Known(others, hashes.RESERVED, hashes.JUDGING)
        self.read = Known(others, hashes.READ)


class _Marks:
    """Some of a page's characters."""

    def __init__(self, size: int) -> None:
        self._is_marked = bytearray(size)

    def mark(self, spans: Sequence[Fragment | Sentence | Block], chosen: np.ndarray) -> None:
        for span in compress(spans, chosen.tolist()):
            self._is_marked[span.start : span.end] = b"\1" * (span.end - span.start)

    def count(self) -> int:
        return self._is_marked.count(1)

    def has(self, place: int) -> bool:
        return bool(self._is_marked[place])

    def touch(self, span: Sentence | Block) -> bool:
        return self._is_marked.find(1, span.start, span.end) >= 0

    def cover(self, span: Fragment) -> bool:
        return self._is_marked.find(0, span.start, span.end) < 0

    def gaps(self, span: Block) -> Iterator[slice]:
        """The stretches of it that are not marked."""
        start = self._is_marked.find(0, span.start, span.end)
        while start >= 0:
            end = self._is_marked.find(1, start, span.end)
            if end < 0:
                end = span.end
            yield slice(start, end)
            start = self._is_marked.find(0, end, span.end)


class Page:
    """`format` is a number for the kind of file. A page that `may_judge` is compared with more care.

    A hash that is XORed with the format's salt says that some step has read that text in this format.
    """

    def __init__(self, text: str, format: int, history: History, may_judge: bool = False) -> None:
        self.text, self.history = text, history
        self._outline = Outline(text)
        self.blocks = self._outline.blocks
        self._salt = np.uint64(hash_of(b"format %d" % format))
        self._sentences = [sentence for block in self.blocks for sentence in block.sentences]
        self._paragraphs: dict[int, Sentence] = {}  # each as a whole, by its start
        self._ends: dict[int, list[int]] = {}  # the hashes of its first and its last letters
        for block in self.blocks:
            if block.kind == PROSE:
                self._add_paragraph(block)

        self._trained = _Marks(len(text))  # by another step
        self._judging = _Marks(len(text))  # any step
        self._seen = _Marks(len(text))  # by another step, in any way
        self._known = _Marks(len(text))  # seen, and too long for that to be chance
        self.state = NEW
        self._is_new = [True] * len(self.blocks)
        self._is_moved = [False] * len(self.blocks)  # to another section
        if history.is_empty:
            return
        self._look_up([*self._sentences, *self._paragraphs.values()])
        if may_judge or self._known.count():
            self._look_up(self._other_cuts())
        if not history.allows_repeats:
            self._find_changes()

    def _add_paragraph(self, block: Block) -> None:
        letters = letters_of(self.text[block.start : block.end])
        if len(letters) >= LONG_SENTENCE:
            self._paragraphs[block.start] = Sentence(block.start, block.end, hash_of(letters), True)
            self._ends[block.start] = [hash_of(letters[:END_LETTERS]), hash_of(letters[-END_LETTERS:])]

    # Comparing

    def _look_up(self, spans: list[Sentence]) -> None:
        found, is_long = _hashes_of(spans), np.array([span.is_long for span in spans], bool)
        is_trained, is_judging = self.history.trained.has(found), self.history.judging.has(found)
        is_seen = is_trained | is_judging | self.history.read.has(found)
        self._trained.mark(spans, is_trained & is_long)
        self._judging.mark(spans, is_judging & is_long)
        self._seen.mark(spans, is_seen)
        self._known.mark(spans, is_seen & is_long)

    def _other_cuts(self) -> list[Sentence]:
        """The parts that another step may have had, if it read this text in another format."""
        outline, is_known = self._outline, self._known.has
        return [*outline.possible_sentences(is_known), *outline.lines(is_known), *self._plain_passages()]

    def _plain_passages(self) -> list[Sentence]:
        return [Sentence(*passage, is_long=True) for passage in passages_of(self.text)]

    def _is_converted(self) -> bool:
        """Whether all of it, or most of what is known of it, was read only in another format."""
        in_any_format, in_this_format = self.history.read.has(self._hashes_of_all())
        if in_any_format and not in_this_format:
            return True
        known_here = _Marks(len(self.text))
        known_here.mark(self._sentences, self.history.read.has(_hashes_of(self._sentences) ^ self._salt))
        return 2 * known_here.count() < self._known.count()

    def _hashes_of_all(self) -> np.ndarray:
        """Of all its letters and digits: as they are, and as this format's."""
        value = np.uint64(hash_of(b"".join(fragment.letters for fragment in self._outline.fragments)))
        return np.array([value, value ^ self._salt])

    def _find_changes(self) -> None:
        is_converted = self._is_converted()
        exact_hashes = np.array([value for block in self.blocks for value in block.exact_hashes], np.uint64)
        read_exactly = set(exact_hashes[self.history.read.has(exact_hashes)].tolist())
        is_old = np.array([read_exactly.issuperset(block.exact_hashes) for block in self.blocks], bool)
        if is_converted:
            is_old |= self._has_only_seen_sentences()
        else:
            in_sections = np.array(self._outline.hashes_in_sections(), np.uint64)
            self._is_moved = (~self.history.read.has(in_sections)).tolist()
        self._is_new = (~is_old).tolist()

        self._known.mark(self.blocks, is_old)
        if is_converted and is_old.all():
            self.state = UNCHANGED
        elif self._known.count() >= KNOWN_SHARE * len(self.text):
            self.state = EDITED

    def _has_only_seen_sentences(self) -> np.ndarray:
        """By block. The numbers of a list's items don't count, since formats write them in their own ways."""
        unseen = _Marks(len(self.text))
        fragments = self._outline.fragments
        is_unseen = []
        for fragment in fragments:
            is_a_number = len(fragment.letters) <= 2 and fragment.ends_a_sentence
            is_unseen.append(bool(fragment.letters) and not is_a_number and not self._seen.cover(fragment))
        unseen.mark(fragments, np.array(is_unseen, bool))
        return np.array([not unseen.touch(block) for block in self.blocks], bool)

    # Validation

    @property
    def is_all_new(self) -> bool:
        return self.state == NEW and not self._trained.count()

    def as_a_whole(self) -> Candidate:
        """Less what other steps have trained on."""
        text = "".join(self._without(self._trained, block) for block in self.blocks).rstrip()
        spans = [*self._paragraphs.values()]
        for block in self.blocks:
            if block.kind != CODE:
                spans += block.sentences
        spans += self._plain_passages()
        judging = [span.hash for span in spans if span.is_long and not self._trained.touch(span)]
        return Candidate(text, judging, Fitness.MOST_OF_A_PAGE)

    def passages(self) -> list[Candidate]:
        """Its new paragraphs. Code is never held out."""
        ends = np.array([value for pair in self._ends.values() for value in pair], np.uint64)
        trained_ends = set(ends[self.history.trained.has(ends)].tolist())
        judging_ends = set(ends[self.history.judging.has(ends)].tolist())
        candidates = []
        for block in compress(self.blocks, self._is_new):
            if block.start not in self._paragraphs:
                continue
            its_ends = self._ends[block.start]
            if self._trained.touch(block):
                candidate = self._new_sentences(block)
            elif not trained_ends.isdisjoint(its_ends):
                candidate = self._passage(block, Fitness.FAIR)
            elif self._judging.touch(block) or not judging_ends.isdisjoint(its_ends):
                candidate = self._passage(block, Fitness.EDITED_JUDGE)
            else:
                candidate = self._passage(block, self._fitness(block))
            if len(candidate.text) >= SHORTEST_JUDGE or candidate.fitness == Fitness.EDITED_JUDGE:
                candidates.append(candidate)
        return candidates

    def _fitness(self, block: Block) -> Fitness:
        may_be_markup = self.text.startswith(("    ", "\t", "|", "<", "---"), block.start)
        if may_be_markup or self._announces(block):
            return Fitness.FAIR
        return Fitness.GOOD

    def _passage(self, block: Block, fitness: Fitness) -> Candidate:
        judging = [self._paragraphs[block.start].hash, *self._ends[block.start]]
        judging += [sentence.hash for sentence in block.sentences if sentence.is_long]
        return Candidate(self.text[block.start : block.end].rstrip(), judging, fitness)

    def _new_sentences(self, block: Block) -> Candidate:
        new = [part for part in block.sentences if part.is_long and not self._trained.touch(part)]
        return self._of_sentences(new)

    def last_sentences(self) -> list[Candidate]:
        """For a page with one passage: the end of that, if it leaves as much to train on."""
        block = max(self.blocks, key=lambda block: (block.kind == PROSE, block.end - block.start))
        sentences = [sentence for sentence in block.sentences if sentence.is_long]
        for count in range(1, len(sentences) // 2 + 1):
            candidate = self._of_sentences(sentences[-count:])
            if len(candidate.text) >= SHORTEST_JUDGE:
                return [candidate]
        return []

    def _of_sentences(self, sentences: list[Sentence]) -> Candidate:
        text = "".join(self.text[sentence.start : sentence.end] for sentence in sentences).rstrip()
        return Candidate(text, [sentence.hash for sentence in sentences], Fitness.SENTENCES)

    def long_sentences(self) -> list[int]:
        return [sentence.hash for sentence in self._sentences if sentence.is_long]

    # Training

    def leave_out(self, judging: np.ndarray) -> None:
        """What judges this page's own step, as sorted hashes."""
        spans = [span for span in (*self._sentences, *self._paragraphs.values()) if span.is_long]
        self._judging.mark(spans, is_in(_hashes_of(spans), judging))

    def training_text(self) -> str:
        """Its new blocks in their context, less all that judges any step. It is empty if nothing is new."""
        texts = [self._without(self._judging, block) for block in self.blocks]
        kept = self._in_context({place for place, text in enumerate(texts) if text and self._is_new[place]})
        parts = []
        for place in sorted(kept):
            parts.append(texts[place])
            if place + 1 not in kept:
                parts[-1] = parts[-1].rstrip() + "\n\n"
        return "".join(parts).rstrip()

    def _in_context(self, new: set[int]) -> set[int]:
        """Those blocks, the old ones that they need, and the headings above all of them."""
        kept = set()
        headings: list[int] = []  # those that the block is under
        for place, block in enumerate(self.blocks):
            if block.kind == HEADING:
                headings = [above for above in headings if self.blocks[above].level < block.level] + [place]
            if place in new or (new and self._is_context(place, new)):
                kept.update([*headings, place])
        return kept

    def _is_context(self, place: int, new: set[int]) -> bool:
        block = self.blocks[place]
        is_short = block.end - block.start <= LONGEST_CONTEXT
        if self._judging.touch(block):
            return False
        if self.state == NEW and (is_short or block.kind != PROSE):
            return True
        if block.kind == HEADING:
            return False
        if self._is_moved[place]:
            return True
        follows_new_text = place - 1 in new and not self._announces(block)
        return is_short and (follows_new_text or place + 1 in new)

    def _announces(self, block: Block) -> bool:
        """Whether it makes no sense without the next block."""
        return self.text[block.start : block.end].rstrip().endswith(":")

    def _without(self, marks: _Marks, block: Block) -> str:
        text = self.text[block.start : block.end]
        if not marks.touch(block):
            return text
        rest = "".join(self.text[gap] for gap in marks.gaps(block)).rstrip()
        if not letters_of(rest):
            return ""
        return rest + text[len(text.rstrip()) :]

    # What later steps need

    def trained_hashes(self) -> list[int]:
        """Of all in it that doesn't judge: this step or an earlier one has trained on it."""
        found = [part.hash for part in self._sentences if part.is_long and not self._judging.touch(part)]
        for start, paragraph in self._paragraphs.items():
            if not self._judging.touch(paragraph):
                found += [paragraph.hash, *self._ends[start]]
        return found

    def read_hashes(self) -> list[int]:
        """Of its blocks, labels and short sentences, of its long ones as this format's, and of all of it."""
        found = [value for block in self.blocks for value in block.exact_hashes]
        found += self._outline.hashes_in_sections()
        found += self._outline.hashes_of_labels()
        found += [sentence.hash for sentence in self._sentences if not sentence.is_long]
        salted = np.array(self.long_sentences(), np.uint64) ^ self._salt
        return found + salted.tolist() + self._hashes_of_all().tolist()


def _hashes_of(spans: Sequence[Sentence]) -> np.ndarray:
    return np.array([span.hash for span in spans], np.uint64)
