"""Reading a labelled set into train, dev and test, and saying all that was odd about it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from lpt_fairseq.corpora.fields import abridged, as_names, folded
from lpt_fairseq.corpora.formats.recognising import records_in
from lpt_fairseq.corpora.formats.record import Reading, Record
from lpt_fairseq.corpora.labelled.brat import read_brat, read_brat_entities
from lpt_fairseq.corpora.labelled.columns import find_columns, label_names, remarks_on, usual_columns
from lpt_fairseq.corpora.labelled.conll import read_conll
from lpt_fairseq.corpora.labelled.fields import find_separator, read_example
from lpt_fairseq.corpora.labelled.kinds import MARKERS, SCORE, SPLITS, Example, Pair
from lpt_fairseq.corpora.labelled.lines import line_format, read_rct
from lpt_fairseq.corpora.labelled.source import SPLIT_NAMES, LabelledSource
from lpt_fairseq.data import rng
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import digest

CARVED_SHARE = 0.1
MAX_LABELS = 50_000
MAX_DECIMAL_CLASSES = 10
SAMPLE = 200  # the first records of a file, which show its columns

Splits = dict[str, list[Example]]


@dataclass(frozen=True)
class LabelledSet:
    splits: Splits
    labels: tuple[str, ...]  # those of train, which are all that a model can predict
    notes: list[str]


def read_labelled(source: LabelledSource) -> LabelledSet:
    notes: list[str] = []
    splits = _read(source, notes)
    for split, examples in splits.items():
        if not examples:
            raise LptError(f"{source.path}: the {split} split has no examples. Fill it, or remove it.")
    if "dev" in splits and "test" not in splits:
        raise LptError(
            f"{source.path} has no test rows. Mark dev's as test, and dev will be carved from train."
        )
    for split in ("test", "dev"):
        if split not in splits:
            splits["train"], splits[split] = _carve(splits["train"], source)
            notes.append(f"There is no {split} split: {len(splits[split])} examples were carved from train.")
    if not source.keep_copies:
        notes += _keep_apart(splits, source)
    elif copies := _copies_in_train(splits):
        notes.append(f"{copies} of the {len(splits['test'])} test texts also occur in train.")
    if source.train_size is not None:
        splits["train"] = _subsample(splits["train"], source.train_size, notes)
    labels = labels_of(splits["train"], source.kind)
    if source.kind == "regression":
        _check_scores(splits, source)
    else:
        _check_labels(splits, labels, source)
        _check_spellings(splits, source)
        notes += _oddities(splits, labels) + _numbers_as_classes(labels, source)
    return LabelledSet({split: splits[split] for split in SPLITS}, labels, list(dict.fromkeys(notes)))


def labels_of(train: list[Example], kind: str) -> tuple[str, ...]:
    if kind == "regression":
        return (SCORE,)
    return tuple(sorted(_labels_in(train)))


def _labels_in(examples: Iterable[Example]) -> set[str]:
    return {label for example in examples for label in example.labels}


def _read(source: LabelledSource, notes: list[str]) -> Splits:
    files = source.splits()
    known_format = "brat" if source.is_brat() else source.format
    splits: Splits = {split: [] for split in files}
    tables = _TableReader(source, notes)
    losses: Counter[str] = Counter()  # of brat's entities
    for split, paths in files.items():
        for path in paths:
            format = known_format or line_format(path, source.kind, source.encoding)
            if format == "conll":
                splits[split] += read_conll(path, source, notes)
            elif format == "rct":
                splits[split] += read_rct(path, source.encoding)
            elif format == "brat" and source.kind == "tagging":
                splits[split] += read_brat_entities(path, losses, source.encoding)
            elif format == "brat":
                splits[split] += read_brat(path, source.encoding)
            else:
                for record, example in tables.read(path, format):
                    its_split = _split_in_column(record) if len(files) == 1 else split
                    splits.setdefault(its_split, []).append(example)
    notes += [f"{count:,} entities {what}." for what, count in losses.items() if count]
    return splits


class _TableReader:
    """Reads one set's files of records, all of which must have the same kind of text."""

    def __init__(self, source: LabelledSource, notes: list[str]) -> None:
        self.source, self.notes = source, notes
        self.separator: str | None = None
        self.texts_in_an_example = 0

    def read(self, path: Path, format: str | None) -> Iterator[tuple[Record, Example]]:
        source = self.source
        named = [*as_names(source.text_field), *as_names(source.label_field)]
        reading = Reading(
            encoding=source.encoding,
            columns=(*named, *usual_columns(source.kind)),
            element=source.element,
            sheet=source.sheet,
        )
        records = list(records_in(path, format, reading))
        if not records:
            return
        columns = find_columns(records[:SAMPLE], source.kind, source.text_field, source.label_field)
        if self.texts_in_an_example not in (0, len(columns.texts)):
            raise LptError(f"{path} and the files before it are not all sentence pairs. Set text_field.")
        self.texts_in_an_example = len(columns.texts)
        self.notes += sorted(reading.notes)
        self.notes += remarks_on(columns, records[:SAMPLE], source)

        self.separator = find_separator(records, columns.label, source, self.separator)
        if self.separator != source.label_separator:
            self.notes.append(f"Labels were split at {self.separator!r}.")
        names = label_names(path, reading.features, columns.label)
        unlabelled = [record for record in records if names and record.get(columns.label) == -1]
        if unlabelled:
            self.notes.append(
                f"{len(unlabelled):,} rows of {path.name} have -1 for a label, and are left out."
            )
            records = [record for record in records if record.get(columns.label) != -1]
        for record in records:
            yield record, read_example(record, columns, source, names, self.separator)


def _split_in_column(record: Record) -> str:
    value = record.get("split")
    if value is None:
        return "train"
    split = SPLIT_NAMES.get(str(value).strip().lower())
    if split is None:
        raise LptError(f"{record.place}: the split is {str(value)[:40]!r}. It should be train, dev or test.")
    return split


def _carve(examples: list[Example], source: LabelledSource) -> tuple[list[Example], list[Example]]:
    """The rest and a tenth, which depend on the texts alone. Copies of a text stay on one side."""
    keys = [digest(example.document or _unmarked(example)) for example in examples]
    ranked = sorted(set(keys))
    if len(ranked) < 2:
        raise LptError(f"{source.path} has too few distinct texts to carve a missing split from train.")
    count = max(1, round(CARVED_SHARE * len(ranked)))
    carved_keys = set(ranked[:count])
    rest, carved = [], []
    for example, key in zip(examples, keys, strict=True):
        if key in carved_keys:
            carved.append(example)
        else:
            rest.append(example)
    return rest, carved


def _unmarked(example: Example) -> str:
    if isinstance(example.text, Pair):
        text = example.text.first + example.text.second
    else:
        text = "".join(example.text)
    for opening, closing in MARKERS:
        text = text.replace(opening, "").replace(closing, "")
    return text


def _keep_apart(splits: Splits, source: LabelledSource) -> list[str]:
    """Takes test's texts out of dev and train, and dev's out of train. Test stays whole."""
    notes = []
    for split, judging in (("dev", "test"), ("train", "test"), ("train", "dev")):
        judged = set(map(_folded_text, splits[judging]))
        kept = [example for example in splits[split] if _folded_text(example) not in judged]
        if not kept:
            raise LptError(
                f"{source.path}: every text of {split} is in {judging} too. "
                "Give each its own, or keep train alone to have it split."
            )
        removed = len(splits[split]) - len(kept)
        if removed:
            notes.append(f"{removed:,} {split} examples are left out, since their texts are in {judging}.")
        splits[split] = kept
    return notes


def _copies_in_train(splits: Splits) -> int:
    trained = set(map(_folded_text, splits["train"]))
    return sum(_folded_text(example) in trained for example in splits["test"])


def _folded_text(example: Example) -> tuple[str, ...]:
    """The same for texts that differ only in letter case and in the amount of white space."""
    text = example.text
    if isinstance(text, Pair):
        return (*text.first.casefold().split(), "", *text.second.casefold().split())
    words = text.split() if isinstance(text, str) else text
    return tuple(word.casefold() for word in words)


def _subsample(examples: list[Example], size: int, notes: list[str]) -> list[Example]:
    """The same uniform sample for every model and seed."""
    if size >= len(examples):
        notes.append(f"train_size is {size}, and all {len(examples)} training examples are used.")
        return examples
    notes.append(f"Trained on a sample of {size} of the {len(examples)} training examples.")
    return [examples[i] for i in sorted(rng.sample(rng.key("train_size"), len(examples), size))]


def _check_labels(splits: Splits, labels: tuple[str, ...], source: LabelledSource) -> None:
    train = splits["train"]
    if len(labels) < 2:
        raise LptError(f"{source.path}: train needs at least two labels, and has {list(labels)}.")
    if len(labels) > MAX_LABELS:
        raise LptError(
            f"{source.path} has {len(labels):,} labels, and the limit is {MAX_LABELS:,}. Check label_field."
        )
    if source.kind == "tagging" and len(train) > 20 and all(len(example.labels) == 1 for example in train):
        raise LptError(
            f"{source.path}: every sentence has one word. Give a sentence a row, or save a word and its "
            "tag a line in a .txt file, with blank lines between sentences."
        )
    for split in ("dev", "test"):
        if _labels_in(splits[split]).isdisjoint(labels):
            raise LptError(
                f"{source.path}: none of the labels in {split} occurs in train. "
                "Check that it is labelled, and spelled in the same way."
            )


def _check_spellings(splits: Splits, source: LabelledSource) -> None:
    """`Good` and `good` are most likely one label, but `Co` and `CO` may be two."""
    if source.label_field:
        return
    labels = _labels_in(chain.from_iterable(splits.values()))
    spellings: dict[str, str] = {}
    for label in sorted(labels):
        first = spellings.setdefault(folded(label) or label, label)
        if first != label:
            raise LptError(
                f"{source.path}: the labels {_quoted([first, label])} look like one. "
                "Spell them alike, or set label_field to keep them apart."
            )


def _check_scores(splits: Splits, source: LabelledSource) -> None:
    for split, examples in splits.items():
        if len({example.labels for example in examples}) < 2:
            raise LptError(f"{source.path}: every score in {split} is the same. Check that it is labelled.")


def _numbers_as_classes(labels: tuple[str, ...], source: LabelledSource) -> list[str]:
    are_numbers = all(re.fullmatch(r"[-+]?\d+([.,]\d+)?", label) for label in labels)
    if source.kind != "classification" or not are_numbers:
        return []
    are_many = len(labels) > MAX_DECIMAL_CLASSES
    has_decimals = any(re.search(r"[.,]0*[1-9]", label) for label in labels)
    remark = (
        f"{len(labels)} labels are numbers, such as {labels[-1]}. If they are scores, set kind: regression"
    )
    if has_decimals and are_many and not source.label_field:
        raise LptError(f"{source.path}: its {remark}; if they are classes, set label_field.")
    if has_decimals or are_many:
        return [f"The {remark}."]
    return []


def _oddities(splits: Splits, labels: tuple[str, ...]) -> list[str]:
    notes = []
    known = set(labels)
    for split in ("dev", "test"):
        examples = splits[split]
        unseen = sorted(_labels_in(examples) - known)
        if unseen:
            notes.append(f"Labels in {split} but not in train count as misses: {_quoted(unseen)}.")
        unlabelled = sum(not example.labels for example in examples)
        if unlabelled:
            notes.append(f"{unlabelled} {split} examples have no label, and are left out of LRAP.")
    return notes


def _quoted(labels: list[str]) -> str:
    return abridged([repr(label[:40]) for label in labels], shown=5)
