"""The first pass: every document into a scratch file, and its hashes into memory.

With all hashes at hand, duplicates and splits are settled before anything is tokenized, and one reading
serves all the steps of a dated file.
"""

import fcntl
import os
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO

import numpy as np

from lpt_fairseq.corpora.chats import CHAT_TYPE
from lpt_fairseq.corpora.documents import DocumentReader
from lpt_fairseq.corpora.fields import folded
from lpt_fairseq.corpora.formats.archives import Portion
from lpt_fairseq.corpora.formats.record import Reading
from lpt_fairseq.corpora.hashes import duplicate_hash, exact_hash, text_hash
from lpt_fairseq.corpora.passages import SHORTEST
from lpt_fairseq.corpora.workers import Advance, parallel_map
from lpt_fairseq.errors import LptError

MAX_STEPS = 1000  # from one split
BLOCK_BYTES = 1 << 20  # that a worker gathers before it writes them

# A document's format. Each higher number stands for one or more types of file.
CHAT, PLAIN, PARAGRAPHS = range(3)  # the last two: a line or a record, without and with a blank line in it


class _StepNumbers(dict[str, int]):
    """Numbers step names. Names that differ only in how they were typed share the first one's number."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._by_folded: dict[str, int] = {}

    def __missing__(self, name: str) -> int:
        self[name] = self._by_folded.setdefault(folded(name), len(self.names))
        if self[name] == len(self.names):
            self.names.append(name)
        if len(self.names) > MAX_STEPS:
            raise LptError(
                f"This split gives more than the limit of {MAX_STEPS} steps. Split by another field."
            )
        return self[name]


def _format(text: str, file_type: str) -> int:
    if file_type == CHAT_TYPE:
        return CHAT
    if file_type:
        return PARAGRAPHS + 1 + exact_hash(file_type) % 253
    return PARAGRAPHS if len(text) >= SHORTEST and "\n\n" in text else PLAIN


@dataclass
class _Columns:
    """An entry for each document."""

    starts: array = field(default_factory=lambda: array("Q"))  # in the scratch file
    sizes: array = field(default_factory=lambda: array("I"))  # in bytes
    hashes: array = field(default_factory=lambda: array("Q"))
    duplicate_hashes: array = field(default_factory=lambda: array("Q"))
    exact_hashes: array = field(default_factory=lambda: array("Q"))
    formats: array = field(default_factory=lambda: array("B"))
    steps: array = field(default_factory=lambda: array("H"))
    papers: array = field(default_factory=lambda: array("Q"))  # empty unless the source is S2ORC


class Spool:
    """A source's documents by number. `scratch` is a file with no name, so no kill can leave it behind."""

    def __init__(self, reader: DocumentReader, scratch: IO[bytes], workers: int, advance: Advance) -> None:
        self._reader, self._scratch = reader, scratch
        self.reading = reader.new_reading()
        columns, numbers = _Columns(), _StepNumbers()
        with parallel_map(self._write, reader.tasks(), workers, advance) as results:
            for part, names, reading in results:
                columns.starts += part.starts
                columns.sizes += part.sizes
                columns.hashes += part.hashes
                columns.duplicate_hashes += part.duplicate_hashes
                columns.exact_hashes += part.exact_hashes
                columns.papers += part.papers
                columns.formats += part.formats
                renumbered = np.array([numbers[name] for name in names], np.uint16)
                columns.steps.frombytes(renumbered[np.asarray(part.steps)].tobytes())
                self.reading.include(reading)
        self.reading.values |= reader.values_in_metadata
        self.step_names = numbers.names
        self._starts, self.sizes = np.asarray(columns.starts), np.asarray(columns.sizes)
        self.steps, self.papers = np.asarray(columns.steps), np.asarray(columns.papers)
        self.formats = np.asarray(columns.formats)
        self.hashes = np.asarray(columns.hashes)
        self.duplicate_hashes = np.asarray(columns.duplicate_hashes)
        self.exact_hashes = np.asarray(columns.exact_hashes)

    def _write(self, task: Sequence[Portion], advance: Advance) -> tuple[_Columns, list[str], Reading]:
        columns, numbers, reading = _Columns(), _StepNumbers(), self._reader.new_reading()
        block = bytearray()
        for text, step, paper, file_type in self._reader.read(task, reading):
            content = text.encode()
            block += content
            columns.sizes.append(len(content))
            columns.hashes.append(text_hash(text))
            columns.duplicate_hashes.append(duplicate_hash(text))
            columns.exact_hashes.append(exact_hash(text))
            columns.formats.append(_format(text, file_type))
            columns.steps.append(numbers[step])
            if paper:
                columns.papers.append(duplicate_hash(paper))
            if len(block) >= BLOCK_BYTES:
                advance(self._append(block, columns))
                block.clear()
        advance(self._append(block, columns))
        return columns, numbers.names, reading

    def _append(self, block: bytearray, columns: _Columns) -> int:
        """Write the documents that have no start yet, and return their number. All workers share the file."""
        fcntl.lockf(self._scratch, fcntl.LOCK_EX)
        try:
            start = self._scratch.seek(0, os.SEEK_END)
            self._scratch.write(block)
            self._scratch.flush()
        finally:
            fcntl.lockf(self._scratch, fcntl.LOCK_UN)
        sizes = columns.sizes[len(columns.starts) :]
        for size in sizes:
            columns.starts.append(start)
            start += size
        return len(sizes)

    def texts(self, documents: np.ndarray) -> Iterator[str]:
        for start, size in zip(self._starts[documents].tolist(), self.sizes[documents].tolist(), strict=True):
            yield os.pread(self._scratch.fileno(), size, start).decode()
