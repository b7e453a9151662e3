"""The first pass: every document into scratch files, and its hash into memory.

With all hashes at hand, duplicates and splits are settled before anything is tokenized, and one reading
serves all the steps of a dated file.
"""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lpt_fairseq.corpora.documents import DocumentReader
from lpt_fairseq.corpora.fields import folded
from lpt_fairseq.corpora.formats.archives import Part
from lpt_fairseq.corpora.formats.record import Reading
from lpt_fairseq.corpora.hashes import duplicate_hash, text_hash
from lpt_fairseq.corpora.workers import Advance, parallel_map
from lpt_fairseq.errors import LptError

MAX_STEPS = 1000  # from one split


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


@dataclass
class _Columns:
    """An entry for each document."""

    sizes: array = field(default_factory=lambda: array("I"))  # in bytes
    hashes: array = field(default_factory=lambda: array("Q"))
    duplicate_hashes: array = field(default_factory=lambda: array("Q"))
    steps: array = field(default_factory=lambda: array("H"))
    papers: array = field(default_factory=lambda: array("Q"))  # empty unless the source is S2ORC


class Spool:
    """A source's documents by number."""

    def __init__(self, reader: DocumentReader, folder: Path, workers: int, advance: Advance) -> None:
        self._reader, self._folder = reader, folder
        self.reading = reader.new_reading()
        columns, numbers, firsts = _Columns(), _StepNumbers(), []
        with parallel_map(self._write, list(enumerate(reader.tasks())), workers, advance) as results:
            for part, names, reading in results:
                firsts.append(len(columns.sizes))
                columns.sizes += part.sizes
                columns.hashes += part.hashes
                columns.duplicate_hashes += part.duplicate_hashes
                columns.papers += part.papers
                renumbered = np.array([numbers[name] for name in names], np.uint16)
                columns.steps.frombytes(renumbered[np.asarray(part.steps)].tobytes())
                self.reading.include(reading)
        self.reading.values |= reader.values_in_metadata
        self.step_names = numbers.names
        self.sizes, self.hashes = np.asarray(columns.sizes), np.asarray(columns.hashes)
        self.steps, self.papers = np.asarray(columns.steps), np.asarray(columns.papers)
        self.duplicate_hashes = np.asarray(columns.duplicate_hashes)
        self._firsts = np.array(firsts)  # each scratch file's first document
        self._ends = np.cumsum(self.sizes, dtype=np.int64)

    def _write(
        self, task: tuple[int, Sequence[Part]], advance: Advance
    ) -> tuple[_Columns, list[str], Reading]:
        number, parts = task
        columns, numbers, reading = _Columns(), _StepNumbers(), self._reader.new_reading()
        with (self._folder / str(number)).open("wb") as file:
            for text, step, paper in self._reader.read(parts, reading):
                columns.sizes.append(file.write(text.encode()))
                columns.hashes.append(text_hash(text))
                columns.duplicate_hashes.append(duplicate_hash(text))
                columns.steps.append(numbers[step])
                if paper:
                    columns.papers.append(duplicate_hash(paper))
                if len(columns.sizes) % 1000 == 0:
                    advance(1000)
        advance(len(columns.sizes) % 1000)
        return columns, numbers.names, reading

    def texts(self, documents: np.ndarray) -> Iterator[str]:
        files = np.searchsorted(self._firsts, documents, side="right") - 1
        for run in np.split(np.arange(len(documents)), np.flatnonzero(np.diff(files)) + 1):
            if len(run):
                yield from self._read(int(files[run[0]]), documents[run])

    def _read(self, number: int, documents: np.ndarray) -> Iterator[str]:
        first, sizes = self._firsts[number], self.sizes[documents]
        starts = self._ends[documents] - sizes - (self._ends[first] - self.sizes[first])
        with (self._folder / str(number)).open("rb") as file:
            for start, size in zip(starts.tolist(), sizes.tolist(), strict=True):
                file.seek(start)
                yield file.read(size).decode()
