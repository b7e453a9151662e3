"""Cutting any document into passages, quickly. Pages are cut more finely, in outline.py.

The cuts follow the text itself, so a passage is found again in another document.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from lpt_fairseq.corpora.hashes import text_hash

SHORTEST = 200  # characters of a passage
LONGEST_PARAGRAPH = 2000  # characters; a longer one is cut between its sentences
SHORTEST_PIECE = 400  # characters of such a cut
FENCE = "```"

_BLANK_LINES = re.compile(r"\n(?:[ \t]*\n)+")
PIECE = re.compile(
    rf".{{{SHORTEST_PIECE},1500}}?(?:[.!?]\s|[。！？\n])|.{{{SHORTEST_PIECE},1000}}\s|.{{1,1000}}", re.DOTALL
)


class Passage(NamedTuple):
    start: int
    end: int
    hash: int


def passages_of(text: str) -> list[Passage]:
    """In order. Code blocks are in none, nor is a short line between two long paragraphs."""
    if len(text) < SHORTEST:
        return []
    passages = []
    group_start = 0  # short paragraphs in a row make a passage together
    for start, end in _pieces(text):
        if text.find(FENCE, start, end) >= 0:
            group_start = end
            continue
        if end - start >= SHORTEST:
            group_start = start
        if end - group_start >= SHORTEST:
            passages.append(Passage(group_start, end, text_hash(text[group_start:end])))
            group_start = end
    return passages


def without(text: str, passages: Collection[Passage]) -> str:
    """The text that is left when some of its passages are taken out."""
    if not passages:
        return text
    kept, position = [], 0
    for passage in passages:
        kept.append(text[position : passage.start])
        position = passage.end
    kept.append(text[position:])
    return "".join(kept).rstrip()


def _pieces(text: str) -> Iterator[tuple[int, int]]:
    for start, end in _paragraphs(text):
        if end - start <= LONGEST_PARAGRAPH or text.find(FENCE, start, end) >= 0:
            yield start, end
        else:
            yield from (match.span() for match in PIECE.finditer(text, start, end))


def _paragraphs(text: str) -> Iterator[tuple[int, int]]:
    """Each with the blank lines that follow it. A blank line in a code block ends none."""
    start = counted_to = fences = 0
    for gap in _BLANK_LINES.finditer(text):
        fences += text.count(FENCE, counted_to, gap.end())
        counted_to = gap.end()
        if fences % 2 == 0:
            yield start, gap.end()
            start = gap.end()
    yield start, len(text)
