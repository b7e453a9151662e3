"""Reading a labelled set into train, dev and test, and saying all that was odd about it."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path

from lpt_fairseq.corpora.labelled.brat import read_brat
from lpt_fairseq.corpora.labelled.fields import LABEL_NAMES, find_separator, read_examples, text_names
from lpt_fairseq.corpora.labelled.kinds import MARKERS, SPLITS, Example
from lpt_fairseq.corpora.labelled.lines import line_format, read_conll, read_rct
from lpt_fairseq.corpora.labelled.source import SPLIT_NAMES, LabelledSource
from lpt_fairseq.corpora.records import Record, records_in
from lpt_fairseq.corpora.text import Reading
from lpt_fairseq.data import rng
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import digest

CARVED_SHARE = 0.1
MAX_LABELS = 50_000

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
    if source.train_size is not None:
        splits["train"] = _subsample(splits["train"], source.train_size, notes)
    labels = tuple(sorted({label for example in splits["train"] for label in example.labels}))
    _check(splits, labels, source)
    notes += _oddities(splits, labels)
    return LabelledSet({split: splits[split] for split in SPLITS}, labels, list(dict.fromkeys(notes)))


def _read(source: LabelledSource, notes: list[str]) -> Splits:
    files = source.splits()
    known_format = "brat" if source.is_brat() else source.format
    splits: Splits = {split: [] for split in files}
    separator = None
    for split, paths in files.items():
        for path in paths:
            format = known_format or line_format(path, source.kind)
            if format == "conll":
                splits[split] += read_conll(path, notes)
            elif format == "rct":
                splits[split] += read_rct(path)
            elif format == "brat":
                splits[split] += read_brat(path)
            else:
                records = _records(path, format, source)
                separator = find_separator(records, source, separator)
                if separator != source.label_separator:
                    notes.append(f"Labels were split at {separator!r}.")
                for record, example in zip(records, read_examples(records, source, separator), strict=True):
                    splits.setdefault(_split_of(record) if len(files) == 1 else split, []).append(example)
    return splits


def _records(path: Path, format: str | None, source: LabelledSource) -> list[Record]:
    given = [name for name in (source.text_field, source.label_field) if name]
    columns = (*given, *text_names(source.kind), *LABEL_NAMES[source.kind])
    return list(records_in(path, format, Reading(columns=columns)))


def _split_of(record: Record) -> str:
    value = record.get("split")
    if value is None:
        return "train"
    if (split := SPLIT_NAMES.get(str(value).strip().lower())) is None:
        raise LptError(f"{record.place}: the split is {str(value)[:40]!r}. It should be train, dev or test.")
    return split


def _carve(examples: list[Example], source: LabelledSource) -> tuple[list[Example], list[Example]]:
    """The rest and a tenth, which depend on the texts alone. Copies of a text stay on one side."""
    keys = [digest(example.document or _unmarked(example)) for example in examples]
    ranked = sorted(set(keys))
    if len(ranked) < 2:
        raise LptError(f"{source.path} has too few distinct texts to carve a missing split from train.")
    carved = set(ranked[: max(1, round(CARVED_SHARE * len(ranked)))])
    return (
        [example for example, key in zip(examples, keys, strict=True) if key not in carved],
        [example for example, key in zip(examples, keys, strict=True) if key in carved],
    )


def _unmarked(example: Example) -> str:
    text = "".join(example.text)
    for opening, closing in MARKERS:
        text = text.replace(opening, "").replace(closing, "")
    return text


def _subsample(examples: list[Example], size: int, notes: list[str]) -> list[Example]:
    """The same uniform sample for every model and seed."""
    if size >= len(examples):
        notes.append(f"train_size is {size}, and all {len(examples)} training examples are used.")
        return examples
    notes.append(f"Trained on a sample of {size} of the {len(examples)} training examples.")
    return [examples[i] for i in sorted(rng.sample(rng.key("train_size"), len(examples), size))]


def _check(splits: Splits, labels: tuple[str, ...], source: LabelledSource) -> None:
    train = splits["train"]
    if len(labels) < 2:
        raise LptError(f"{source.path}: train needs at least two labels, and has {list(labels)}.")
    if len(labels) > MAX_LABELS:
        raise LptError(
            f"{source.path} has {len(labels):,} labels, and the limit is {MAX_LABELS:,}. Check label_field."
        )
    if source.kind == "tagging" and len(train) > 20 and all(len(example.text) == 1 for example in train):
        raise LptError(
            f"{source.path}: every sentence has one word. Give a sentence a row, or save a word and its "
            "tag a line in a .txt file, with blank lines between sentences."
        )
    for split in ("dev", "test"):
        if {label for example in splits[split] for label in example.labels}.isdisjoint(labels):
            raise LptError(
                f"{source.path}: none of the labels in {split} occurs in train. "
                "Check that it is labelled, and spelled in the same way."
            )


def _oddities(splits: Splits, labels: tuple[str, ...]) -> list[str]:
    notes = []
    known, trained = set(labels), {example.text for example in splits["train"]}
    for split in ("dev", "test"):
        examples = splits[split]
        if unseen := sorted({label for example in examples for label in example.labels} - known):
            notes.append(f"Labels in {split} but not in train count as misses: {_some(unseen)}.")
        if unlabelled := sum(not example.labels for example in examples):
            notes.append(f"{unlabelled} {split} examples have no label, and are left out of LRAP.")
        if repeated := sum(example.text in trained for example in examples):
            notes.append(f"{repeated} of the {len(examples)} {split} texts also occur in train.")
    spellings: dict[str, list[str]] = {}
    for label in labels:
        spellings.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), []).append(label)
    if alike := [label for group in spellings.values() if len(group) > 1 for label in group]:
        notes.append(f"Labels that look like one are kept apart: {_some(alike)}.")
    return notes


def _some(labels: list[str], shown: int = 5) -> str:
    more = f" and {len(labels) - shown} more" if len(labels) > shown else ""
    return ", ".join(repr(label[:40]) for label in labels[:shown]) + more
