"""The jobs that make data. None of them imports torch."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from lpt_fairseq.corpora.hashtags import HashtagOptions, write_hashtag_sets
from lpt_fairseq.corpora.labelled.prepare import prepare_labelled
from lpt_fairseq.corpora.labelled.source import LabelledSource
from lpt_fairseq.corpora.prepare import prepare_step
from lpt_fairseq.corpora.source import Source, documents
from lpt_fairseq.corpora.summary import progress_bar
from lpt_fairseq.data.memory import write_memory
from lpt_fairseq.data.shards import Shard, shard_files
from lpt_fairseq.data.stream import Step, create_stream, open_step, step_folder, tokenizer_files, write_step
from lpt_fairseq.data.tokenizers import load_tokenizer, train_sentencepiece, write_sentencepiece_tokenizer
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.experiment.commands import input_folder
from lpt_fairseq.experiment.jobs import Job, JobFolder, Outcome, size_of
from lpt_fairseq.files import remove, replacing


def source_of(job: Job) -> Source:
    return Source(files=tuple(map(Path, job.extras["files"])), **job.settings.get("reading", {}))


def training_step(job: Job) -> Step:
    """The step that a job trains on or samples, with its shards: in the run, or in the user's data-bin."""
    step = open_step(input_folder(job, "data").stream)
    if "data_bin" in job.extras:
        return replace(open_step(job.extras["data_bin"], step.name), examples=step.examples)
    return step


def tokenizer(job: Job, folder: JobFolder) -> Outcome:
    with replacing(folder.model) as partial:
        partial.mkdir()
        if "vocab_size" in job.settings:
            train_sentencepiece(partial, documents(source_of(job)), job.settings["vocab_size"])
        elif (path := Path(job.extras["path"])).is_file():
            dictionary = path.with_name("dict.txt")
            write_sentencepiece_tokenizer(partial, path, dictionary if dictionary.exists() else None)
        else:
            load_tokenizer(path)  # refuses a folder that has none
            for name, content in tokenizer_files(path).items():
                (partial / name).write_bytes(content)
    return {}


def prepare(job: Job, folder: JobFolder) -> Outcome:
    name, model = job.settings["name"], input_folder(job, "tokenizer").model
    if "data_bin" in job.settings:
        step = _adopt_data_bin(job, folder.stream, model)
    else:
        only_scored = job.settings.get("validation_only", False)
        with progress_bar() as progress:
            step = prepare_step(
                source_of(job), folder.stream, name, model, _others(job), only_scored, progress
            )
    return {
        "examples": step.examples,
        "documents": sum(shard.documents for shard in step.train),
        "tokens": sum(shard.tokens for shard in step.train),
    }


def _adopt_data_bin(job: Job, stream: Path, model: Path) -> Step:
    """The shards stay where they are. The validation set is copied, since later steps are scored on it."""
    step = open_step(job.extras["data_bin"], job.settings["name"])
    step = replace(step, examples=job.settings.get("reading", {}).get("examples", step.examples))
    if Vocabulary.read(step.dictionary).digest != Vocabulary.read(model / "dict.txt").digest:
        raise LptError(
            f"{step.dictionary} is not the model's dictionary. Run fairseq-preprocess with "
            f"--srcdict {(model / 'dict.txt').absolute()}, or start from the model that it was made for."
        )
    if step.valid is None or not step.valid.tokens:
        raise LptError(f"{step.folder} has no validation set. Run fairseq-preprocess with --validpref.")
    if not job.settings.get("validation_only") and not any(shard.tokens for shard in step.train):
        raise LptError(f"{step.folder} has nothing to train on. Run fairseq-preprocess with --trainpref.")
    create_stream(stream, model)
    with replacing(step_folder(stream, step.name)) as partial:
        partial.mkdir()
        for source, copy in zip(shard_files(step.valid.prefix), shard_files(partial / "valid"), strict=True):
            shutil.copyfile(source, copy)
        valid = Shard.at(partial / "valid")
        write_step(stream, step.name, partial, train=[], valid=valid, examples=step.examples, info={})
    return step


def memory(job: Job, folder: JobFolder) -> Outcome:
    previous = input_folder(job, "memory").memory if "memory" in job.inputs else None
    written = write_memory(folder.memory, training_step(job), previous=previous, **job.settings)
    shares = {name: shard.documents for name, shard in written.shards.items()}
    return {"shares": shares, "needed_bytes": size_of(folder.memory)}


def labelled(job: Job, folder: JobFolder) -> Outcome:
    source = LabelledSource(
        path=job.extras["path"], kind=job.settings["kind"], **job.settings.get("reading", {})
    )
    return {"summary": prepare_labelled(source, folder.data)}


def hashtags(job: Job, folder: JobFolder) -> Outcome:
    train, test = (open_step(input_folder(job, role).stream) for role in ("train", "test"))
    sets = folder.path / "hashtags"
    options = HashtagOptions(**job.settings.get("reading", {}))
    write_hashtag_sets(sets, train, test, options, others=_others(job))
    summary = prepare_labelled(LabelledSource(path=str(sets), kind="multilabel"), folder.data)
    remove(sets)
    return {"summary": summary}


def inherit(job: Job, folder: JobFolder) -> Outcome:
    """Take over the outputs of another run's job, less its training shards and held-out text."""
    source = Path(job.extras["path"])
    for output in (folder.model, folder.memory, folder.stream):
        if (source / output.name).exists():
            with replacing(output) as partial:
                unneeded = shutil.ignore_patterns("train*.bin", "train*.idx", "holdout.jsonl*", ".*")
                shutil.copytree(source / output.name, partial, ignore=unneeded, copy_function=_link_or_copy)
    if parts := JobFolder.at(source).forgotten:
        folder.mark_forgotten(parts)
    return {"needed_bytes": size_of(folder.model)}


def _link_or_copy(source: str, copy: str) -> None:
    try:
        os.link(source, copy)  # outputs are never changed in place, so two runs can share them
    except OSError:
        shutil.copyfile(source, copy)


def _others(job: Job) -> list[Step]:
    return [open_step(input_folder(job, role).stream) for role in job.inputs if role.startswith("other")]
