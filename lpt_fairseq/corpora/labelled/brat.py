"""Relation classification from brat's standoff files: an example for each annotated pair."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lpt_fairseq.corpora.labelled.kinds import MARKERS, Example
from lpt_fairseq.corpora.text import normalize, open_text
from lpt_fairseq.errors import LptError

_ENTITY = re.compile(r"(T\d+)\t\S+ (\d{1,9} \d{1,9}(?:;\d{1,9} \d{1,9})*)\t(.*)")
_RELATION = re.compile(r"R\d+\t(\S+) \w+:(\S+) \w+:(\S+)\s*")
_EVENT = re.compile(r"(E\d+)\t\S+:(\S+)((?: \S+:\S+)*)\s*")
_SENTENCE_END = re.compile(r"[.!?]\s+(?=[A-Z])|\n")


class _Entity(NamedTuple):
    spans: list[tuple[int, int]]
    quoted: str
    line: int


class _Pair(NamedTuple):
    label: str
    ids: tuple[str, str]
    line: int


def read_brat(path: Path) -> Iterator[Example]:
    """Relations, and events' arguments labelled by their role. An event stands for its trigger word.

    An example's text is the sentences from one argument to the other, with both marked.
    """
    entities, pairs = _read_annotations(path)
    text = _read_text(path, list(entities.values()))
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


def _read_annotations(path: Path) -> tuple[dict[str, _Entity], list[_Pair]]:
    entities, triggers, pairs = {}, {}, []
    with open_text(path) as file:
        for line in (line.rstrip("\n") for line in file):
            if entity := _ENTITY.fullmatch(line):
                offsets = [int(offset) for offset in re.split("[ ;]", entity[2])]
                spans = list(zip(offsets[::2], offsets[1::2], strict=True))
                entities[entity[1]] = _Entity(spans, entity[3], file.line)
            elif relation := _RELATION.fullmatch(line):
                pairs.append(_Pair(relation[1], (relation[2], relation[3]), file.line))
            elif event := _EVENT.fullmatch(line):
                triggers[event[1]] = event[2]
                for role, _, id in (argument.rpartition(":") for argument in event[3].split()):
                    # brat numbers a repeated role: Theme, Theme2, ...
                    pairs.append(_Pair(role.rstrip("0123456789"), (event[1], id), file.line))
            elif line.startswith(("T", "R", "E")):
                raise LptError(f"{path}, line {file.line} is not in brat's format: {line[:60]!r}.")
    return entities | {id: entities[word] for id, word in triggers.items() if word in entities}, pairs


def _read_text(path: Path, entities: list[_Entity]) -> str:
    """The text, with the line ends under which the offsets are right: git and editors change them."""
    with open_text(path.with_suffix(".txt")) as file:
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
