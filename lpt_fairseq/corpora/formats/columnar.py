"""Parquet, and Arrow as `datasets` saves it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from lpt_fairseq.corpora.formats.record import Reading, Record
from lpt_fairseq.corpora.formats.text import DAMAGE

ROWS_AT_ONCE = 256


def read_parquet(raw: Any, name: str, reading: Reading) -> Iterator[Record]:
    return _records(_parquet_batches(raw), name, reading, "Parquet")


def read_arrow(raw: Any, name: str, reading: Reading) -> Iterator[Record]:
    return _records(_arrow_batches(raw), name, reading, "Arrow")


def _parquet_batches(raw: Any) -> Iterator[Any]:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(raw, pre_buffer=False)  # its buffer would keep all that was read
    yield from file.iter_batches(ROWS_AT_ONCE, use_threads=False)


def _arrow_batches(raw: Any) -> Iterator[Any]:
    import pyarrow

    if raw.peek(6).startswith(b"ARROW1"):  # Feather
        file = pyarrow.ipc.open_file(raw)
        batches = map(file.get_batch, range(file.num_record_batches))
    else:
        batches = pyarrow.ipc.open_stream(raw)
    for batch in batches:
        batch.validate(full=True)  # or else a damaged offset is read as it is
        yield from (batch.slice(first, ROWS_AT_ONCE) for first in range(0, len(batch), ROWS_AT_ONCE))


def _records(batches: Iterator[Any], name: str, reading: Reading, format: str) -> Iterator[Record]:
    import pyarrow

    row = 0
    try:
        for batch in batches:
            if not row:
                reading.features = _features(batch.schema.metadata or {})
            names = batch.schema.names
            for values in zip(*map(_values, batch.columns), strict=True):
                row += 1
                yield Record(dict(zip(names, values, strict=True)), name, row)
    except (pyarrow.ArrowException, UnicodeDecodeError, MemoryError, *DAMAGE) as error:
        message = f"{name} is cut off, damaged or not {format}, at row {row + 1} ({error}). Fetch it again."
        reading.broken("cut-off files", message)


def _values(column: Any) -> list[Any]:
    """Values that Python can't hold are neither text nor dates, which matters only if the column is used."""
    import pyarrow

    if pyarrow.types.is_timestamp(column.type):  # Python has no nanoseconds, and may lack the time zone
        column = column.cast(pyarrow.timestamp("us"), safe=False)
    try:
        return column.to_pylist()
    except (ValueError, OverflowError, pyarrow.ArrowException):
        if len(column) == 1:
            return [{}]
        return [_values(column.slice(row, 1))[0] for row in range(len(column))]


def _features(metadata: dict[bytes, bytes]) -> dict[str, Any]:
    with suppress(KeyError, ValueError, TypeError, RecursionError):
        return dict(json.loads(metadata[b"huggingface"])["info"]["features"])
    return {}
