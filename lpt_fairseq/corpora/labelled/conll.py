"""CoNLL's dialects: a word a line, in columns, with blank lines between sentences."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import count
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
    if 2 * sum(line.text.count("\t") == 9 and line.text[0].isdigit() for line in lines) > len(lines):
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
        self.path, self.sentences, self.notes = path, sentences, notes
        widths = Counter(len(line.columns) for sentence in sentences for line in sentence)
        self.width = max(widths, key=widths.__getitem__, default=0)
        self.is_even = self.width > 2 and widths[self.width] > widths.total() / 2
        self.counters = [place for place in range(self.width - 2) if _only_counts(sentences, place)]
        word_field, tag_field = (
            str(each).isdecimal() and str(each) for each in (source.text_field, source.label_field)
        )
        self.takes_any_tag = bool(tag_field)
        self.tag = self._column(tag_field) if tag_field else self._find_tags()
        taken = [self.tag, *self.counters]
        self.word = self._column(word_field) if word_field else next(n for n in count() if n not in taken)
        if (self.word, self.tag) != (0, -1):
            notes.append(
                f"The words are column {self.word + 1}, and the tags column {self.tag % self.width + 1}."
            )

    def _column(self, number: str) -> int:
        if not 1 <= int(number[:9]) <= self.width:
            raise LptError(f"{self.path} has no column {number}. Give a number from 1 to {self.width}.")
        return int(number) - 1

    def _find_tags(self) -> int:
        rows = [line.columns for each in self.sentences for line in each if len(line.columns) == self.width]
        tagged = [
            place for place in range(self.width) if all(ENTITY_TAG.fullmatch(row[place]) for row in rows)
        ]
        last_is_tagged = 2 * sum(bool(ENTITY_TAG.fullmatch(row[-1])) for row in rows) > len(rows)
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
        untagged = []
        for sentence in self.sentences:
            # The separator is there and the tag is blank, as in MatScholar's dev.
            blank = [
                line for line in sentence if len(line.columns) == 1 and re.match(r"[^ \t]+[ \t]", line.text)
            ]
            untagged += blank
            words, tags = zip(*(self._word_and_tag(line, line in blank) for line in sentence), strict=True)
            yield Example(words, tags)
        if untagged:
            first = untagged[0].place.rpartition(", ")[2]
            self.notes.append(
                f"{len(untagged)} blank tags in {self.path.name} (first at {first}) were read as O."
            )

    def _word_and_tag(self, line: _Line, is_blank: bool) -> tuple[str, str]:
        columns = line.columns
        has_blank_word = line.text[0] in " \t"
        is_short = len(columns) < self.width and (self.is_even or (self.word, self.tag) != (0, -1))
        if is_short and not (has_blank_word and (self.word, self.tag) == (0, -1)):
            raise LptError(
                f"{line.place}: it has {len(columns)} columns, and most lines have {self.width}. "
                "Fill in the rest."
            )
        if is_blank:
            return normalize(columns[0]), "O"
        if len(columns) == 1 and not has_blank_word:
            raise LptError(f"{line.place}: expected a word and its tag, found {columns[0]!r}.")
        tag = columns[self.tag] if self.takes_any_tag else check_tag(columns[self.tag], line.place)
        is_word_and_tag = self.width <= 2 and self.tag == -1  # then a word may hold spaces
        return normalize(" ".join(columns[:-1]) if is_word_and_tag else columns[self.word]), tag


def _only_counts(sentences: list[Sentence], place: int) -> bool:
    """Whether a column numbers the words, or names their sentence or document."""
    columns = [[line.columns[place] for line in each if len(line.columns) > place] for each in sentences]
    cells = [cell for column in columns for cell in column]
    are_numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > 0.9 * len(cells)
    is_constant = len(cells) > 2 * len(columns) and all(len(set(column)) <= 1 for column in columns)
    return are_numbers or is_constant


def _read_conllu(sentences: list[Sentence], label_field: str | None, notes: list[str]) -> Iterator[Example]:
    """The tags are the entities in MISC if there are any, and else UPOS."""
    rows = [[_conllu_row(line) for line in sentence if line.text[0] != "#"] for sentence in sentences]
    has_entities = any(_conllu_tag(row, "misc") != "O" for sentence in rows for row in sentence)
    field = (label_field or ("misc" if has_entities else "upos")).lower()
    field = dict(enumerate(_CONLLU, 1)).get(int(field), field) if field.isdecimal() else field
    if field not in _CONLLU:
        raise LptError(
            f"CoNLL-U has no column {label_field!r}. Set label_field to one of: {', '.join(_CONLLU)}."
        )
    notes.append(f"The tags are CoNLL-U's {field.upper()}.")
    for sentence in rows:
        # A contraction's range and an empty node are no words.
        words = [row for row in sentence if row["id"].isdecimal()]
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
