"""Which columns of a labelled set hold the text and the labels, and what the labels' numbers stand for."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from lpt_fairseq.corpora.fields import (
    field_names,
    find_text_field,
    has_field,
    holds_prose,
    listed_fields,
    named_fields,
    require_field,
)
from lpt_fairseq.corpora.formats.record import TEXT_NAMES, Record
from lpt_fairseq.corpora.labelled.source import LabelledSource
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import read_json

WORD_NAMES = ("tokens", "words", *TEXT_NAMES)
LABEL_NAMES = {
    "classification": ("label", "labels", "class", "category", "target"),
    "tagging": ("tags", "ner_tags", "labels", "label", "ner"),
    "multilabel": ("labels", "label", "tags", "hashtags", "categories"),
    "regression": ("label", "score", "labels", "target", "similarity_score", "rating"),
}
PAIR_NAMES = (  # ours, then those of GLUE, SuperGLUE and their like
    ("text", "text_pair"),
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("question", "passage"),
    ("query", "passage"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("sentence_a", "sentence_b"),
)


class Columns(NamedTuple):
    texts: list[str]  # two for a pair
    label: str


def text_names(kind: str) -> tuple[str, ...]:
    return WORD_NAMES if kind == "tagging" else TEXT_NAMES


def usual_columns(kind: str) -> tuple[str, ...]:
    return (*text_names(kind), *LABEL_NAMES[kind], *(name for pair in PAIR_NAMES for name in pair))


def find_texts(sample: Sequence[Record], kind: str, given: str | Sequence[str] | None) -> list[str]:
    if given:
        names = named_fields(sample, given)
        if len(names) > (1 if kind == "tagging" else 2):
            raise LptError(f"text_field names {len(names)} fields. A text has one, and a sentence pair two.")
        return names
    if kind != "tagging":
        for first, second in PAIR_NAMES:
            if has_field(sample, first) and has_field(sample, second):
                return [first, second]
    for name in text_names(kind):
        if has_field(sample, name):
            return [name]
    return [find_text_field(sample)]


def find_columns(
    sample: Sequence[Record], kind: str, text_field: str | Sequence[str] | None, label_field: str | None
) -> Columns:
    labels = [name for name in LABEL_NAMES[kind] if has_field(sample, name)]
    if not (label_field or labels):
        raise LptError(
            f"Which field of {sample[0].path} has the labels? "
            f"Set label_field to one of: {listed_fields(sample)}. A table needs a header row."
        )
    if not label_field and _disagree(sample, labels):
        what = "is the score" if kind == "regression" else "has the labels"
        raise LptError(f"Which field of {sample[0].path} {what}? Set label_field to {' or '.join(labels)}.")
    label = require_field(sample, label_field) if label_field else labels[0]
    unlabelled = [_without_field(record, label) for record in sample]
    texts = find_texts(unlabelled, kind, text_field)
    if not text_field and len(texts) == 1 and kind != "tagging":
        _check_only_text(unlabelled, texts[0])
    return Columns(texts, label)


def _without_field(record: Record, name: str) -> Record:
    kept = {key: value for key, value in record.fields.items() if not _is_among(key, [name])}
    return record._replace(fields=kept)


def _disagree(sample: Sequence[Record], names: list[str]) -> bool:
    """Whether it matters which of these fields is read."""
    return any(record.get(name) != record.get(names[0]) for record in sample for name in names[1:])


def _check_only_text(sample: Sequence[Record], text: str) -> None:
    """Refuse a field that is named like the text's second half, or that may as well be the text."""
    for name in field_names(sample):
        is_rival = text != "text" and _is_among(name, TEXT_NAMES) and holds_prose(sample, name)
        if _is_named_like(name, text) or (is_rival and _disagree(sample, [text, name])):
            raise LptError(
                f"Which field of {sample[0].path} is the text? "
                f"Set text_field to {text} or {name}, or for pairs to [{text}, {name}]."
            )


def remarks_on(columns: Columns, sample: Sequence[Record], source: LabelledSource) -> list[str]:
    """What was read, where there was more to choose from."""
    names = field_names(sample)
    ignored = [name for name in names if not _is_among(name, [*columns.texts, columns.label, "split"])]
    remarks = []
    if len(columns.texts) == 2:
        remarks.append(f"It is read as pairs of {' and '.join(columns.texts)}.")
    texts = [name for name in ignored if holds_prose(sample, name)]
    if texts and not source.text_field:
        pair = [name[:40] for name in names if _is_among(name, [texts[0], columns.texts[-1]])]
        remarks.append(
            f"The model doesn't see the text in {', '.join(texts)[:200]}. "
            f"For pairs, set text_field: [{', '.join(pair)}]."
        )
    return remarks


def _is_named_like(name: str, text_field: str) -> bool:
    return bool(re.fullmatch(f"{re.escape(text_field)}_?[2b]", name.strip(), re.IGNORECASE))


def _is_among(name: str, names: Sequence[str]) -> bool:
    return name.strip().casefold() in map(str.casefold, names)


def label_names(path: Path, features: dict[str, Any], field: str) -> list[str]:
    """By number, as `datasets` notes them in the file or beside it. Empty where it doesn't."""
    info = path.with_name("dataset_info.json")
    with suppress(AttributeError, KeyError, TypeError, StopIteration):
        if not features and info.exists():
            features = read_json(info)["features"]
        feature = next(value for name, value in features.items() if _is_among(name, [field]))
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        return list(map(str, feature["names"]))
    return []
