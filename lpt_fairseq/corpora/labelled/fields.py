"""Examples from records: JSON, tables, Parquet and the like."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from lpt_fairseq.corpora.formats.record import Record
from lpt_fairseq.corpora.formats.text import normalize
from lpt_fairseq.corpora.labelled.columns import Columns
from lpt_fairseq.corpora.labelled.kinds import Example, ExampleText, Pair, check_tag
from lpt_fairseq.corpora.labelled.source import LabelledSource
from lpt_fairseq.errors import LptError

SEPARATORS = "|;,"
MAX_LIST_CHARACTERS = 1_000_000  # of a list written in one cell
_WRAPPED = re.compile(r"\[[^][]*\]|\{[^{}]*\}|\((?=.*,)[^()]*\)")
_QUOTED_ITEM = re.compile(r"""('(?:[^'\\]|\\.)*'?|"(?:[^"\\]|\\.)*"?)\s*,?""")
_PARSE_ERRORS = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


def read_text(record: Record, fields: Sequence[str], kind: str) -> ExampleText:
    if len(fields) == 2:
        return Pair(_sentence(record, fields[0]), _sentence(record, fields[1]))
    (field,) = fields
    if kind != "tagging":
        return _sentence(record, field)
    words = _items(record.get(field))
    if words:
        return tuple(_scalar(word, record, field) for word in words)
    return tuple(_sentence(record, field).split())


def _sentence(record: Record, field: str) -> str:
    value = record.get(field)
    text = _scalar(None if value == [] else value, record, field)
    if not text:
        raise LptError(f"{record.place} has an empty {field}. Fill it in, or remove the row.")
    return text


def read_example(
    record: Record, columns: Columns, source: LabelledSource, names: list[str], separator: str | None
) -> Example:
    """`names` are those of numbered labels, and `separator` stands between a cell's labels."""
    text = read_text(record, columns.texts, source.kind)
    field = columns.label
    if source.kind == "regression":
        return Example(text, (_number(record, field),))
    if source.kind == "classification":
        labels: tuple[str, ...] = (_one_label(record, field),)
    elif isinstance(text, tuple):
        labels = _tags(record, field, len(text))
    else:
        labels = _label_set(record, field, separator)

    labels = tuple(_named(label, names) for label in labels)
    if source.kind == "tagging" and not (source.label_field or names):
        labels = tuple(check_tag(tag, record.place) for tag in labels)
    return Example(text, labels)


def _named(label: str, names: list[str]) -> str:
    is_number = label.isdecimal() and len(label) < 9
    if is_number and int(label) < len(names):
        return names[int(label)]
    return label


def _number(record: Record, field: str) -> str:
    written = _one_label(record, field)
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", written):
        raise LptError(
            f"{record.place}: the comma in {written} can be read in two ways. Use a decimal point."
        )
    with suppress(ValueError):
        number = float(written.replace(",", "."))
        if abs(number) < 1e18:  # and so not NaN
            return repr(number)
    raise LptError(
        f"{record.place}: {written[:40]!r} is not a number. Repair it, or set kind: classification."
    )


def _one_label(record: Record, field: str) -> str:
    value = record.get(field)
    if isinstance(value, list):
        if len(value) != 1:
            raise LptError(f"{record.place} has {len(value)} labels. For that, set kind: multilabel.")
        value = value[0]
    label = _scalar(value, record, field)
    if not label:
        raise LptError(f"{record.place} has no {field}. Fill it in, or remove the row.")
    return label


def _tags(record: Record, field: str, words: int) -> tuple[str, ...]:
    value = record.get(field)
    tags = _items(value)
    if tags is None:
        tags = _scalar(value, record, field).split()
    if len(tags) != words:
        raise LptError(f"{record.place} has {words} words and {len(tags)} tags. Give each word one tag.")
    return tuple(_scalar(tag, record, field) for tag in tags)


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


def find_separator(
    records: list[Record], field: str, source: LabelledSource, earlier: str | None
) -> str | None:
    """What stands between a cell's labels. `earlier` is that of the set's files before this one."""
    if source.kind != "multilabel" or source.label_separator or not records:
        return source.label_separator or earlier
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
    if items is not None or not isinstance(value, str) or not _WRAPPED.fullmatch(value.strip()):
        return items
    inside = value.strip()[1:-1]
    if re.fullmatch(r"[\d\s]*", inside):
        return inside.split()
    return _items(f"[{inside}]") or [item.strip(" '\"") for item in re.split(f"[{SEPARATORS}]", inside)]


def _items(value: Any) -> list[Any] | None:
    """A list, or one that JSON, Python or NumPy has written into a cell."""
    if isinstance(value, list):
        return value
    if not isinstance(value, str):
        return None
    cell = value.strip()
    if not (cell.startswith("[") and cell.endswith("]")) or len(cell) > MAX_LIST_CHARACTERS:
        return None
    with suppress(*_PARSE_ERRORS):
        return list(json.loads(cell))
    # NumPy leaves out the commas, and Python would join the strings.
    with_commas = _QUOTED_ITEM.sub(r"\1,", cell)
    with suppress(*_PARSE_ERRORS):
        return list(ast.literal_eval(with_commas))
    return None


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
