"""Telling a page, which is one document, from a file that has a document on each line.

The name tells for markup and source code. Otherwise the evidence is how many lines make no sense alone:
those that are indented, those that are code, and those that break off in the middle of a sentence.
"""

import re
from itertools import groupby, pairwise

_MARKUP = "md markdown mdown mkd mdx qmd rmd rst rest adoc asciidoc org tex texi pod rdoc textile typ"
_CODE = (
    "py pyi pyx pxd c h cc cpp cxx hh hpp cu cuh java kt scala groovy gradle go rs swift dart zig js mjs cjs "
    "jsx ts tsx vue svelte css scss less rb php pm lua r jl hs ex exs erl clj lisp f90 asm sql proto graphql "
    "sh bash zsh ps1 bat cmake mk tf yaml yml toml ini cfg conf diff patch"
)  # not cs, pl or ml: a corpus in Czech, Polish or Malayalam is named so too
PAGE_EXTENSIONS = frozenset([*_MARKUP.split(), *_CODE.split()])

LINES_JUDGED = 1000
PAGE_SHARE = 0.25  # of the lines; with as many that can't stand alone, a file is a page
DOUBT_SHARE = 0.1  # with fewer, it has a document on each line
MARK_SHARE = 0.02  # headings and fences say more, so fewer of them make a page
NARROW = 90  # characters
WIDEST = 200  # characters; nobody wraps lines later
LONGEST_PARAGRAPH = 30  # lines

_CLOSERS = r"""["'”’»)\]*_」』）]*"""
_ENDS_A_SENTENCE = re.compile(rf"[.!?:…。！？।؟]{_CLOSERS}$")
_SENTENCE_END_INSIDE = re.compile(rf"\w[.!?।؟]{_CLOSERS} +\w|[。！？]\w")
_HEADING = re.compile(r"#{1,6} \w")
_RULE = re.compile(r"([-=~^*#_+])\1{2,}")
_FENCE = re.compile(r"(```|~~~)[\w+-]*")
_CODE_LINE = re.compile(
    r".*\{|\s*\}.?|.*(=.*|\w\(.*\));|(#include|#define|import|from \S+ import) \S+|(//|/\*|#) .*"
)


def layout(head: str) -> str | None:
    """The format of plain text that starts so: "files", "lines", or None if both are likely."""
    if head.lstrip().startswith("#!/"):
        return "files"
    lines = [line.rstrip() for line in re.split(r"\r\n?|\n", head.strip("\r\n"), maxsplit=LINES_JUDGED)]
    blocks = [list(block) for is_filled, block in groupby(lines[:LINES_JUDGED], key=bool) if is_filled]
    count = sum(map(len, blocks))
    if count < 2:
        return "lines"  # both give the same
    if _marks(blocks) >= MARK_SHARE * count:
        return "files"

    paragraphs = [block for block in blocks if _is_paragraph(block, is_alone=len(blocks) == 1)]
    bound = _indented_or_code(blocks) + sum(map(len, paragraphs))
    wrapped = _wrapped_lines(blocks)
    has_capitals = any(line.lstrip()[0].isupper() for block in blocks for line in block)
    if has_capitals:
        bound = max(bound, wrapped)
    if bound >= PAGE_SHARE * count:
        return "files"
    if bound >= DOUBT_SHARE * count:
        return None
    if wrapped >= count / 2:  # without capitals, texts that were cut to one length look the same
        return None
    return "lines"


def _marks(blocks: list[list[str]]) -> int:
    """Code fences, underlined titles, and Markdown's headings where blank lines set the text apart."""
    marks = 0
    for block in blocks:
        marks += sum(bool(_FENCE.fullmatch(line)) for line in block)
        if len(blocks) > 1 and _HEADING.match(block[0]):
            marks += 1
        for title, below in pairwise(block[:3]):
            if _RULE.fullmatch(below) and abs(len(title) - len(below)) <= 2:
                marks += 1
    return marks


def _indented_or_code(blocks: list[list[str]]) -> int:
    """A margin that all lines share is no indentation. One space is, only in blocks of narrow lines."""
    lines = [line for block in blocks for line in block]
    indents = [len(line.expandtabs()) - len(line.expandtabs().lstrip(" ")) for line in lines]
    margin = min(indents)
    if len(blocks) in (1, len(lines)) or _width(lines) > NARROW:
        margin += 1
    count = 0
    for line, indent in zip(lines, indents, strict=True):
        if len(line) <= WIDEST and (indent > margin or _CODE_LINE.fullmatch(line)):
            count += 1
    return count


def _is_paragraph(block: list[str], is_alone: bool) -> bool:
    """Whether lines read as whole sentences, with line breaks inside them."""
    width = max(map(len, block))
    if len(block) > LONGEST_PARAGRAPH or width > WIDEST:
        return False
    if block[0].lstrip()[0].islower() or not _ENDS_A_SENTENCE.search(block[-1]):
        return False
    breaks = sum(_goes_on(line, following) for line, following in pairwise(block))
    if not breaks:
        return False
    if 30 <= width <= 120 and min(map(len, block[:-1])) >= 0.7 * width:
        return True
    return not is_alone and 2 * breaks >= len(block)  # alone, ragged lines may be a few short documents


def _wrapped_lines(blocks: list[list[str]]) -> int:
    """Those that break a sentence because they are full. There are none if many others break one too."""
    lines = [line for block in blocks for line in block]
    width = _width(lines)
    with_sentence_end = sum(bool(_SENTENCE_END_INSIDE.search(line)) for line in lines if len(line) <= WIDEST)
    if width > WIDEST or with_sentence_end < len(lines) * width / 1000:
        return 0
    full = short = 0
    for block in blocks:
        for line, following in pairwise(block):
            if not _goes_on(line, following):
                continue
            next_word = following.split()[0][:20]
            if 0.9 * width <= len(line) + 1 + len(next_word) and len(line) <= width + 12:
                full += 1
            else:
                short += 1
    return full if full >= max(3, 6 * short) else 0


def _width(lines: list[str]) -> int:
    """The length that nine lines in ten keep to."""
    return sorted(map(len, lines))[len(lines) * 9 // 10]


def _goes_on(line: str, following: str) -> bool:
    first = following.lstrip()[0]
    return first.isalpha() and not first.isupper() and not _ENDS_A_SENTENCE.search(line[-8:])
