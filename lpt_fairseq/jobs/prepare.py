"""The job that brings one corpus into a run, as a stream of one step."""

import math
import shlex
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lpt_fairseq.corpora import hashes
from lpt_fairseq.corpora.documents import DocumentReader
from lpt_fairseq.corpora.prepare import ReadFile, prepare_step
from lpt_fairseq.corpora.source import Source
from lpt_fairseq.corpora.summary import progress_bar
from lpt_fairseq.data.examples import FRAME, count_examples
from lpt_fairseq.data.shards import Shard, shard_files
from lpt_fairseq.data.stream import Step, create_stream, is_stream, open_step, step_folder, write_step
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError, blaming
from lpt_fairseq.files import read_json, replacing, write_json
from lpt_fairseq.jobs.base import Job, JobSet, extra, input_job, setting
from lpt_fairseq.jobs.folder import FORMAT, JobFolder, Outcome, folder_here
from lpt_fairseq.jobs.outputs import check_validation_set
from lpt_fairseq.jobs.users_files import ReadsUsersFiles
from lpt_fairseq.models.chat_template import chat_tokenizer

READ_FILES = "read.json"

# Before a corpus is prepared, its size is guessed from its bytes.
BYTES_PER_TOKEN = 4.5  # of English text
COMPRESSION = 3
TOKENS_PER_TWEET = 40
SHARD_BYTES_PER_TOKEN = 2
_COMPRESSED = {".gz", ".bz2", ".xz", ".zst", ".zip", ".tgz", ".parquet"}


@dataclass(frozen=True)
class CorpusSize:
    tokens: int
    documents: int  # 0 when they are packed
    is_guess: bool

    def examples(self, length: int) -> int:
        return max(1, self.documents, math.ceil(self.tokens / (length - FRAME)))


@dataclass(frozen=True, kw_only=True)
class Prepare(ReadsUsersFiles):
    """Tokenizes text files, or adopts a data-bin."""

    kind = "prepare"

    step: str = setting()
    reading: dict[str, Any] = setting({})  # the fields of `Source`
    validation_only: bool = setting(False)
    content: str | None = setting(None)  # the digest of its text files
    shard_content: str | None = setting(None)  # or else of its data-bin
    tokenizer: str = input_job()
    earlier_steps: list[str] = input_job([])  # whose validation text it must not train on
    data_bin: str | None = extra(None)  # as dir1:dir2:...
    passed_over: str | None = extra(None)  # a line on what its folders hold besides its files

    # A step and an `evaluate` corpus share no document: whichever is prepared later leaves them out.
    # Neither is in the other's key, so that a new corpus trains no finished step again.
    judges: list[str] = extra([])  # for a step: the `evaluate` corpora
    judges_digest: str | None = setting(None)  # but an update that is tried again is prepared for its own
    finished_steps: list[str] = extra([])  # for such a corpus

    @property
    def inputs(self) -> list[str]:
        return [*super().inputs, *self.judges]

    @property
    def corpus_name(self) -> str:
        return self.step

    @property
    def source(self) -> Source:
        return Source(files=tuple(map(Path, self.files)), **self.reading)

    @property
    def data_bin_examples(self) -> str | None:
        """How a data-bin is cut. A prepared step knows that itself."""
        if not self.data_bin:
            return None
        return self.reading.get("examples", None if is_stream(Path(self.data_bin)) else "packed")

    def normalised(self) -> "Prepare":
        reading = Source.without_defaults(self.reading)
        if self.data_bin and reading.get("examples") == "packed" and not is_stream(Path(self.data_bin)):
            del reading["examples"]
        return replace(self, reading=reading)

    def check(self, ranks: int) -> None:
        super().check(ranks)
        with blaming(str(self.where)):
            if self.data_bin:
                open_step(self.data_bin, self.step)
            else:
                DocumentReader(self.source)

    def preview(self) -> list[str]:
        if self.data_bin:
            return []
        lines = DocumentReader(self.source).summary()
        if lines:
            lines[0] = f"{self.step} reads {lines[0]}"
        if self.passed_over:
            lines.append(f"  {self.passed_over}")
        return lines

    @property
    def can_be_remade(self) -> bool:
        return bool(self.files)

    def cure_for_damage(self, folder: JobFolder) -> str:
        command = shlex.join(["lpt", "forget", str(folder.path.parents[1]), "--step", self.step])
        return f"give up scoring on it, since its files are gone, with `{command} --keep memory`"

    def check_output(self, folder: JobFolder, reader: Job) -> None:
        if self.name in reader.scored_on:
            check_validation_set(folder)
        if self.name not in reader.text_inputs or reader.copies_text:  # that reads the held-out text alone
            return
        if self.data_bin and not self.files:
            raise LptError(f"{self.data_bin} is gone.")
        for shard in open_step(folder.stream).train:  # a data-bin has none here
            Shard.at(shard.prefix)

    def size(self, jobs: JobSet) -> CorpusSize:
        folder = jobs.folder(self.name)
        if folder.done:
            result = folder.result()
            documents = result["documents"] if result["examples"] == "document" else 0
            return CorpusSize(result["tokens"], documents, is_guess=False)
        tokens = self._guessed_tokens()
        is_tweets = self.reading.get("clean") or self.reading.get("format") == "twitter"
        are_apart = is_tweets and self.reading.get("examples") != "packed"
        return CorpusSize(tokens, tokens // TOKENS_PER_TWEET if are_apart else 0, is_guess=True)

    def example_count(self, jobs: JobSet, length: int) -> int:
        """In one pass. It is estimated where the training shards are not at hand."""
        folder = jobs.folder(self.name)
        if folder.done and not (folder.forgotten or self.data_bin):
            with suppress(LptError):  # `check_output` explains a lost shard
                return max(1, count_examples(open_step(folder.stream), length))
        return self.size(jobs).examples(length)

    def _guessed_tokens(self) -> int:
        files = [Path(file) for file in self.files]
        if self.data_bin:
            shard_bytes = sum(file.stat().st_size for file in files if file.match("train*.bin"))
            return shard_bytes // SHARD_BYTES_PER_TOKEN
        text_bytes = 0
        for file in files:
            text_bytes += file.stat().st_size * (COMPRESSION if file.suffix in _COMPRESSED else 1)
        return round(text_bytes / BYTES_PER_TOKEN)

    def kept_bytes(self, jobs: JobSet) -> int:
        if self.data_bin or self.validation_only:
            return 0
        return self.size(jobs).tokens * SHARD_BYTES_PER_TOKEN

    def work(self, folder: JobFolder) -> Outcome:
        self.check_unchanged()
        model = folder_here(self.tokenizer).model
        step = (
            self._adopt(self.data_bin, folder.stream, model) if self.data_bin else self._read(folder, model)
        )
        return {
            "examples": step.examples,
            "documents": sum(shard.documents for shard in step.train),
            "tokens": sum(shard.tokens for shard in step.train),
        }

    def _read(self, folder: JobFolder, model: Path) -> Step:
        names = [*self.earlier_steps, *self.judges, *self.finished_steps]
        others = [open_step(folder_here(name).stream) for name in names]
        with progress_bar() as progress:
            return prepare_step(
                self.source,
                folder.stream,
                self.step,
                model,
                others,
                self.validation_only,
                progress,
                on_read=lambda files: write_json(
                    folder.path / READ_FILES, {"format": FORMAT, "files": files}
                ),
                chat_tokenizer=chat_tokenizer,
            )

    def _adopt(self, data_bin: str, stream: Path, model: Path) -> Step:
        """The shards stay where they are. The validation set is copied: later steps are scored on it."""
        step = open_step(data_bin, self.step)
        step = replace(step, examples=self.reading.get("examples", step.examples))
        if Vocabulary.read(step.dictionary).digest != Vocabulary.read(model / "dict.txt").digest:
            raise LptError(
                f"{step.dictionary} is not the model's dictionary. Run fairseq-preprocess with "
                f"--srcdict {(model / 'dict.txt').absolute()}, or start from the model that it was made for."
            )
        if step.valid is None or not step.valid.tokens:
            raise LptError(f"{step.folder} has no validation set. Run fairseq-preprocess with --validpref.")
        if not self.validation_only and not any(shard.tokens for shard in step.train):
            raise LptError(f"{step.folder} has nothing to train on. Run fairseq-preprocess with --trainpref.")

        create_stream(stream, model)
        with replacing(step_folder(stream, step.name)) as partial:
            partial.mkdir()
            for source, copy in zip(
                shard_files(step.valid.prefix), shard_files(partial / "valid"), strict=True
            ):
                shutil.copyfile(source, copy)
            valid = Shard.at(partial / "valid")
            for path in step.folder.glob(
                "hashes-*.npy"
            ):  # a stream's, which keep its text out of later steps
                shutil.copyfile(path, partial / path.name)
            info = {key: step.info[key] for key in step.info.keys() & {"hashes", "more_hashes"}}
            write_step(stream, step.name, partial, train=[], valid=valid, examples=step.examples, info=info)
        return step


def files_read(folder: JobFolder) -> list[ReadFile]:
    """The user's files, as a job found them."""
    path = folder.path / READ_FILES
    return [ReadFile(*file) for file in read_json(path, FORMAT)["files"]] if path.exists() else []


def trains_on_any(step: JobFolder, judges: list[JobFolder]) -> bool:
    trained = hashes.Known([open_step(step.stream)], hashes.TRAINED, hashes.TRAINED_PASSAGES)
    for judge in judges:
        for kind in (hashes.RESERVED, hashes.JUDGING):
            if trained.has(hashes.read_hashes(open_step(judge.stream), kind)).any():
                return True
    return False


def prepared_steps(jobs: JobSet) -> list[Step]:
    """The steps that have been made from text files so far."""
    folders = [jobs.folder(job.name) for job in jobs.of_kind(Prepare) if job.content]
    return [open_step(folder.stream) for folder in folders if folder.done]


def training_step(prepare_job: str, data_bin: str | None) -> Step:
    """For a job at work: a step with its training shards, in the run or in the user's data-bin."""
    step = open_step(folder_here(prepare_job).stream)
    if data_bin:
        return replace(open_step(data_bin, step.name), examples=step.examples)
    return step
