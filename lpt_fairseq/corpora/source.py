"""A time step's source: which files, and which of their records become documents."""

import codecs
import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from lpt_fairseq.corpora import records, s2orc
from lpt_fairseq.corpora.archives import PART_BYTES, Part, is_clutter, parts
from lpt_fairseq.corpora.fields import as_text, find_text_field, labels, require_field
from lpt_fairseq.corpora.records import Record, part_records
from lpt_fairseq.corpora.selection import Selection
from lpt_fairseq.corpora.text import Reading
from lpt_fairseq.corpora.tweets import clean_tweet, looks_like_twitter, tweets
from lpt_fairseq.errors import LptError, nearest

CHOICES = {
    "format": (*records.FORMATS, "s2orc", "twitter"),
    "date_order": ("dmy", "mdy"),
    "clean": ("tweets",),
    "examples": ("packed", "document"),
}
SAMPLE = 200  # the first records of a file, which show its fields


@dataclass(frozen=True)
class Source:
    """The keys of an experiment's stream entry, as docs/corpora.md explains them. None means unset."""

    files: Sequence[Path]
    format: str | None = None
    encoding: str | None = None
    text_field: str | None = None
    where: dict[str, Any] | None = None  # a field's value, or a list of values
    period: str | int | None = None  # 2020, "2020-Q1" or "2020-03"
    date_field: str | None = None
    date_order: str | None = None
    clean: str | None = None
    holdout: float | None = None  # a share below 1, or a number of documents
    examples: str | None = None
    skip_broken: bool | None = None

    @staticmethod
    def without_defaults(reading: dict[str, Any]) -> dict[str, Any]:
        """These fields, less those that say the same as leaving them unset."""
        as_if_unset = {"holdout": 0, "where": {}}
        return {key: value for key, value in reading.items() if value != as_if_unset.get(key)}

    def check(self) -> None:
        """Check the settings, that the files are there, and how the first one starts."""
        DocumentReader(self)

    def check_settings(self) -> None:
        for key, choices in CHOICES.items():
            if (value := getattr(self, key)) not in (None, *choices):
                raise LptError(
                    f"{key} can't be {value!r}.{nearest(str(value), choices)} Use: {', '.join(choices)}."
                )
        for key in ("encoding", "text_field", "date_field"):
            if not isinstance(value := getattr(self, key), str | None):
                raise LptError(f"{key} must be one name, not {value!r}. Put a number in quotes.")
        try:
            "".encode(self.encoding or "utf-8").decode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise LptError(f"Unknown encoding {self.encoding!r}. Use a name such as cp1251.") from None
        where = {} if self.where is None else self.where
        if not (
            isinstance(where, dict) and all(isinstance(name, str) and labels(where[name]) for name in where)
        ):
            raise LptError(
                f"where must give each field a value or a list, as in {{lang: en}}, not {where!r}."
            )
        share = self.holdout or 0
        if type(share) not in (int, float) or not (0 <= share < 1 or (share > 1 and share % 1 == 0)):
            raise LptError(
                f"holdout must be a share below 1 or a whole number above 1, not {self.holdout!r}."
            )
        if not isinstance(self.skip_broken, bool | None):
            raise LptError(f"skip_broken must be true or false, not {self.skip_broken!r}.")


def expand(patterns: Iterable[str | Path], base: Path) -> tuple[Path, ...]:
    """The files that paths, folders and globs name, each once, in an order that no system changes."""
    files: dict[Path, Path] = {}
    for pattern in patterns:
        path = base / os.path.expanduser(pattern)
        matches = [path] if path.exists() else _matches(os.path.expanduser(pattern), base)
        found = [file for match in matches for file in (_walk(match) if match.is_dir() else [match])]
        if not found:
            siblings = os.listdir(path.parent) if path.parent.is_dir() else []
            problem = f"{path} holds no files." if matches else f"There is no file {path}."
            raise LptError(problem + (nearest(path.name, {*siblings} - {path.name}) or " Check the path."))
        for file in found:
            files.setdefault(file.resolve(), file)
    return tuple(files.values())


def _matches(pattern: str, base: Path) -> list[Path]:
    return sorted((base / match for match in glob.glob(pattern, root_dir=base, recursive=True)), key=natural)


def _walk(folder: Path) -> list[Path]:
    matches = _matches("**", folder)
    return [path for path in matches if not path.is_dir() and not is_clutter(path.relative_to(folder))]


def natural(name: str | Path) -> list[Any]:
    """A sort key under which part2 comes before part10."""
    return [(len(part) * (n % 2), part) for n, part in enumerate(re.split(r"(\d+)", str(name)))]


class Document(NamedTuple):
    text: str
    step: str  # "" unless the source is being split
    paper: str = ""  # S2ORC's id


class DocumentReader:
    """Reads a source as tasks that can run side by side. In order, they give all its documents."""

    def __init__(self, source: Source, split_by: str | None = None) -> None:
        source.check_settings()
        if not source.files:
            raise LptError("A step needs files. Name at least one.")
        self.source, self.files = source, [Path(path) for path in source.files]
        for path in self.files:
            if not path.is_file():
                problem = (
                    "is no regular file. Save it first." if path.exists() else "is missing. Check the path."
                )
                raise LptError(f"{path} {problem}")
        self.selection = Selection(
            source.where or {}, source.period, source.date_field, source.date_order, split_by
        )
        self.format = source.format
        self._look_at_start()
        self.cleans = source.clean == "tweets" or self.format == "twitter"
        self.examples = source.examples or ("document" if self.cleans else "packed")

    def _look_at_start(self) -> None:
        """Tell S2ORC and Twitter from other JSON, and find mistyped fields before the long work."""
        sample = self._first_records(self.files)
        if self.format in (None, "json", "jsonl"):
            if any(map(s2orc.looks_like_s2orc, sample)):
                self.format = "s2orc"
            elif self.format is None and any(map(looks_like_twitter, sample)):
                self.format = "twitter"
        if self.format == "s2orc":
            self._shards = s2orc.pair_shards(self.files, full_text=self.source.text_field is None)
            sample = self._first_records(self._shards[0])
        elif self.format == "twitter":
            sample = list(tweets(sample, self.new_reading()))
        if sample:
            self.selection.require_fields(sample)
            self._look_at(sample)

    def _first_records(self, files: Sequence[Path]) -> list[Record]:
        reading = self.new_reading()
        for path in files:
            for file in self._records(Part(path, 0, path.stat().st_size), reading):
                if sample := list(islice(file, SAMPLE)):
                    return sample
        return []

    def _look_at(self, sample: Sequence[Record]) -> str:
        """Get ready for the file that starts with `sample`, and return its text field."""
        self.selection.look_at(sample)
        if self.source.text_field:
            return require_field(sample, self.source.text_field)
        return "" if self.format == "s2orc" else find_text_field(sample)

    def new_reading(self) -> Reading:
        columns = (*self.selection.columns, *filter(None, [self.source.text_field]))
        return Reading(self.source.encoding, bool(self.source.skip_broken), columns)

    def tasks(self) -> list[list[Part]]:
        if self.format == "s2orc":
            return [[Part(path, 0, path.stat().st_size) for path in shard] for shard in self._shards]
        tasks: list[list[Part]] = []
        size = PART_BYTES
        for part in chain.from_iterable(map(parts, self.files)):
            if size >= PART_BYTES // 4:  # small files go together
                tasks.append([])
                size = 0
            tasks[-1].append(part)
            size += part.stop - part.start
        return tasks

    def read(self, task: Sequence[Part], reading: Reading) -> Iterator[Document]:
        if self.format == "s2orc" and not self.source.text_field:
            chosen = self._full_texts(task[0], task[1], reading)
        else:
            chosen = (choice for part in task for choice in self._chosen(part, reading))
        for record, value, step in chosen:
            text = as_text(value)
            if text is None:
                reading.broken(
                    "texts that are not text", f"{record.place}: the text is no string. Check text_field."
                )
            elif self.cleans:
                text = clean_tweet(text, reading.skipped)
            if text:
                yield Document(text, step, str(record.get("paper_id")) if self.format == "s2orc" else "")
            elif text is not None:
                reading.skipped["no text"] += 1

    def _records(self, part: Part, reading: Reading) -> Iterator[Iterator[Record]]:
        format = "json" if self.source.format in ("s2orc", "twitter") else self.source.format
        return part_records(part, format, reading)

    def _chosen(self, part: Part, reading: Reading) -> Iterator[tuple[Record, Any, str]]:
        """The records that the selection keeps, with the value of their text field and their step."""
        for file in self._records(part, reading):
            file = tweets(file, reading) if self.format == "twitter" else file
            if sample := list(islice(file, SAMPLE)):
                text_field = self._look_at(sample)
                for record in chain(sample, file):
                    if (step := self.selection.step_of(record, reading)) is not None:
                        yield record, record.get(text_field), step

    def _full_texts(
        self, metadata: Part, parses: Part, reading: Reading
    ) -> Iterator[tuple[Record, Any, str]]:
        steps = {str(record.get("paper_id")): step for record, _, step in self._chosen(metadata, reading)}
        for parse in chain.from_iterable(self._records(parses, reading)):
            if (step := steps.pop(str(parse.get("paper_id")), None)) is not None:
                paragraphs = s2orc.paragraphs(parse)
                yield parse, parse.fields if paragraphs is None else paragraphs, step
        reading.skipped["no full text"] += len(steps)


def documents(source: Source) -> Iterator[str]:
    """A source's texts in order, duplicates included."""
    reader = DocumentReader(source)
    for task in reader.tasks():
        yield from (document.text for document in reader.read(task, reader.new_reading()))
