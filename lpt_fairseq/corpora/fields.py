"""Which field of a record holds what, and how its values compare."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from lpt_fairseq.corpora.dates import DATE_NAMES
from lpt_fairseq.corpora.formats.record import TEXT_NAMES, Record, is_prose
from lpt_fairseq.corpora.formats.text import normalize
from lpt_fairseq.errors import LptError, nearest

_MAX_LISTED = 30
_FIELD_NAME = re.compile(r"[\w-]+( [\w-]+)?")  # what is longer is the first row of a table without a header


def field_names(sample: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(name for record in sample for name in record.fields))


def abridged(names: Sequence[str], shown: int) -> str:
    """As in "a, b and 3 more"."""
    listed = ", ".join(names[:shown])
    if len(names) > shown:
        return f"{listed} and {len(names) - shown:,} more"
    return listed


def listed_fields(sample: Sequence[Record]) -> str:
    """Of many, those that hold prose come first."""
    names = field_names(sample)
    if len(names) > _MAX_LISTED:
        names.sort(key=lambda name: not holds_prose(sample, name))
    return abridged([repr(name[:40]) for name in names], _MAX_LISTED)


def holds_prose(sample: Sequence[Record], name: str) -> bool:
    return any(is_prose(record.fields.get(name)) for record in sample)


def has_field(sample: Sequence[Record], name: str) -> bool:
    for record in sample:
        if record.get(name) is not None or name.casefold() in map(str.casefold, record.fields):
            return True
    return False


def require_field(sample: Sequence[Record], name: str) -> str:
    if not has_field(sample, name):
        names = field_names(sample)
        raise LptError(
            f"{sample[0].path} has no field {name!r}.{nearest(name, names)} "
            f"Its fields: {listed_fields(sample)}."
        )
    return name


def find_text_field(sample: Sequence[Record]) -> str:
    """`text`; else the only field with a name like `body`; else the only one that holds prose."""
    if has_field(sample, "text"):
        return "text"
    found = [name for name in TEXT_NAMES if has_field(sample, name)]
    if not found:
        names = filter(_FIELD_NAME.fullmatch, field_names(sample))
        found = [name for name in names if holds_prose(sample, name)]
    if len(found) != 1:
        raise LptError(
            f"Which field of {sample[0].path} is the text? Set text_field to one of: "
            f"{listed_fields(sample)}. If these are data, add a header row or set format to lines."
        )
    return found[0]


def named_fields(sample: Sequence[Record], given: str | Sequence[str]) -> list[str]:
    """A list, one name, or names with commas between them."""
    if isinstance(given, str) and has_field(sample, given):
        return [given]
    if isinstance(given, str):
        given = [name.strip() for name in given.split(",")]
    return [require_field(sample, name) for name in given]


def as_names(given: str | Sequence[str] | None) -> list[str]:
    """All that `named_fields` could make of it."""
    if isinstance(given, str):
        return [given, *given.split(",")]
    return list(given or ())


def find_date_field(sample: Sequence[Record]) -> str:
    """`date`; else the only field with a name like `created_at`, where `time` and `year` come last."""
    for names in (DATE_NAMES[:1], DATE_NAMES[1:-2], DATE_NAMES[-2:]):
        found = [name for name in names if has_field(sample, name)]
        if found:
            break
    if len(found) != 1:
        raise LptError(
            f"Which field of {sample[0].path} is the date? Set date_field to one of: {listed_fields(sample)}."
        )
    return found[0]


def as_text(value: Any) -> str | None:
    """A string, a number or a list of paragraphs as one text, and None for anything else."""
    if isinstance(value, list) and all(isinstance(paragraph, str) for paragraph in value):
        value = "\n".join(value)
    elif isinstance(value, bytes):  # Parquet from older writers
        try:
            value = value.decode()
        except UnicodeDecodeError:
            return None
    elif value is None or value != value:  # pandas writes NaN for a missing text
        return ""
    elif isinstance(value, int | float):
        value = str(value)
    return normalize(value) if isinstance(value, str) else None


def labels(value: Any) -> list[str]:
    """A field's value or values as names. 2020, 2020.0 and "2020" are all "2020"."""
    items = value if isinstance(value, list | tuple) else [value]
    names = []
    for item in items:
        if item is None or isinstance(item, dict | list):
            continue
        name = normalize(str(item))
        if name:
            names.append(re.sub(r"^(\d+)\.0+$", r"\1", name))
    return names


def folded(label: str) -> str:
    """Equal for labels that differ only in how they were typed."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
