"""CoNLL's dialects: a word a line, in columns, with blank lines between sentences."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from lpt_fairseq.corpora.formats.text import normalize, open_text
from lpt_fairseq.corpora.labelled.kinds import ENTITY_TAG, Example, check_tag
from lpt_fairseq.corpora.labelled.source import LabelledSource
from lpt_fairseq.errors import LptError

_COLUMN = re.compile(r"[^ \t\n]+")
_COMMENT = re.compile(r"#( .*=|#| *$|\t\S+\t\[)")
_NUMBER = re.compile(r"\d+([-.]\d+)*")
_CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_ENTITY_IN_MISC = re.compile(r"(?:^|\|)(?:NER?|ner|name|Entity_?Tag)=([^|]+)")


class _Line(NamedTuple):
    place: str
    text: str
    columns: list[str]


Sentence = list[_Line]


def read_conll(path: Path, source: LabelledSource, notes: list[str]) -> Iterator[Example]:
    sentences = list(_sentences(path, source.encoding))
    lines = [line for sentence in sentences for line in sentence]
    tab_counts = Counter(line.text.count("\t") for line in lines)
    conllu_lines = [line for line in lines if line.text.count("\t") == 9 and line.text[0].isdigit()]
    if len(conllu_lines) > len(lines) / 2:
        return _read_conllu(sentences, source.label_field, notes)
    if len(tab_counts) == 1 and min(tab_counts) > 1:  # then a word may hold spaces
        sentences = [[_cut_at_tabs(line) for line in sentence] for sentence in sentences]
    return _Layout(path, sentences, source, notes).examples()


def _cut_at_tabs(line: _Line) -> _Line:
    return line._replace(columns=[cell.strip() for cell in line.text.rstrip().split("\t")])


def _sentences(path: Path, encoding: str | None) -> Iterator[Sentence]:
    """Comments stand only before a sentence, since # can be a word."""
    sentence: Sentence = []
    with open_text(path, encoding) as file:
        for text in file:
            columns = _COLUMN.findall(text)
            if not columns or columns[0] == "-DOCSTART-":
                if sentence:
                    yield sentence
                sentence = []
            elif sentence or not _is_comment(text, columns):
                sentence.append(_Line(f"{path}, line {file.line}", text.rstrip("\n"), columns))
    if sentence:
        yield sentence


def _is_comment(text: str, columns: list[str]) -> bool:
    is_tagged = ENTITY_TAG.fullmatch(columns[-1]) and " = " not in text
    return bool(_COMMENT.match(text)) and not is_tagged


class _Layout:
    """Which columns hold the word and the tag: the first and the last, unless all the lines say otherwise."""

    def __init__(
        self, path: Path, sentences: list[Sentence], source: LabelledSource, notes: list[str]
    ) -> None:
        self.path = path
        self.sentences = sentences
        self.notes = notes
        widths = Counter(len(line.columns) for line in chain.from_iterable(sentences))
        self.width = max(widths, key=widths.__getitem__, default=0)
        self.is_even = self.width > 2 and widths[self.width] > widths.total() / 2

        self.takes_any_tag = str(source.label_field).isdecimal()
        if self.takes_any_tag:
            self.tag = self._column(str(source.label_field))
        else:
            self.tag = self._find_tags()
        if str(source.text_field).isdecimal():
            self.word = self._column(str(source.text_field))
        else:
            self.word = self._find_words()
        self.is_usual = (self.word, self.tag) == (0, -1)
        if not self.is_usual:
            notes.append(
                f"The words are column {self.word + 1}, and the tags column {self.tag % self.width + 1}."
            )

    def _column(self, number: str) -> int:
        if not 1 <= int(number[:9]) <= self.width:
            raise LptError(f"{self.path} has no column {number}. Give a number from 1 to {self.width}.")
        return int(number) - 1

    def _find_words(self) -> int:
        counters = [place for place in range(self.width - 2) if _only_counts(self.sentences, place)]
        return next(place for place in count() if place != self.tag and place not in counters)

    def _find_tags(self) -> int:
        lines = chain.from_iterable(self.sentences)
        rows = [line.columns for line in lines if len(line.columns) == self.width]
        tagged = []
        for place in range(self.width):
            if all(ENTITY_TAG.fullmatch(row[place]) for row in rows):
                tagged.append(place)
        last_is_tagged = sum(bool(ENTITY_TAG.fullmatch(row[-1])) for row in rows) > len(rows) / 2
        if last_is_tagged and self.width - 1 not in tagged:
            tagged.append(self.width - 1)  # its malformed tags are then reported by their lines
        # CoNLL-2003 has a column of phrases beside that of its entities.
        of_entities = [place for place in tagged if not any(row[place][1:] == "-NP" for row in rows)]
        tagged = of_entities or tagged
        if len(tagged) > 1:
            numbers = " or ".join(str(place + 1) for place in tagged)
            raise LptError(f"Which column of {self.path} has the tags? Set label_field to {numbers}.")
        if not tagged or tagged == [self.width - 1]:
            return -1
        return tagged[0]

    def examples(self) -> Iterator[Example]:
        untagged: list[_Line] = []
        for sentence in self.sentences:
            untagged += filter(_has_blank_tag, sentence)
            words, tags = zip(*map(self._word_and_tag, sentence), strict=True)
            yield Example(words, tags)
        if untagged:
            first = untagged[0].place.rpartition(", ")[2]
            self.notes.append(
                f"{len(untagged)} blank tags in {self.path.name} (first at {first}) were read as O."
            )

    def _word_and_tag(self, line: _Line) -> tuple[str, str]:
        columns = line.columns
        has_blank_word = line.text[0] in " \t"
        is_short = len(columns) < self.width and (self.is_even or not self.is_usual)
        if is_short and not (has_blank_word and self.is_usual):
            raise LptError(
                f"{line.place}: it has {len(columns)} columns, and most lines have {self.width}. "
                "Fill in the rest."
            )
        if _has_blank_tag(line):
            return normalize(columns[0]), "O"
        if len(columns) == 1 and not has_blank_word:
            raise LptError(f"{line.place}: expected a word and its tag, found {columns[0]!r}.")
        tag = columns[self.tag]
        if not self.takes_any_tag:
            check_tag(tag, line.place)
        if self.width <= 2 and self.tag == -1:  # then a word may hold spaces
            return normalize(" ".join(columns[:-1])), tag
        return normalize(columns[self.word]), tag


def _has_blank_tag(line: _Line) -> bool:
    """The separator is there and the tag is not, as in MatScholar's dev."""
    return len(line.columns) == 1 and bool(re.match(r"[^ \t]+[ \t]", line.text))


def _only_counts(sentences: list[Sentence], place: int) -> bool:
    """Whether a column numbers the words, or names their sentence or document."""
    by_sentence = []
    for sentence in sentences:
        by_sentence.append([line.columns[place] for line in sentence if len(line.columns) > place])
    cells = list(chain.from_iterable(by_sentence))
    are_numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > 0.9 * len(cells)
    is_constant = len(cells) > 2 * len(sentences) and all(len(set(column)) <= 1 for column in by_sentence)
    return are_numbers or is_constant


def _read_conllu(sentences: list[Sentence], label_field: str | None, notes: list[str]) -> Iterator[Example]:
    """The tags are the entities in MISC if there are any, and else UPOS."""
    rows = []
    for sentence in sentences:
        rows.append([_conllu_row(line) for line in sentence if line.text[0] != "#"])
    if label_field:
        by_number = {str(number): name for number, name in enumerate(_CONLLU, 1)}
        field = by_number.get(label_field.lstrip("0"), label_field.lower())
    elif any(_conllu_tag(row, "misc") != "O" for row in chain.from_iterable(rows)):
        field = "misc"
    else:
        field = "upos"
    if field not in _CONLLU:
        raise LptError(
            f"CoNLL-U has no column {label_field!r}. Set label_field to one of: {', '.join(_CONLLU)}."
        )
    notes.append(f"The tags are CoNLL-U's {field.upper()}.")
    for sentence_rows in rows:
        # A contraction's range and an empty node are no words.
        words = [row for row in sentence_rows if row["id"].isdecimal()]
        if words:
            yield Example(
                tuple(normalize(row["form"]) for row in words),
                tuple(_conllu_tag(row, field) for row in words),
            )


def _conllu_row(line: _Line) -> dict[str, str]:
    cells = line.text.split("\t")
    if len(cells) != len(_CONLLU):
        raise LptError(
            f"{line.place}: it has {len(cells)} columns, and CoNLL-U has 10. Fill in the rest with _."
        )
    return dict(zip(_CONLLU, cells, strict=True))


def _conllu_tag(row: dict[str, str], field: str) -> str:
    if field != "misc" or ENTITY_TAG.fullmatch(row[field]):
        return row[field]
    entity = _ENTITY_IN_MISC.search(row[field])
    return entity[1] if entity else "O"
