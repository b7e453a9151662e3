"""Examples from records: JSON lines, CSV, TSV and Parquet."""

import ast
import json
import re
from collections.abc import Sequence
from typing import Any

from lpt_fairseq.corpora.labelled.kinds import Example, Text
from lpt_fairseq.corpora.labelled.lines import check_tag
from lpt_fairseq.corpora.labelled.source import LabelledSource
from lpt_fairseq.corpora.records import Record
from lpt_fairseq.corpora.tables import TEXT_NAMES
from lpt_fairseq.corpora.text import normalize
from lpt_fairseq.errors import LptError, nearest

WORD_NAMES = ("tokens", "words", *TEXT_NAMES)
LABEL_NAMES = {
    "classification": ("label", "labels", "class", "category", "target"),
    "tagging": ("tags", "ner_tags", "labels", "label", "ner"),
    "multilabel": ("labels", "label", "tags", "hashtags", "categories"),
}
SEPARATORS = "|;,"
MAX_LIST_CHARACTERS = 1_000_000  # of a list written in one cell
_WRAPPED = re.compile(r"\[[^][]*\]|\{[^{}]*\}|\((?=.*,)[^()]*\)")


def text_names(kind: str) -> tuple[str, ...]:
    return WORD_NAMES if kind == "tagging" else TEXT_NAMES


def find_field(record: Record, given: str | None, usual: Sequence[str], key: str) -> str:
    """The name of a field: the one given, or else the first usual one that the record has."""
    present = {name.strip().casefold() for name in record.fields}
    for name in [given] if given else usual:
        if name.casefold() in present or record.get(name) is not None:
            return name
    names = [name[:40] for name in record.fields][:20]
    if given:
        raise LptError(f"{record.place} has no field {given!r}.{nearest(given, names)} It has {names}.")
    raise LptError(
        f"{record.place} has no field {usual[0]!r}, only {names}. Set {key} to the right one; "
        "a table needs a header row, and a name that ends in .csv or .tsv."
    )


def read_text(record: Record, field: str, kind: str) -> Text:
    value = record.get(field)
    if kind == "tagging" and (words := _items(value)):
        return tuple(_scalar(word, record, field) for word in words)
    if not (text := _scalar(value or None if isinstance(value, list) else value, record, field)):
        raise LptError(f"{record.place} has an empty {field}. Fill it in, or remove the row.")
    return tuple(text.split()) if kind == "tagging" else text


def read_examples(records: list[Record], source: LabelledSource, separator: str | None) -> list[Example]:
    if not records:
        return []
    kind = source.kind
    text_field = find_field(records[0], source.text_field, text_names(kind), "text_field")
    label_field = find_field(records[0], source.label_field, LABEL_NAMES[kind], "label_field")
    examples = []
    for record in records:
        text = read_text(record, text_field, kind)
        if kind == "classification":
            labels: tuple[str, ...] = (_one_label(record, label_field),)
        elif kind == "tagging":
            labels = _tags(record, label_field, len(text))
        else:
            labels = _label_set(record, label_field, separator)
        examples.append(Example(text, labels))
    return examples


def _one_label(record: Record, field: str) -> str:
    value = record.get(field)
    if isinstance(value, list):
        if len(value) != 1:
            raise LptError(f"{record.place} has {len(value)} labels. For that, set kind: multilabel.")
        value = value[0]
    if not (label := _scalar(value, record, field)):
        raise LptError(f"{record.place} has no {field}. Fill it in, or remove the row.")
    return label


def _tags(record: Record, field: str, words: int) -> tuple[str, ...]:
    value = record.get(field)
    tags = _items(value)
    if tags is None:
        tags = _scalar(value, record, field).split()
    if len(tags) != words:
        raise LptError(f"{record.place} has {words} words and {len(tags)} tags. Give each word one tag.")
    return tuple(check_tag(_scalar(tag, record, field), record.place) for tag in tags)


def _label_set(record: Record, field: str, separator: str | None) -> tuple[str, ...]:
    value = record.get(field)
    items = _label_items(value)
    if items is None:
        cell = _scalar(value, record, field)
        items = cell.split(separator) if separator else [cell]
    labels = [_scalar(item, record, field) for item in items]
    if len(set(labels)) < len(labels) and set(labels) <= {"0", "1", "true", "false"}:
        raise LptError(f"{record.place}: {field} looks like a row of 0s and 1s. List the labels by name.")
    return tuple(sorted(set(labels) - {""}))


def find_separator(records: list[Record], source: LabelledSource, earlier: str | None) -> str | None:
    """What stands between a cell's labels. `earlier` is that of the set's files before this one."""
    if source.kind != "multilabel" or source.label_separator or not records:
        return source.label_separator or earlier
    field = find_field(records[0], source.label_field, LABEL_NAMES[source.kind], "label_field")
    values = (record.get(field) for record in records)
    cells = [value for value in values if isinstance(value, str) and _label_items(value) is None]
    found = [separator for separator in SEPARATORS if any(separator in cell for cell in cells)]
    if len(found) > 1:
        raise LptError(
            f"{records[0].path}: the labels hold both {found[0]!r} and {found[1]!r}. "
            "Set label_separator to the one that stands between labels."
        )
    if not (found or earlier) and any(" " in cell.strip() for cell in cells):
        raise LptError(
            f"{records[0].path}: the labels hold spaces and no other separator. Set label_separator: ' ' if "
            "spaces stand between labels, or '|' if they are part of them."
        )
    return found[0] if found else earlier


def _label_items(value: Any) -> list[Any] | None:
    """A list of labels may also be a tuple or a set, or have no quotes, as Java and SQL print one."""
    items = _items(value)
    if items is None and isinstance(value, str) and (wrapped := _WRAPPED.fullmatch(value.strip())):
        inside = wrapped[0][1:-1]
        if re.fullmatch(r"[\d\s]*", inside):
            return inside.split()
        return _items(f"[{inside}]") or [item.strip(" '\"") for item in re.split(f"[{SEPARATORS}]", inside)]
    return items


def _items(value: Any) -> list[Any] | None:
    """A list, or one that JSON, Python or NumPy has written into a cell."""
    if isinstance(value, str) and value.strip()[:1] + value.strip()[-1:] == "[]":
        cell = value.strip()
        if len(cell) > MAX_LIST_CHARACTERS:
            return None
        # NumPy leaves out the commas, and Python would join the strings.
        with_commas = re.sub(r"""('(?:[^'\\]|\\.)*'?|"(?:[^"\\]|\\.)*"?)\s*,?""", r"\1,", cell)
        for parse, text in ((json.loads, cell), (ast.literal_eval, with_commas)):
            try:
                return list(parse(text))
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    return value if isinstance(value, list) else None


def _scalar(value: Any, record: Record, field: str) -> str:
    """A value as text. A missing one is empty, and 1.0 is "1", as tables make of whole numbers."""
    if isinstance(value, str):
        return normalize(value)
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, int | float):
        return json.dumps(value)
    raise LptError(f"{record.place}: {field} should hold text, but holds a {type(value).__name__}.")
