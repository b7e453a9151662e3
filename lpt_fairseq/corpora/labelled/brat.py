"""brat's standoff files: an example for each annotated pair, or for tagging each sentence."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

from lpt_fairseq.corpora.formats.text import normalize, open_text
from lpt_fairseq.corpora.labelled.kinds import MARKERS, Example
from lpt_fairseq.errors import LptError

_ENTITY = re.compile(r"(T\d+)\t(\S+) (\d{1,9} \d{1,9}(?:;\d{1,9} \d{1,9})*)\t(.*)")
_RELATION = re.compile(r"R\d+\t(\S+) \w+:(\S+) \w+:(\S+)\s*")
_EVENT = re.compile(r"(E\d+)\t\S+:(\S+)((?: \S+:\S+)*)\s*")
_EQUIVALENCE = re.compile(r"\*\t(\S+)((?: \S+)+)\s*")
_WORD = re.compile(r"[\u3000-\u9fff]|[^\W\u3000-\u9fff]+|\S")  # in Chinese and Japanese, each character
_SENTENCE_END = re.compile(r"[.!?]\s+(?=[A-Z])|\n")


class _Entity(NamedTuple):
    label: str
    spans: list[tuple[int, int]]
    quoted: str
    line: int


class _Pair(NamedTuple):
    label: str
    ids: tuple[str, str]
    line: int


def read_brat(path: Path, encoding: str | None = None) -> Iterator[Example]:
    """Relations, and events' arguments labelled by their role. An event stands for its trigger word.

    An example's text is the sentences from one argument to the other, with both marked.
    """
    entities, pairs = _read_annotations(path, encoding)
    text = _read_text(path, list(entities.values()), encoding)
    starts = [0, *(match.end() for match in _SENTENCE_END.finditer(text))]
    ends = [*starts[1:], len(text)]
    for pair in pairs:
        if absent := [id for id in pair.ids if id not in entities]:
            raise LptError(f"{path}, line {pair.line} refers to {absent[0]}, which the file doesn't define.")
        # Sorted by position, and with an argument that ends there before one that starts there.
        marks = []
        for id, (opening, closing) in zip(pair.ids, MARKERS, strict=True):
            spans = entities[id].spans
            marks += [(min(spans)[0], 1, opening), (max(spans)[1], 0, closing)]
        marks.sort()
        position = starts[bisect_right(starts, marks[0][0]) - 1]
        end = ends[bisect_right(starts, marks[-1][0] - 1) - 1]
        marked = ""
        for offset, _, marker in marks:
            marked, position = marked + text[position:offset] + marker, offset
        yield Example(" ".join(normalize(marked + text[position:end]).split()), (pair.label,), str(path.name))


def read_brat_entities(path: Path, losses: Counter[str], encoding: str | None = None) -> Iterator[Example]:
    """A word has one tag, so of entities that overlap the longest stands. `losses` counts the rest."""
    entities = [each for id, each in _read_annotations(path, encoding)[0].items() if id.startswith("T")]
    text = _read_text(path, entities, encoding)
    bounds = sorted({(min(each.spans)[0], max(each.spans)[1], each.label) for each in entities})
    owners: list[tuple[int, int, str] | None] = [None] * len(text)  # of each character
    for bound in sorted(bounds, key=lambda bound: bound[0] - bound[1]):
        start, end, _ = bound
        if any(owners[start:end]):
            losses["lie in or across a longer one, and are left out"] += 1
        else:
            owners[start:end] = [bound] * len(owners[start:end])

    starts = [match.end() for match in _SENTENCE_END.finditer(text) if not owners[match.end() - 1]]
    for start, end in pairwise([0, *starts, len(text)]):
        words, tags = [], []
        for owner, places in groupby(range(start, end), key=owners.__getitem__):
            stretch = _WORD.findall(normalize("".join(text[place] for place in places)))
            words += stretch
            tags += [f"{'I' if place else 'B'}-{owner[2]}" if owner else "O" for place in range(len(stretch))]
        if words:
            yield Example(tuple(words), tuple(tags), str(path.name))


def _read_annotations(path: Path, encoding: str | None) -> tuple[dict[str, _Entity], list[_Pair]]:
    entities, triggers, pairs = {}, {}, []
    with open_text(path, encoding) as file:
        for line in (line.rstrip("\n") for line in file):
            if entity := _ENTITY.fullmatch(line):
                offsets = [int(offset) for offset in re.split("[ ;]", entity[3])]
                spans = list(zip(offsets[::2], offsets[1::2], strict=True))
                entities[entity[1]] = _Entity(entity[2], spans, entity[4], file.line)
            elif relation := _RELATION.fullmatch(line):
                pairs.append(_Pair(relation[1], (relation[2], relation[3]), file.line))
            elif event := _EVENT.fullmatch(line):
                triggers[event[1]] = event[2]
                for role, _, id in (argument.rpartition(":") for argument in event[3].split()):
                    # brat numbers a repeated role: Theme, Theme2, ...
                    pairs.append(_Pair(role.rstrip("0123456789"), (event[1], id), file.line))
            elif synonyms := _EQUIVALENCE.fullmatch(line):
                pairs += [_Pair(synonyms[1], ids, file.line) for ids in pairwise(synonyms[2].split())]
            elif line.startswith(("T", "R", "E")):
                raise LptError(f"{path}, line {file.line} is not in brat's format: {line[:60]!r}.")
    return entities | {id: entities[word] for id, word in triggers.items() if word in entities}, pairs


def _read_text(path: Path, entities: list[_Entity], encoding: str | None) -> str:
    """The text, with the line ends under which the offsets are right: git and editors change them."""
    with open_text(path.with_suffix(".txt"), encoding) as file:
        saved = file.read()
    unix = saved.replace("\r\n", "\n")
    for text in (saved, unix, unix.replace("\n", "\r\n")):
        if all(_matches(entity, text) for entity in entities):
            return text
    wrong = next(entity for entity in entities if not _matches(entity, saved))
    raise LptError(
        f"{path}, line {wrong.line}: the text at these offsets is not {wrong.quoted[:40]!r}. "
        f"Use the {path.stem}.txt that was annotated."
    )


def _matches(entity: _Entity, text: str) -> bool:
    return " ".join(text[start:end] for start, end in entity.spans).split() == entity.quoted.split()
