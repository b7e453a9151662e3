"""A page's headings, code blocks and paragraphs, and their sentences.

The cuts follow the text itself. So a block is found again in a page that was edited elsewhere, and a sentence
in a page that was wrapped anew or saved in another format.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from lpt_fairseq.corpora.hashes import hash_of, letters_of
from lpt_fairseq.corpora.passages import LONGEST_PARAGRAPH, PIECE, SHORTEST_PIECE

HEADING, CODE, PROSE = "heading", "code", "prose"
LONG_SENTENCE = 30  # letters and digits; a shorter one is in many pages by chance
LONGEST_SENTENCE = 1000  # characters; text without full stops is cut about there
MOST_CUTS = 250_000  # lines and sentences, twice War and Peace's; a page with more is cut only into pieces
MOST_LINES = 12  # that a sentence is looked for in, where a conversion has lost the page's structure

_BLOCK = re.compile(
    r"""(?:
        (?P<code> [ \t]* (?P<fence>`{3,}|~{3,}) [^`\n]* \n (?s:.*?) (?: ^[ \t]* (?P=fence) [`~ \t]* $ | \Z ) )
      | (?P<heading> (?P<level>\#{1,6}) [ ] .* | .+ \n (?P<underline>[-=~^*]) (?P=underline){3,} [ \t]* $ )
      | (?P<prose>
            [ \t]* <!-- .* --> [ \t]* $
          | .+ (?: \n (?! [ \t]* (?: $ | ``` | ~~~ | <!-- ) | \#{1,6}[ ] ) .* )*
        )
    ) (?: [ \t]* \n )*""",
    re.VERBOSE | re.MULTILINE,
)
_FRAGMENT_END = re.compile(
    r"""[.!?]["'”’)\]*_`]*(?:(?:[ \t]*\n)+|[ \t]+)|[。！？]["”’」』）]*(?:[ \t]*\n)*|\n(?:[ \t]*\n)*"""
)
_ITEM = re.compile(r"[ \t]*(?:[-*+] |\d{1,3}[.)] |\|)")  # of a list or a table
# Markdown's pictures, targets of links, and fences.
_NOT_SHOWN = re.compile(r"!\[[^\[\]]*\]\([^()]*\)|\]\([^()]*\)|\]\[[^\[\]]*\]|^[ \t]*(?:```|~~~).*")
# What a site shows as a paragraph of its own: the title of a code block or a note, and a line of HTML.
_LABEL = re.compile(r'^[ \t]*(?:(?:```|!!!|\?\?\?|===|:::)[^"\n]*"([^"\n]+)"|(<.*>)$)', re.MULTILINE)
_TAG = re.compile(r"<[^<>]*>")
_END_OF_LINE = re.compile(r"(?<![ \t])[ \t]+$", re.MULTILINE)
_LAYOUT = re.compile(r"^[ \t>]+|(?<=--)-+", re.MULTILINE)  # changes when a quotation or a table is reflowed


class Fragment(NamedTuple):
    """The part of a sentence that is in one line."""

    start: int
    end: int
    letters: bytes  # and digits, as a reader sees them
    ends_a_sentence: bool


class Sentence(NamedTuple):
    """Or a heading, a line of code, a list's item or a table's row."""

    start: int
    end: int
    hash: int  # of its letters and digits
    is_long: bool


class Block(NamedTuple):
    """With the blank lines that follow it. A long paragraph is cut into several."""

    start: int
    end: int
    kind: str
    level: int  # of a heading
    sentences: list[Sentence]
    exact_hashes: list[int]  # one of them changes with any edit, but not when prose is wrapped anew


class Outline:
    def __init__(self, text: str) -> None:
        self.text = text
        self.blocks: list[Block] = []
        self.fragments: list[Fragment] = []
        self._is_coarse = sum(map(text.count, "\n.!?。！？")) > MOST_CUTS
        if self._is_coarse:
            self.fragments += self._rough_fragments(0, len(text))
            self.blocks += self._pieces(list(self._sentences(self.fragments, PROSE)))
        else:
            for match in _BLOCK.finditer(text):
                self._add(match)

    def _add(self, match: re.Match[str]) -> None:
        start, end = match.span()
        kind = str(match.lastgroup)
        fragments = list(self._fragments(start, end))
        self.fragments += fragments
        sentences = list(self._sentences(fragments, kind))
        if kind == PROSE and end - start > LONGEST_PARAGRAPH:
            self.blocks += self._pieces(sentences)
            return
        level, exact_hash = 0, self._exact_hash(start, end)
        if kind == CODE:  # where indentation counts
            exact_hash = hash_of(b" " + _END_OF_LINE.sub("", match[CODE]).encode())
        elif kind == HEADING:
            level = len(match["level"]) if match["level"] else "=-~^*".index(match["underline"]) + 1
        self.blocks.append(Block(start, end, kind, level, sentences, [exact_hash]))

    def _fragments(self, start: int, end: int) -> Iterator[Fragment]:
        ends = [(cut.end(), cut[0][0] != "\n") for cut in _FRAGMENT_END.finditer(self.text, start, end)]
        if not ends or ends[-1][0] < end:
            ends.append((end, False))
        for stop, ends_a_sentence in ends:
            if stop - start > LONGEST_PARAGRAPH:
                yield from self._rough_fragments(start, stop)
            else:
                text = self.text[start:stop]
                if "]" in text or "```" in text or "~~~" in text:
                    text = _NOT_SHOWN.sub("", text)
                yield Fragment(start, stop, letters_of(text), ends_a_sentence)
            start = stop

    def _rough_fragments(self, start: int, end: int) -> Iterator[Fragment]:
        for piece in PIECE.finditer(self.text, start, end):
            yield Fragment(*piece.span(), letters_of(piece[0]), True)

    def _sentences(self, fragments: list[Fragment], kind: str) -> Iterator[Sentence]:
        start, letters = fragments[0].start, b""
        has_items = bool(_ITEM.match(self.text, start))
        for fragment in fragments:
            letters += fragment.letters
            is_last = fragment is fragments[-1] or (has_items and _ITEM.match(self.text, fragment.end))
            if fragment.ends_a_sentence or kind == CODE or is_last or fragment.end - start > LONGEST_SENTENCE:
                yield Sentence(start, fragment.end, hash_of(letters), len(letters) >= LONG_SENTENCE)
                start, letters = fragment.end, b""

    def _pieces(self, sentences: list[Sentence]) -> Iterator[Block]:
        """An edit moves the cuts after it, so each sentence has an exact hash of its own."""
        piece: list[Sentence] = []
        for sentence in sentences:
            piece.append(sentence)
            if sentence.end - piece[0].start > SHORTEST_PIECE + 1 or sentence is sentences[-1]:
                exact_hashes = [self._exact_hash(part.start, part.end) for part in piece]
                yield Block(piece[0].start, sentence.end, PROSE, 0, piece, exact_hashes)
                piece = []

    def _exact_hash(self, start: int, end: int) -> int:
        text = self.text[start:end]
        if ">" in text or "---" in text:
            text = _LAYOUT.sub("", text)
        return hash_of(b" " + b"".join(text.encode().split()))  # no hash of letters starts with a space

    def hashes_in_sections(self) -> list[int]:
        """For each block, a hash of it together with the heading above it."""
        found, heading = [], 0
        for block in self.blocks:
            found.append(block.exact_hashes[0] ^ heading)
            if block.kind == HEADING:
                heading = block.exact_hashes[0] >> 1
        return found

    def hashes_of_labels(self) -> list[int]:
        labels = [title or _TAG.sub("", html) for title, html in _LABEL.findall(self.text)]
        return [hash_of(letters_of(label)) for label in labels]

    def possible_sentences(self, is_known: Callable[[int], bool]) -> Iterator[Sentence]:
        """All that another format may have had as one: a PDF runs a heading into its text, or cuts a list.

        None starts at a place in the text that `is_known`.
        """
        for first, opening in enumerate(self.fragments):
            if is_known(opening.start):
                continue
            letters = b""
            for fragment in self.fragments[first : first + MOST_LINES]:
                letters += fragment.letters
                yield Sentence(opening.start, fragment.end, hash_of(letters), len(letters) >= LONG_SENTENCE)
                if fragment.ends_a_sentence:
                    break

    def lines(self, is_known: Callable[[int], bool]) -> Iterator[Sentence]:
        """As they are hashed where each line is a document."""
        if self._is_coarse:
            return
        for line in re.finditer(r".+\n*", self.text):
            if is_known(line.start()) and is_known(line.end() - 1):
                continue
            letters = letters_of(line[0])
            yield Sentence(*line.span(), hash_of(letters), len(letters) >= LONG_SENTENCE)
