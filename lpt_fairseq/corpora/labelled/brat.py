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

    @property
    def stretch(self) -> "_Stretch":
        return _Stretch(min(self.spans)[0], max(self.spans)[1], self.label)


class _Stretch(NamedTuple):
    """An entity from its first character to its last, with any gaps."""

    start: int
    end: int
    label: str


class _Relation(NamedTuple):
    label: str
    ids: tuple[str, str]
    line: int


def read_brat(path: Path, encoding: str | None = None) -> Iterator[Example]:
    """Relations, and events' arguments labelled by their role. An event stands for its trigger word.

    An example's text is the sentences from one argument to the other, with both marked.
    """
    entities, relations = _read_annotations(path, encoding)
    text = _read_text(path, list(entities.values()), encoding)
    bounds = [0, *(match.end() for match in _SENTENCE_END.finditer(text)), len(text)]
    for relation in relations:
        for id in relation.ids:
            if id not in entities:
                raise LptError(f"{path}, line {relation.line} refers to {id}, which the file doesn't define.")
        arguments = [entities[id].stretch for id in relation.ids]
        yield Example(_marked_sentences(text, bounds, arguments), (relation.label,), path.name)


def _marked_sentences(text: str, bounds: list[int], arguments: list[_Stretch]) -> str:
    """`bounds` are where each sentence starts, and where the last one ends."""
    marks = []
    for argument, (opening, closing) in zip(arguments, MARKERS, strict=True):
        marks += [(argument.start, 1, opening), (argument.end, 0, closing)]
    marks.sort()  # by position; at the same one, an argument ends before another starts
    starts, ends = bounds[:-1], bounds[1:]
    first_sentence = bisect_right(starts, marks[0][0]) - 1
    last_sentence = bisect_right(starts, marks[-1][0] - 1) - 1

    marked = ""
    position = starts[first_sentence]
    for offset, _, marker in marks:
        marked += text[position:offset] + marker
        position = offset
    marked += text[position : ends[last_sentence]]
    return " ".join(normalize(marked).split())


def read_brat_entities(path: Path, losses: Counter[str], encoding: str | None = None) -> Iterator[Example]:
    """A word has one tag, so of entities that overlap the longest stands. `losses` counts the rest."""
    by_id, _ = _read_annotations(path, encoding)
    entities = [entity for id, entity in by_id.items() if id.startswith("T")]
    text = _read_text(path, entities, encoding)
    owners = _owners_of_characters(entities, len(text), losses)
    starts = [match.end() for match in _SENTENCE_END.finditer(text) if not owners[match.end() - 1]]
    for start, end in pairwise([0, *starts, len(text)]):
        words, tags = [], []
        for owner, places in groupby(range(start, end), key=owners.__getitem__):
            piece = "".join(text[place] for place in places)
            for number, word in enumerate(_WORD.findall(normalize(piece))):
                words.append(word)
                tags.append(_tag(owner, is_first_word=number == 0))
        if words:
            yield Example(tuple(words), tuple(tags), path.name)


def _owners_of_characters(
    entities: list[_Entity], length: int, losses: Counter[str]
) -> list[_Stretch | None]:
    owners: list[_Stretch | None] = [None] * length
    stretches = sorted({entity.stretch for entity in entities})
    stretches.sort(key=lambda stretch: stretch.end - stretch.start, reverse=True)
    for stretch in stretches:
        present = owners[stretch.start : stretch.end]
        if any(present):
            losses["lie in or across a longer one, and are left out"] += 1
        else:
            owners[stretch.start : stretch.end] = [stretch] * len(present)
    return owners


def _tag(owner: _Stretch | None, is_first_word: bool) -> str:
    if owner is None:
        return "O"
    return f"B-{owner.label}" if is_first_word else f"I-{owner.label}"


def _read_annotations(path: Path, encoding: str | None) -> tuple[dict[str, _Entity], list[_Relation]]:
    entities, triggers, relations = {}, {}, []
    with open_text(path, encoding) as file:
        for line in (line.rstrip("\n") for line in file):
            if entity := _ENTITY.fullmatch(line):
                offsets = [int(offset) for offset in re.split("[ ;]", entity[3])]
                spans = list(zip(offsets[::2], offsets[1::2], strict=True))
                entities[entity[1]] = _Entity(entity[2], spans, entity[4], file.line)
            elif relation := _RELATION.fullmatch(line):
                relations.append(_Relation(relation[1], (relation[2], relation[3]), file.line))
            elif event := _EVENT.fullmatch(line):
                triggers[event[1]] = event[2]
                for argument in event[3].split():
                    role, _, id = argument.rpartition(":")
                    # brat numbers a repeated role: Theme, Theme2, ...
                    relations.append(_Relation(role.rstrip("0123456789"), (event[1], id), file.line))
            elif synonyms := _EQUIVALENCE.fullmatch(line):
                for ids in pairwise(synonyms[2].split()):
                    relations.append(_Relation(synonyms[1], ids, file.line))
            elif line.startswith(("T", "R", "E")):
                raise LptError(f"{path}, line {file.line} is not in brat's format: {line[:60]!r}.")
    events = {id: entities[trigger] for id, trigger in triggers.items() if trigger in entities}
    return entities | events, relations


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
