"""Taking a set's fields out of a user's records."""

import ast
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lpt_fairseq.corpora.fields import abridged
from lpt_fairseq.corpora.folders import natural
from lpt_fairseq.corpora.formats.recognising import records_in
from lpt_fairseq.corpora.formats.record import Reading, Record
from lpt_fairseq.data.tokenizers.base import without_surrogates
from lpt_fairseq.errors import LptError

if TYPE_CHECKING:
    from lpt_fairseq.corpora.source import Source

FIELDS_SHOWN = 8


def records_of(
    source: "Source", columns: Sequence[str], files: Iterable[Path] | None = None
) -> Iterator[Record]:
    """Those that are not blank, of all of a source's files or of some. `columns` help to find a header."""
    reading = Reading(source.encoding, columns=tuple(columns), element=source.element, sheet=source.sheet)
    for file in source.files if files is None else files:
        for record in records_in(file, source.format, reading):
            if not record.is_blank:
                yield record


def is_empty(value: Any) -> bool:
    if isinstance(value, float):
        return math.isnan(value)  # as pandas marks a gap
    return value in (None, [], {}) or not str(value).strip()


def find(record: Record, *names: str) -> Any:
    """The first of these fields that the record has filled in, or None."""
    for name in names:
        value = record.get(name)
        if not is_empty(value):
            return value
    return None


def missing(record: Record, what: str) -> LptError:
    filled = [name[:30] for name, value in record.fields.items() if not is_empty(value)]
    return LptError(
        f"{record.place} has no {what}. Each record of this set needs that field. "
        f"This one has: {abridged(filled, FIELDS_SHOWN)}."
    )


def text_in(record: Record, *names: str) -> str:
    """The first name is the usual one."""
    value = find(record, *names)
    if value is None:
        raise missing(record, names[0])
    return as_text(value, record)


def as_text(value: Any, record: Record) -> str:
    if isinstance(value, list | dict):
        raise LptError(f"{record.place} has {value!r:.60} where one text should be. Give it one.")
    if isinstance(value, float) and value.is_integer():  # as pandas writes a year
        value = int(value)
    return without_surrogates(str(value)).strip()


def as_list(value: Any) -> list[Any]:
    """A list, the `text` of a mapping as in SQuAD and ARC, or a list as a table's cell spells it."""
    if isinstance(value, dict) and "text" in value:
        value = value["text"]
    if isinstance(value, str) and re.fullmatch(r"\s*\[.*\]\s*", value, re.DOTALL):
        with suppress(ValueError, SyntaxError, MemoryError, RecursionError):
            # NumPy puts no commas between the items, and Python would join them.
            value = ast.literal_eval(re.sub(r"""(?<=['"])\s+(?=['"])""", ", ", value.strip()))
    return list(value) if isinstance(value, list | tuple) else [value]


def numbered_columns(record: Record, pattern: str) -> list[Any]:
    """The values of the fields whose names match, such as answer_1 and answer_2, in the names' order."""
    names = [name for name in record.fields if re.fullmatch(pattern, name.strip(), re.IGNORECASE)]
    return [record.fields[name] for name in sorted(names, key=lambda name: natural(name.strip().lower()))]
