"""From a source's records to its documents."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from lpt_fairseq.corpora import s2orc, semantic_scholar
from lpt_fairseq.corpora.fields import as_names, as_text, field_names, find_text_field, named_fields
from lpt_fairseq.corpora.formats.archives import PART_BYTES, Part, parts
from lpt_fairseq.corpora.formats.recognising import is_named_as_page, part_records
from lpt_fairseq.corpora.formats.record import Reading, Record
from lpt_fairseq.corpora.formats.text import normalize_page, one_line
from lpt_fairseq.corpora.selection import Selection
from lpt_fairseq.corpora.source import Source
from lpt_fairseq.corpora.tweets import clean_tweet, looks_like_twitter, tweets
from lpt_fairseq.corpora.vetting import likeness
from lpt_fairseq.errors import LptError

SAMPLE = 200  # the first records of a file, which show its fields
_OF_PAPERS = {"s2orc": "paper_id", semantic_scholar.FORMAT: "corpusid"}  # formats, and their papers' ids


class Document(NamedTuple):
    text: str
    step: str  # "" unless the source is being split
    paper: str = ""  # S2ORC's id


class DocumentReader:
    """Reads a source as tasks that can run side by side. In order, they give all its documents."""

    def __init__(self, source: Source, split_by: str | None = None, vets: bool = True) -> None:
        """Checks the first file. With `vets`, what doesn't look like text is refused."""
        self.vets = vets and source.format is None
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
        self.values_in_metadata: set[tuple[str, str]] = set()
        self._chosen_papers: semantic_scholar.ChosenPapers | None = None
        self._look_at_start()
        self.cleans = source.clean == "tweets" or self.format == "twitter"
        self.examples = source.examples or ("document" if self.cleans else "packed")

    def _look_at_start(self) -> None:
        """Tell S2ORC and Twitter from other JSON, and find mistyped fields before the long work."""
        self._start = self.new_reading()
        sample = self._first_records(self.files, self._start)
        if self.format in (None, "json", "jsonl"):
            if any(map(s2orc.looks_like_s2orc, sample)):
                self.format = "s2orc"
            elif self.format is None and any(map(looks_like_twitter, sample)):
                self.format = "twitter"
        if self.format is None and sample and "corpusid" in sample[0].fields:
            firsts = [record for path in self.files for record in self._first_records([path])[:1]]
            if any(map(semantic_scholar.looks_like_semantic_scholar, firsts)):
                self.format = semantic_scholar.FORMAT

        self._metadata: list[Path] = []  # Semantic Scholar's `papers`
        self._without_documents: list[Path] = []
        if self.format == "s2orc":
            self._shards = s2orc.pair_shards(self.files, full_text=self.source.text_field is None)
            self._without_documents = sorted(set(self.files).difference(*self._shards))
            sample = self._first_records(self._shards[0])
        elif self.format == semantic_scholar.FORMAT:
            self._metadata = [
                path
                for path in self.files
                if any(map(semantic_scholar.is_metadata, self._first_records([path])[:1]))
            ]
            self._without_documents = self._metadata
            sample = self._first_records(self._metadata) or sample
        elif self.format == "twitter":
            sample = list(tweets(sample, self.new_reading()))
        self._sample = sample
        if sample:
            self.selection.require_fields(sample)
            self.selection.look_at(sample)
            self._text_fields(sample, self._start)

    def _first_records(self, files: Sequence[Path], reading: Reading | None = None) -> list[Record]:
        for path in files:
            for file in self._records(_whole(path), reading or self.new_reading()):
                if sample := list(islice(file, SAMPLE)):
                    return sample
        return []

    def _text_fields(self, sample: Sequence[Record], reading: Reading) -> list[str] | None:
        """Of the file that starts with `sample`: none for a parsed paper, and None if the file is skipped."""
        if self.source.text_field:
            fields = named_fields(sample, self.source.text_field)
        elif self.format in _OF_PAPERS:
            return []
        else:
            fields = [find_text_field(sample)]
        if self.vets and not is_named_as_page(sample[0].path):
            texts = [_text_of(record, fields) or "" for record in sample]
            found = likeness(texts, are_lines=reading.found_format == "lines")
            if found:
                reading.broken(
                    f"files that look like {found}",
                    f"{sample[0].path} looks like {found}, not text: {one_line(texts[0][:60])!r}. "
                    "Set format or text_field to what it is. "
                    f"To train on it as it is, set format to {reading.found_format}.",
                )
                return None
        return fields

    def summary(self) -> list[str]:
        """What is read, as the start of the first file shows it."""
        if not self._sample:
            return []
        start, fields = self._start, self._text_fields(self._sample, self._start) or []
        format = self.format or start.found_format
        parts = [", ".join(filter(None, [format, start.found_encoding]))]
        if format not in ("lines", "blocks", "files"):
            used = {name.casefold() for name in self.selection.fields_used + fields}
            ignored = [name[:30] for name in field_names(self._sample) if name.casefold() not in used]
            named = {
                "text": fields,
                "chosen by": self.selection.fields_used,
                "ignored": ignored if fields else [],
            }
            parts += [f"{role}: {_some(names)}" for role, names in named.items() if names]
        more = f" and {len(self.files) - 1:,} more" if len(self.files) > 1 else ""
        lines = [f"{Path(self._sample[0].path).name}{more}: {'; '.join(parts)}"]

        reading = self.new_reading()
        chosen = (record for record in self._sample if self.selection.step_of(record, reading) is not None)
        first = next(filter(None, (_text_of(record, fields) for record in chosen if fields)), None)
        if first:
            lines.append(f"  starts: {first[:100]}{'...' * (len(first) > 100)}")
        return [one_line(line) for line in lines]

    def new_reading(self) -> Reading:
        source, named = self.source, as_names(self.source.text_field)
        columns, first_named = (*self.selection.columns, *named), next(iter(named), None)
        return Reading(
            source.encoding,
            bool(source.skip_broken),
            columns,
            source.element,
            first_named,
            source.sheet,
            finds_pages=True,
            refuses_doubt=self.vets,
        )

    def tasks(self) -> list[list[Part]]:
        if self.format == "s2orc":
            return [list(map(_whole, shard)) for shard in self._shards]
        if self._metadata:
            self._chosen_papers = semantic_scholar.ChosenPapers(self._choose_papers())
        tasks: list[list[Part]] = []
        size = PART_BYTES
        for part in chain.from_iterable(parts(path) for path in self.files if path not in self._metadata):
            if size >= PART_BYTES // 4:  # small files go together
                tasks.append([])
                size = 0
            tasks[-1].append(part)
            size += part.stop - part.start
        return tasks

    def read(self, task: Sequence[Part], reading: Reading) -> Iterator[Document]:
        """The task's documents. `reading.partly_read` gets the files that hold anything more."""
        for path in self._without_documents:
            reading.partly_read[str(path)] = "it gives no documents itself"
        if self.format == "s2orc" and not self.source.text_field:
            chosen = self._full_texts(task[0], task[1], reading)
        else:
            chosen = (choice for part in task for choice in self._chosen(part, reading))
        for record, text, step in chosen:
            if text is None:
                reading.broken(
                    "texts that are not text", f"{record.place}: the text is no string. Check text_field."
                )
            elif self.cleans:
                text = clean_tweet(text, reading)
            if text:
                yield Document(
                    text, step, str(record.get(_OF_PAPERS[self.format])) if self.format in _OF_PAPERS else ""
                )
            elif text is not None:
                reading.skipped["no text"] += 1
                if not record.is_blank:
                    reading.leave_unread("records with no text")

    def _records(self, part: Part, reading: Reading) -> Iterator[Iterator[Record]]:
        format = "json" if self.source.format in (*_OF_PAPERS, "twitter") else self.source.format
        return part_records(part, format, reading)

    def _chosen(self, part: Part, reading: Reading) -> Iterator[tuple[Record, str | None, str]]:
        """The records that the selection keeps, with their text and their step."""
        for file in self._records(part, reading):
            file = tweets(file, reading) if self.format == "twitter" else file
            sample = list(islice(file, SAMPLE))
            fields = self._text_fields(sample, reading) if sample else None
            if fields is None:
                continue
            if self._chosen_papers is None:
                self.selection.look_at(sample)
                self.selection.check_dates(sample)
            for record in chain(sample, file):
                step = self._step_of(record, reading)
                if step is None:
                    continue
                if reading.found_format == "files":
                    yield record, normalize_page(record.get("text")), step
                else:
                    yield record, _text_of(record, fields), step

    def _step_of(self, record: Record, reading: Reading) -> str | None:
        if self._chosen_papers is None:
            return self.selection.step_of(record, reading)
        step = self._chosen_papers.step_of(record)
        if step is None:
            reading.skip("papers that were not chosen")
        return step

    def _choose_papers(self) -> Iterator[tuple[Record, str]]:
        reading = self.new_reading()
        for path in self._metadata:
            for record in chain.from_iterable(self._records(_whole(path), reading)):
                step = self.selection.step_of(record, reading)
                if step is not None:
                    yield record, step
        self.values_in_metadata = reading.values

    def _full_texts(
        self, metadata: Part, parses: Part, reading: Reading
    ) -> Iterator[tuple[Record, str | None, str]]:
        steps = {str(record.get("paper_id")): step for record, _, step in self._chosen(metadata, reading)}
        for parse in chain.from_iterable(self._records(parses, reading)):
            if (step := steps.pop(str(parse.get("paper_id")), None)) is not None:
                paragraphs = s2orc.paragraphs(parse)
                yield parse, None if paragraphs is None else as_text(paragraphs), step
            else:
                reading.leave_unread("papers that were not chosen")
        if steps:
            reading.skipped["no full text"] += len(steps)
            reading.partly_read.setdefault(str(metadata.path), "no full text")


def _whole(path: Path) -> Part:
    return Part(path, 0, path.stat().st_size)


def _text_of(record: Record, fields: list[str]) -> str | None:
    """The fields, a line each. None if one of them holds something else than text."""
    if len(fields) == 1:
        return as_text(record.get(fields[0]))
    if not fields:
        return as_text(semantic_scholar.paragraphs(record))
    texts = [as_text(record.get(name)) for name in fields]
    return None if None in texts else "\n".join(filter(None, texts))


def _some(names: list[str], shown: int = 12) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")


def documents(source: Source, vets: bool = True) -> Iterator[str]:
    """A source's texts in order, duplicates included."""
    reader = DocumentReader(source, vets=vets)
    for task in reader.tasks():
        yield from (document.text for document in reader.read(task, reader.new_reading()))
