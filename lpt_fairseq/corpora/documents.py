"""From a source's records to its documents."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from lpt_fairseq.corpora import chats, s2orc, semantic_scholar
from lpt_fairseq.corpora.fields import abridged, as_names, as_text, field_names, find_text_field, named_fields
from lpt_fairseq.corpora.formats.archives import PORTION_BYTES, Portion, portions
from lpt_fairseq.corpora.formats.assets import Assets
from lpt_fairseq.corpora.formats.recognising import extension, is_named_as_page, portion_records
from lpt_fairseq.corpora.formats.record import Reading, Record
from lpt_fairseq.corpora.formats.text import normalize_page, one_line
from lpt_fairseq.corpora.options import PAGE_FORMATS, PLAIN_FORMATS
from lpt_fairseq.corpora.selection import Selection
from lpt_fairseq.corpora.source import Source
from lpt_fairseq.corpora.tweets import clean_tweet, looks_like_twitter, tweets
from lpt_fairseq.corpora.vetting import likeness
from lpt_fairseq.errors import LptError

SAMPLE = 200  # the first records of a file, which show its fields
_PAPER_ID_FIELDS = {"s2orc": "paper_id", semantic_scholar.FORMAT: "corpusid"}  # by format
_FIELDS_SHOWN = 12


class Document(NamedTuple):
    text: str
    step: str  # "" unless the source is being split
    paper: str = ""  # S2ORC's id
    file_type: str = ""  # such as md or pdf, if the document is a whole file; or `chats.CHAT_TYPE`


class _Chosen(NamedTuple):
    """A record that the selection keeps."""

    record: Record
    text: str | None  # None if its field holds something other than text
    step: str
    is_chat: bool = False


class DocumentReader:
    """Reads a source as tasks that can run side by side. In order, they give all its documents."""

    def __init__(self, source: Source, split_by: str | None = None, vets: bool = True) -> None:
        """Checks the first file at once. With `vets`, what doesn't look like text is refused."""
        _check_files(source.files)
        self.source = source
        self.files = source.files
        self.vets = vets and source.format is None
        self.selection = Selection(source, split_by)
        self.check_chat: Callable[[str], None] | None = None  # raises ValueError if the model can't take it
        self._assets = Assets(map(str, self.files)) if source.format in (None, "html") else None

        self._first_reading = self.new_reading()
        self._sample = self._first_records(self.files, self._first_reading)
        self.format = self._find_format()
        self.cleans = source.clean == "tweets" or self.format == "twitter"
        self.examples = source.examples or ("document" if self.cleans else "packed")

        self._shards: list[list[Path]] = []  # S2ORC's
        self._metadata: list[Path] = []  # Semantic Scholar's `papers`
        self._chosen_papers: semantic_scholar.ChosenPapers | None = None
        self.values_in_metadata: set[tuple[str, str]] = set()
        self._without_documents: list[Path] = []
        self._set_up_format()

        if self._sample:
            self.selection.require_fields(self._sample)
            self.selection.look_at(self._sample)
            self._text_fields(self._sample, self._first_reading)

    def new_reading(self) -> Reading:
        text_fields = as_names(self.source.text_field)
        return Reading(
            encoding=self.source.encoding,
            skip_broken=bool(self.source.skip_broken),
            columns=(*self.selection.columns, *text_fields),
            element=self.source.element,
            text_field=text_fields[0] if text_fields else None,
            sheet=self.source.sheet,
            finds_pages=True,
            refuses_doubt=self.vets,
        )

    # Looking at the start

    def _find_format(self) -> str | None:
        """The user's, or one of those that are JSON with known fields."""
        given, sample = self.source.format, self._sample
        if given in (None, "json", "jsonl") and any(map(s2orc.looks_like_s2orc, sample)):
            return "s2orc"
        if given is not None:
            return given
        if any(map(looks_like_twitter, sample)):
            return "twitter"
        has_paper_ids = bool(sample) and "corpusid" in sample[0].fields
        if has_paper_ids and self._files_that_start(semantic_scholar.looks_like_semantic_scholar):
            return semantic_scholar.FORMAT
        return None

    def _set_up_format(self) -> None:
        """The sample becomes one of the records that are chosen from: metadata, or tweets."""
        if self.format == "s2orc":
            self._shards = s2orc.pair_shards(self.files, full_text=self.source.text_field is None)
            self._without_documents = sorted(set(self.files).difference(*self._shards))
            self._sample = self._first_records(self._shards[0])
        elif self.format == semantic_scholar.FORMAT:
            self._metadata = self._files_that_start(semantic_scholar.is_metadata)
            self._without_documents = self._metadata
            self._sample = self._first_records(self._metadata) or self._sample
        elif self.format == "twitter":
            self._sample = list(tweets(self._sample, self.new_reading()))

    def _files_that_start(self, like: Callable[[Record], bool]) -> list[Path]:
        found = []
        for path in self.files:
            sample = self._first_records([path])
            if sample and like(sample[0]):
                found.append(path)
        return found

    def _first_records(self, files: Sequence[Path], reading: Reading | None = None) -> list[Record]:
        for path in files:
            for records in self._records_by_file(Portion.all_of(path), reading or self.new_reading()):
                sample = list(islice(records, SAMPLE))
                if sample:
                    return sample
        return []

    def _text_fields(self, sample: Sequence[Record], reading: Reading) -> list[str] | None:
        """Of the file that starts with `sample`: none for a parsed paper, and None if the file is skipped."""
        chat_field = self._chat_field(sample)
        if chat_field:
            return [chat_field]
        if self.source.text_field:
            fields = named_fields(sample, self.source.text_field)
        elif self.format in _PAPER_ID_FIELDS:
            return []
        else:
            fields = [find_text_field(sample)]
        is_converted = reading.found_format in ("html", "pdf", "docx", "warc")
        if not self.vets or is_converted or is_named_as_page(sample[0].path):
            return fields

        texts = [_text_of(record, fields) or "" for record in sample]
        looks_like = likeness(texts, are_lines=reading.found_format == "lines")
        if not looks_like:
            return fields
        reading.broken(
            f"files that look like {looks_like}",
            f"{sample[0].path} looks like {looks_like}, not text: {one_line(texts[0][:60])!r}. "
            "Set format or text_field to what it is. "
            f"To train on it as it is, set format to {reading.found_format}.",
        )
        return None

    def _chat_field(self, sample: Sequence[Record]) -> str | None:
        return chats.chat_field(sample, as_names(self.source.text_field))

    @property
    def starts_with_chats(self) -> bool:
        return self._chat_field(self._sample) is not None

    def summary(self) -> list[str]:
        """What is read, as the start of the first file shows it."""
        if not self._sample:
            return []
        text_fields = self._text_fields(self._sample, self._first_reading) or []
        name = Path(self._sample[0].path).name
        if len(self.files) > 1:
            name += f" and {len(self.files) - 1:,} more"
        format = self.format or self._first_reading.found_format
        facts = [format]
        if self._first_reading.found_encoding:
            facts = [f"{format}, {self._first_reading.found_encoding}"]
        if format not in PLAIN_FORMATS:
            facts += self._roles_of_fields(text_fields)

        lines = [f"{name}: {'; '.join(facts)}"]
        start = self._first_text(text_fields)
        if len(start) > 100:
            start = start[:100] + "..."
        if start:
            lines.append(f"  starts: {start}")
        return [one_line(line) for line in lines]

    def _roles_of_fields(self, text_fields: list[str]) -> list[str]:
        roles = {
            "chats" if self.starts_with_chats else "text": text_fields,
            "chosen by": self.selection.fields_used,
        }
        if text_fields:
            used = {name.casefold() for name in self.selection.fields_used + text_fields}
            roles["ignored"] = [
                name[:30] for name in field_names(self._sample) if name.casefold() not in used
            ]
        return [f"{role}: {abridged(names, _FIELDS_SHOWN)}" for role, names in roles.items() if names]

    def _first_text(self, text_fields: list[str]) -> str:
        if not text_fields:
            return ""
        reading = self.new_reading()
        for record in self._sample:
            if self.selection.step_of(record, reading) is None:
                continue
            if self.starts_with_chats:
                text = chats.first_question(self._chat(record, text_fields[0], reading))
            else:
                text = _text_of(record, text_fields) or ""
            if text:
                return text
        return ""

    # Reading it all

    def tasks(self) -> list[list[Portion]]:
        if self.format == "s2orc":
            return [list(map(Portion.all_of, shard)) for shard in self._shards]
        if self._metadata:
            self._chosen_papers = semantic_scholar.ChosenPapers(self._choose_papers())
        return _in_tasks([path for path in self.files if path not in self._metadata])

    def read(self, task: Sequence[Portion], reading: Reading) -> Iterator[Document]:
        """The task's documents. `reading.partly_read` gets the files that hold anything more."""
        for path in self._without_documents:
            reading.partly_read[str(path)] = "it gives no documents itself"
        if self.format == "s2orc" and not self.source.text_field:
            chosen = self._full_texts(task[0], task[1], reading)
        else:
            chosen = self._chosen(task, reading)
        for record, text, step, is_chat in chosen:
            if is_chat:
                yield Document(str(text), step, file_type=chats.CHAT_TYPE)
                continue
            if text is None:
                message = f"{record.place}: the text is no string. Check text_field."
                reading.broken("texts that are not text", message)
                continue
            if self.cleans:
                text = clean_tweet(text, reading)
            if text:
                yield Document(text, step, self._paper_id(record), _file_type(record, reading))
            elif text is not None:  # or else `clean_tweet` has counted it
                reading.skipped["no text"] += 1
                if not record.is_blank:
                    reading.leave_unread("records with no text")

    def _paper_id(self, record: Record) -> str:
        if self.format not in _PAPER_ID_FIELDS:
            return ""
        return str(record.get(_PAPER_ID_FIELDS[self.format]))

    def _records_by_file(self, portion: Portion, reading: Reading) -> Iterator[Iterator[Record]]:
        format = self.source.format
        if format in (*_PAPER_ID_FIELDS, "twitter"):
            format = "json"
        return portion_records(portion, format, reading, self._assets)

    def _records(self, portion: Portion, reading: Reading) -> Iterator[Record]:
        return chain.from_iterable(self._records_by_file(portion, reading))

    def _chosen(self, task: Sequence[Portion], reading: Reading) -> Iterator[_Chosen]:
        for portion in task:
            for records in self._records_by_file(portion, reading):
                yield from self._chosen_in_file(records, reading)

    def _chosen_in_file(self, records: Iterator[Record], reading: Reading) -> Iterator[_Chosen]:
        if self.format == "twitter":
            records = tweets(records, reading)
        sample = list(islice(records, SAMPLE))
        if not sample:
            return
        text_fields = self._text_fields(sample, reading)
        if text_fields is None:
            return
        if self._chosen_papers is None:
            self.selection.look_at(sample)
            self.selection.check_dates(sample)
        chat_field = self._chat_field(sample)
        for record in chain(sample, records):
            step = self._step_of(record, reading)
            if step is None:
                continue
            if chat_field:
                chat = self._chat(record, chat_field, reading)
                if chat:
                    yield _Chosen(record, chat, step, is_chat=True)
            elif reading.found_format in PAGE_FORMATS:
                yield _Chosen(record, normalize_page(record.get("text")), step)
            else:
                yield _Chosen(record, _text_of(record, text_fields), step)

    def _chat(self, record: Record, field: str, reading: Reading) -> str:
        """Empty if it is skipped."""
        try:
            chat = chats.chat_of(record, field)
            if not chat:
                reading.skip("chats with no answer")
            elif self.check_chat:
                self.check_chat(chat)
            return chat
        except ValueError as error:
            reading.broken("broken chats", f"{record.place}: {error}. Repair this chat.")
            return ""

    def _step_of(self, record: Record, reading: Reading) -> str | None:
        if self._chosen_papers is None:
            return self.selection.step_of(record, reading)
        step = self._chosen_papers.step_of(record)
        if step is None:
            reading.skip("papers that were not chosen")
        return step

    def _choose_papers(self) -> Iterator[tuple[Record, str]]:
        """From Semantic Scholar's metadata, each with its step."""
        reading = self.new_reading()
        for path in self._metadata:
            for record in self._records(Portion.all_of(path), reading):
                step = self.selection.step_of(record, reading)
                if step is not None:
                    yield record, step
        self.values_in_metadata = reading.values

    def _full_texts(self, metadata: Portion, parses: Portion, reading: Reading) -> Iterator[_Chosen]:
        """Of the papers that are chosen from one of S2ORC's metadata shards."""
        steps = {self._paper_id(paper.record): paper.step for paper in self._chosen([metadata], reading)}
        for parse in self._records(parses, reading):
            step = steps.pop(self._paper_id(parse), None)
            if step is None:
                reading.leave_unread("papers that were not chosen")
                continue
            paragraphs = s2orc.paragraphs(parse)
            text = None if paragraphs is None else as_text(paragraphs)
            yield _Chosen(parse, text, step)
        if steps:
            reading.skipped["no full text"] += len(steps)
            reading.partly_read.setdefault(str(metadata.path), "no full text")


def _file_type(record: Record, reading: Reading) -> str:
    if reading.found_format == "files":
        return extension(record.path) or "txt"
    return reading.found_format if reading.found_format in PAGE_FORMATS else ""


def _check_files(files: Sequence[Path]) -> None:
    if not files:
        raise LptError("A step needs files. Name at least one.")
    for path in files:
        if not path.exists():
            raise LptError(f"{path} is missing. Check the path.")
        if not path.is_file():
            raise LptError(f"{path} is no regular file. Save it first.")


def _in_tasks(files: Sequence[Path]) -> list[list[Portion]]:
    """Small files share a task."""
    tasks: list[list[Portion]] = []
    size = 0
    for path in files:
        for portion in portions(path):
            if not tasks or size >= PORTION_BYTES // 4:
                tasks.append([])
                size = 0
            tasks[-1].append(portion)
            size += portion.stop - portion.start
    return tasks


def _text_of(record: Record, fields: list[str]) -> str | None:
    """The fields, a line each. None if one of them holds something other than text."""
    if len(fields) == 1:
        return as_text(record.get(fields[0]))
    if not fields:
        return as_text(semantic_scholar.paragraphs(record))
    texts = [as_text(record.get(name)) for name in fields]
    if None in texts:
        return None
    return "\n".join(filter(None, texts))


def documents(source: Source, vets: bool = True) -> Iterator[str]:
    """A source's texts in order, duplicates included."""
    reader = DocumentReader(source, vets=vets)
    for task in reader.tasks():
        for document in reader.read(task, reader.new_reading()):
            yield document.text
