"""From a source to the time steps of a stream."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from lpt_fairseq.corpora import hashes
from lpt_fairseq.corpora.documents import DocumentReader
from lpt_fairseq.corpora.folders import natural
from lpt_fairseq.corpora.formats.recognising import NOT_TEXT
from lpt_fairseq.corpora.source import Source
from lpt_fairseq.corpora.split import Split
from lpt_fairseq.corpora.spool import Spool
from lpt_fairseq.corpora.step_writer import StepWriter
from lpt_fairseq.corpora.summary import Progress, counted
from lpt_fairseq.corpora.workers import Advance, cores
from lpt_fairseq.data.shards import Shard, is_whole
from lpt_fairseq.data.stream import (
    Step,
    create_stream,
    is_stream,
    step_folder,
    steps,
    validation_digest,
    write_step,
)
from lpt_fairseq.data.tokenizers import load_tokenizer
from lpt_fairseq.data.tokenizers.chat_template import ChatTemplate
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import digest, file_digest, remove, replacing, version_of

ChatTokenizer = Callable[[Path], Any]  # gives transformers' tokenizer of a model's folder


class NothingNew(LptError):
    """A source has no document, or only those that other steps have."""


class ReadFile(NamedTuple):
    path: str
    digest: str  # of its bytes
    shortfall: str  # why not all of those became documents; empty if it was read whole


def prepare_step(
    source: Source,
    stream: Path,
    name: str,
    model_folder: Path,
    others: Sequence[Step] = (),
    validation_only: bool = False,
    progress: Progress | None = None,
    workers: int | None = None,
    tokens: int | None = None,
    on_read: Callable[[list[ReadFile]], None] | None = None,
    chat_tokenizer: ChatTokenizer | None = None,
) -> Step:
    """Add a step to a stream, which is made if need be. A step that is already there is not made again.

    It trains on nothing that the stream's other steps or `others` validate on or hold out, and the reverse.
    Nor does it train on what they have trained on. `tokens` sets the size of the validation set.
    """
    is_new = not step_folder(stream, name).exists()
    preparation = _Preparation(
        DocumentReader(source, vets=is_new), stream, model_folder, others, progress, workers, chat_tokenizer
    )
    with preparation.locked(validation_only):
        if not preparation.is_done(name):
            with preparation.spooled(on_read) as spool:
                preparation.write(name, spool, 0, tokens)
    return next(step for step in steps(stream) if step.name == name)


def prepare_split(
    source: Source,
    stream: Path,
    split_by: str,
    model_folder: Path,
    prefix: str | None = None,
    progress: Progress | None = None,
    workers: int | None = None,
    chat_tokenizer: ChatTokenizer | None = None,
) -> list[Step]:
    """Add a step for each year, quarter or month, or for each value of the field `split_by`."""
    preparation = _Preparation(
        DocumentReader(source, split_by), stream, model_folder, (), progress, workers, chat_tokenizer
    )
    with preparation.locked(), preparation.spooled() as spool:
        values = spool.step_names
        if all(re.match(r"\d", value) for value in values):  # others keep the order of the file
            values = sorted(values, key=natural)
        numbers = {
            f"{prefix}-{value}" if prefix else value: spool.step_names.index(value) for value in values
        }
        counts = np.bincount(spool.steps)
        if single := [name for name, number in numbers.items() if counts[number] == 1]:
            raise LptError(
                f"The step {single[0]!r} would have one document, and needs two to train and to validate. "
                "Split more coarsely, or choose the records with `where` or `period`."
            )
        for name in [name for name in numbers if not preparation.is_done(name)]:
            preparation.write(name, spool, numbers[name])
    return [step for step in steps(stream) if step.name in numbers]


def _no_template(model_folder: Path) -> None:
    raise LptError("These files hold chats, which need a model's chat template.")


class _Preparation:
    def __init__(
        self,
        reader: DocumentReader,
        stream: Path,
        model_folder: Path,
        others: Sequence[Step],
        progress: Progress | None,
        workers: int | None,
        chat_tokenizer: ChatTokenizer | None,
    ) -> None:
        self.reader, self.stream, self.others = reader, stream, others
        self.progress, self.workers = progress, workers or cores()
        stream = stream.resolve()
        if any(stream in path.resolve().parents for path in reader.files):
            raise LptError(f"The stream {stream} is among the files to read. Keep it in another folder.")
        self.tokenizer = load_tokenizer(stream if is_stream(stream) else model_folder)
        self.template = ChatTemplate(self.tokenizer, partial(chat_tokenizer or _no_template, model_folder))
        reader.check_chat = self.template.check
        if is_stream(stream):
            create_stream(stream, model_folder)  # which only compares the dictionaries
        else:  # several commands may start one stream at once
            stream.parent.mkdir(parents=True, exist_ok=True)
            lock = stream.parent / f".{stream.name}.lock"
            with FileLock(lock):
                create_stream(stream, model_folder)
            remove(lock)

    @contextmanager
    def locked(self, validation_only: bool = False) -> Iterator[None]:
        """Steps are made one after another, since each must see the hashes of all before it."""
        self.validation_only = validation_only
        lock = FileLock(self.stream / ".lock")
        try:
            lock.acquire(timeout=1)
        except Timeout:
            self._stage("waiting for another preparation of this stream")
            lock.acquire()
        try:
            for leftover in [*self.stream.glob(".spool*"), *self.stream.glob("steps/.*")]:
                remove(leftover)
            settings = {**dict(self.reader.source), "split_by": self.reader.selection.split_by}
            self._versions = [version_of(path) for path in self.reader.files]
            self._digests = [file_digest(path) for path in self.reader.files]
            settings.update(files=self._digests, validation_only=validation_only)
            self.origin = digest({key: repr(value) for key, value in settings.items() if value})
            yield
        finally:
            lock.release()

    def is_done(self, name: str) -> bool:
        if name == "base" or not name.strip() or not name.isprintable() or len(name) > 100:
            raise LptError(
                f"A step can't be named {name[:40]!r}. A name is up to 100 printable characters, "
                "and `base` stands for the starting model."
            )
        for step in steps(self.stream):
            if step.name == name and step.info.get("origin") != self.origin:
                raise LptError(
                    f"The stream {self.stream} already has a step {name!r}, from other files or settings. "
                    f"Choose another name, or delete {step.folder} to make it anew."
                )
            if step.name == name:
                shards = [*step.train, *filter(None, [step.valid])]
                has_hashes = all((step.folder / f"hashes-{kind}.npy").exists() for kind in hashes.KINDS)
                return has_hashes and all(is_whole(shard.prefix) for shard in shards)
        return False

    @contextmanager
    def spooled(self, on_read: Callable[[list[ReadFile]], None] | None = None) -> Iterator[Spool]:
        if self.reader.starts_with_chats:
            self.template.load()  # once, for all workers
        with TemporaryFile(dir=self.stream) as scratch:
            spool = Spool(self.reader, scratch, self.workers, self._stage("reading"))
            spool.reading.notes.update(self.reader.selection.unmatched(spool.reading))
            if on_read:
                on_read(list(self._read_files(spool)))
            if not spool.step_names:
                raise self._no_document(spool)
            yield spool

    def _read_files(self, spool: Spool) -> Iterator[ReadFile]:
        for path, version, content in zip(self.reader.files, self._versions, self._digests, strict=True):
            shortfall = spool.reading.partly_read.get(str(path), "")
            if not path.exists() or version_of(path) != version:
                shortfall = "it changed while it was read"
            yield ReadFile(str(path), content, shortfall)

    def _no_document(self, spool: Spool) -> LptError:
        files, skipped = self.reader.files, counted(spool.reading.skipped)
        more = f" and {len(files) - 1} more files" if len(files) > 1 else ""
        problem = f"There is no document in {files[0]}{more}."
        if not skipped:
            return NothingNew(f"{problem} It is empty.")
        error = NothingNew if (+spool.reading.skipped).keys() == {NOT_TEXT} else LptError
        return error(" ".join([problem, f"Skipped: {skipped}.", *spool.reading.notes]))

    def write(self, name: str, spool: Spool, number: int, validation_tokens: int | None = None) -> None:
        source = self.reader.source
        others = [*self.others, *takewhile(lambda step: step.name != name, steps(self.stream))]
        may_cut = validation_tokens is None
        split = Split(spool, number, others, bool(source.allow_repeats), self.validation_only, may_cut)
        if not (self.validation_only or split.has_new_text):
            raise NothingNew(
                f"The step {name!r} has nothing new: all of its text was trained on by an earlier "
                "step, or is in a validation set or an `evaluate` corpus. To train on old text again, set "
                "allow_repeats."
            )
        with replacing(step_folder(self.stream, name)) as folder:
            folder.mkdir()
            writer = StepWriter(name, folder, split, self.tokenizer, self.template)
            if source.holdout:
                writer.hold_out(source.holdout)
            valid = writer.write_validation(validation_tokens)
            self._check_is_as_before(name, valid)
            train = []
            if not self.validation_only:
                train = writer.write_training(
                    self.workers, lambda total: self._stage(f"tokenizing {name}", total)
                )
            skipped = split.skipped.copy()
            if number == 0:  # what a split leaves out belongs to no step, and is shown once
                skipped += spool.reading.skipped
            info = {
                **writer.finish(),
                "skipped": dict(sorted((+skipped).items())),
                "notes": sorted(spool.reading.notes),
                "origin": self.origin,
            }
            examples = "document" if writer.has_chats else self.reader.examples
            write_step(self.stream, name, folder, train=train, valid=valid, examples=examples, info=info)

    def _check_is_as_before(self, name: str, valid: Shard) -> None:
        """Models have been trained and scored on the split that a step had before it lost its shards."""
        for step in steps(self.stream):
            if step.name == name and step.valid_digest != validation_digest(valid):
                raise LptError(
                    f"The step {name!r} can't be made again, since its text would now be split otherwise. "
                    f"Restore {step.folder} from a backup, or give the step a new name."
                )

    def _stage(self, stage: str, total: int | None = None) -> Advance:
        done = 0

        def advance(documents: int) -> None:
            nonlocal done
            done += documents
            if self.progress:
                self.progress(stage, done, total)

        advance(0)
        return advance
