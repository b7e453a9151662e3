"""Records from text, JSON, CSV and Parquet files, compressed or in archives."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from lpt_fairseq.corpora.archives import Part, parts
from lpt_fairseq.corpora.json_values import json_values, looks_like_json
from lpt_fairseq.corpora.tables import table_rows
from lpt_fairseq.corpora.text import DAMAGE, MAX_CHARACTERS, Reading, TextFile, too_long
from lpt_fairseq.errors import LptError, nearest

FORMATS = ("lines", "blocks", "files", "json", "jsonl", "csv", "tsv", "parquet")
_EXTENSIONS = {"json": "json", "jsonl": "json", "ndjson": "json", "csv": "csv", "tsv": "tsv", "tab": "tsv"}
_WRAPPERS = ("data", "records", "rows", "items", "results", "documents")  # as in {"data": [...]}


class Record(NamedTuple):
    fields: dict[str, Any]
    path: str
    line: int  # in Parquet, the row

    @property
    def place(self) -> str:
        return f"{self.path}, line {self.line}"

    def get(self, name: str) -> Any:
        """A field in any letter case, or None. `user.lang` is the field `lang` of the field `user`."""
        return self.fields[name] if name in self.fields else _find(self.fields, name.casefold())


def _find(fields: Any, name: str) -> Any:
    if not isinstance(fields, dict):
        return None
    for key, value in fields.items():
        if key.strip().casefold() == name:
            return value
    outer, dot, inner = name.partition(".")
    return _find(_find(fields, outer), inner) if dot else None


def records_in(path: Path, format: str | None = None, reading: Reading | None = None) -> Iterator[Record]:
    """A file's records. Plain text gives the one field `text`."""
    if format not in (None, *FORMATS):
        raise LptError(
            f"Unknown format {format!r}.{nearest(str(format), FORMATS)} Use: {', '.join(FORMATS)}."
        )
    for part in parts(path):
        for records in part_records(part, format, reading or Reading()):
            yield from records


def part_records(part: Part, format: str | None, reading: Reading) -> Iterator[Iterator[Record]]:
    """The records of each file in a part. One file's must be used before the next is asked for."""
    for name, raw in part.files(reading):
        yield _file_records(name, raw, format, reading)


def _file_records(name: str, raw: Any, format: str | None, reading: Reading) -> Iterator[Record]:
    extension = re.sub(r"\.(gz|bz2|xz|zstd?)$", "", name.lower()).rpartition(".")[2]
    try:
        magic = raw.peek(4)
    except DAMAGE as error:
        reading.broken("cut-off files", f"{name} is cut off or damaged at line 1 ({error}). Fetch it again.")
        return
    if "parquet" in (format, extension) or magic.startswith(b"PAR1\x15"):
        yield from _parquet_records(name, raw, reading)
        return
    file = TextFile(raw, name, reading)
    format = format or ("json" if looks_like_json(file.head) else _EXTENSIONS.get(extension, "lines"))
    if format in ("json", "jsonl"):
        yield from _json_records(file)
    elif format in ("csv", "tsv"):
        for line, cells in table_rows(file, "," if format == "csv" else "\t"):
            yield Record(cells, name, line)
    elif format == "blocks":
        yield from _blocks(file)
    elif format == "files":
        yield Record({"text": file.read()}, name, 1)
    else:
        yield from (
            Record({"text": line.rstrip("\n")}, name, file.line) for line in file if not line.isspace()
        )


def _blocks(file: TextFile) -> Iterator[Record]:
    """Documents with blank lines between them."""
    lines: list[str] = []
    start = size = 0
    for line in file:
        if line.strip(" \t\n"):
            start, size = (start, size + len(line)) if lines else (file.line, len(line))
            lines.append(line.rstrip(" \t\n"))
            if size > MAX_CHARACTERS:
                raise too_long(file.name, start, "block")
        elif lines:
            yield Record({"text": "\n".join(lines)}, file.name, start)
            lines = []
    if lines:
        yield Record({"text": "\n".join(lines)}, file.name, start)


def _json_records(file: TextFile) -> Iterator[Record]:
    for line, value in json_values(file):
        for item in _unwrapped(value):
            if isinstance(item, dict | str):
                yield Record(item if isinstance(item, dict) else {"text": item}, file.name, line)
            else:
                message = f"{file.name}, line {line} holds neither an object nor a string. Repair it."
                file.reading.broken("broken lines", message)


def _unwrapped(value: Any) -> list[Any]:
    """The records in a wrapper such as {"data": [...]}. A Twitter page needs its `includes`, and is kept."""
    if isinstance(value, dict) and not value.keys().isdisjoint(_WRAPPERS) and "includes" not in value:
        items = next(value[key] for key in _WRAPPERS if key in value)
        has_text = any(isinstance(other, str) and " " in other for other in value.values())
        if items and isinstance(items, list) and isinstance(items[0], dict) and not has_text:
            return items
    return [value]


def _parquet_records(name: str, raw: Any, reading: Reading) -> Iterator[Record]:
    import pyarrow
    import pyarrow.parquet

    row = 0
    try:
        for batch in pyarrow.parquet.ParquetFile(raw).iter_batches(batch_size=256, use_threads=False):
            # Times become UTC in microseconds: Python has no finer ones, and may lack the time zone.
            columns = [
                column.cast(pyarrow.timestamp("us"), safe=False)
                if pyarrow.types.is_timestamp(column.type)
                else column
                for column in batch.columns
            ]
            for fields in pyarrow.record_batch(columns, names=batch.schema.names).to_pylist():
                row += 1
                yield Record(fields, name, row)
    except (pyarrow.ArrowException, UnicodeDecodeError, *DAMAGE) as error:
        message = f"{name} is cut off, damaged or not Parquet, at row {row + 1} ({error}). Fetch it again."
        reading.broken("cut-off files", message)
