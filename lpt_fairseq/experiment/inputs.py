"""Planning the jobs that bring the user's model, corpora and labelled sets into a run."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lpt_fairseq.corpora.labelled.source import LabelledSource
from lpt_fairseq.corpora.remote import is_address
from lpt_fairseq.corpora.source import listing
from lpt_fairseq.data.examples import count_examples
from lpt_fairseq.data.shards import shard_files
from lpt_fairseq.data.stream import is_stream, open_step
from lpt_fairseq.errors import LptError, Problems, blaming
from lpt_fairseq.evaluation.kinds import evaluator_of
from lpt_fairseq.experiment.continuing import Continuation
from lpt_fairseq.experiment.graph import Graph
from lpt_fairseq.experiment.growing import content_as_prepared
from lpt_fairseq.experiment.sections import (
    ContinueFrom,
    Corpus,
    EvaluateEntry,
    ProtectedText,
    Scratch,
    StreamStep,
)
from lpt_fairseq.experiment.settings import DownstreamEntry, Experiment
from lpt_fairseq.experiment.sources import Sources, text_files
from lpt_fairseq.files import digest
from lpt_fairseq.jobs.base import JobSet, id_of
from lpt_fairseq.jobs.components import component_fields
from lpt_fairseq.jobs.evaluate import ReadItems, stored_items
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.jobs.kinds import forgotten_jobs
from lpt_fairseq.jobs.labelled import MakeHashtagSet, ReadLabelledSet
from lpt_fairseq.jobs.prepare import Prepare, trains_on_any
from lpt_fairseq.jobs.starting import ImportModel, MakeTokenizer, NewModel
from lpt_fairseq.jobs.users_files import stamp
from lpt_fairseq.methods.user_code import check_listed
from lpt_fairseq.models.description import Traits
from lpt_fairseq.models.io.source import HUB_NAME, is_adapter, local_base, side_files
from lpt_fairseq.models.io.traits import is_for_our_encoder
from lpt_fairseq.runs.plan import State
from lpt_fairseq.runs.records import EvaluatedSet

_MODEL_FILE = re.compile(r"[^.].*\.(json|txt|pt|bin|safetensors|model|codes|bpe)|bpecodes")


@dataclass(frozen=True)
class Found:
    """The files that one key of the experiment names."""

    content: str  # their digest, which stands when they are gone
    where: str
    files: list[str]

    def job_fields(self) -> dict[str, Any]:
        return {"where": self.where, "files": self.files, "stamp": stamp(self.files)}


class Inputs:
    """The public methods add jobs to the graph and return their names."""

    def __init__(
        self,
        graph: Graph,
        sources: Sources,
        base: Path,
        on_slurm: bool = False,
        new_step: str | None = None,
        is_read: bool = False,
    ) -> None:
        self.graph = graph
        self.sources = sources
        self.base = base  # of relative paths
        self.on_slurm = on_slurm
        self.notes: list[str] = []  # for the user
        self.new_step = new_step  # that `lpt update` adds. Its files may change at any time
        self.is_read = is_read  # its files count as they were last seen
        self.continuation = Continuation(graph, sources)
        self._found: dict[str, Found] = {}
        self._known_traits: dict[str, Traits] = {}
        self._known_widths: dict[str, int] = {}
        self._forgotten = JobSet(graph.run, forgotten_jobs(graph.run))

    def check_files(self, experiment: Experiment, with_model: bool) -> None:
        """Report all the files that are missing, together."""
        problems = Problems()
        if with_model and isinstance(experiment.start, str):
            with problems.noting():
                self.model(experiment.start, "model")
        protected = [experiment.protected_text] if experiment.protected_text else []
        for corpus in [*experiment.stream, *experiment.evaluate, *protected]:
            if not corpus.named_task:
                with problems.noting():
                    self._find_corpus(corpus)
        for entry in experiment.downstream:
            if entry.path is not None:
                with problems.noting():
                    self._find_labelled_set(entry, entry.path)
        problems.raise_any()

    # The starting model

    def start(self, experiment: Experiment, seed: int) -> State:
        length = experiment.train["tokens_per_sample"]
        if isinstance(experiment.start, ContinueFrom):
            state = self.continuation.start(experiment.start, self._path(experiment.start.run))
            if state.scored_length not in (None, length):  # losses at two lengths don't compare
                state = replace(state, scores=[])
            return replace(state, scored_length=length)
        if isinstance(experiment.start, Scratch):
            tokenizer = self._tokenizer(experiment.start, experiment.stream[0])
            model = self.graph.add(NewModel(sizes=experiment.start.sizes, seed=seed, tokenizer=tokenizer))
            return State(model, tokenizer, is_from_scratch=True, scored_length=length)
        model = self.model(experiment.start, "model")
        return State(model, tokenizer=model, traits=self._traits(model), scored_length=length)

    def width(self, state: State) -> int:
        jobs = self.graph.job_set
        ancestor = jobs.ancestor(jobs.jobs[state.model])
        if ancestor.name not in self._known_widths:
            self._known_widths[ancestor.name] = ancestor.width(jobs) or self._width_of_weights(
                ancestor.name, state
            )
        return self._known_widths[ancestor.name]

    def _width_of_weights(self, ancestor: str, state: State) -> int:
        from lpt_fairseq.models.store import read_description

        model = state.model if self.graph.has_lost_weights(ancestor) else ancestor
        return read_description(JobFolder(self.graph.run, model).weights).sizes.width

    def _traits(self, model: str) -> Traits:
        if model not in self._known_traits:
            job = JobSet(self.graph.run, self.graph.jobs).get(model, ImportModel)
            with blaming("model"):
                self._known_traits[model] = job.traits(JobFolder(self.graph.run, model))
        return self._known_traits[model]

    def model(self, written: str, where: str) -> str:
        is_local = self._path(written).exists() or self.sources.knows(where, [written])
        if not is_local and HUB_NAME.fullmatch(written) and not written.endswith(".pt"):
            return self.graph.add(ImportModel(hub=written))
        found = self._find(where, [written], self._model_files)
        path = str(self._path(written))
        return self.graph.add(ImportModel(content=found.content, path=path, **found.job_fields()))

    def _tokenizer(self, scratch: Scratch, first_step: Corpus) -> str:
        if scratch.tokenizer is None:
            if first_step.data_bin:
                raise LptError("model.vocab_size needs text in the first step. Set model.tokenizer instead.")
            found = self._find_corpus(first_step)
            job = MakeTokenizer(
                content=found.content, reading=first_step.reading, vocab_size=scratch.vocab_size
            )
            return self.graph.add(replace(job, **found.job_fields()))

        path, where = self._path(scratch.tokenizer), "model.tokenizer"
        remembered = self.sources.knows(where, [scratch.tokenizer]) or {}
        has_dictionary = (path / "dict.txt").exists() or str(path / "dict.txt") in remembered
        if path.suffix != ".model" and not has_dictionary:
            return self.model(scratch.tokenizer, where)  # a Hugging Face model, for its tokenizer
        found = self._find(where, [scratch.tokenizer], self._model_files)
        return self.graph.add(MakeTokenizer(content=found.content, path=str(path), **found.job_fields()))

    def _model_files(self, written: str) -> list[Path]:
        path = self._path(written)
        if not path.exists():
            raise LptError(f"There is no model or tokenizer at {path}.")
        if path.is_file():
            return [path, *path.parent.glob("dict.txt")]
        files = sorted(file for file in path.iterdir() if file.is_file() and _MODEL_FILE.fullmatch(file.name))
        # Our own encoder trains the same with any of these.
        others = [path / name for name in side_files(path) if path / name not in files]
        if (others and (path / "config.json").exists() and not is_for_our_encoder(path)) or is_adapter(path):
            files += others
        base = local_base(path) if is_adapter(path) else None
        if base and base != path:
            files += sorted(file for file in base.iterdir() if _MODEL_FILE.fullmatch(file.name))
        return files

    # Corpora

    def corpus(
        self, corpus: Corpus, tokenizer: str, earlier_steps: Sequence[str] = (), judges: Sequence[str] = ()
    ) -> str:
        found = self._find_corpus(corpus)
        job = Prepare(
            step=corpus.name,
            reading=corpus.reading,
            validation_only=not isinstance(corpus, StreamStep | ProtectedText),
            tokenizer=tokenizer,
            **found.job_fields(),
        )
        if corpus.data_bin:
            job = replace(job, shard_content=found.content, data_bin=self.data_bin(corpus))
        else:
            job = replace(job, content=found.content, earlier_steps=list(earlier_steps), judges=list(judges))
            if found.files:
                job = replace(job, passed_over=listing(corpus.files, self.base).remark() or None)
        if corpus.name == self.new_step:
            job = replace(job, stamp=None, judges_digest=self._judges_digest(job))
        return self.graph.add(job, corpus.name)

    def _judges_digest(self, job: Prepare) -> str | None:
        """None where there are none, or where an attempt without them holds none of their documents."""
        if not job.judges:
            return None
        plain = self.graph.folder_if_finished(job)
        if plain and all(name in self.graph.finished for name in job.judges):
            judges = [JobFolder(self.graph.run, name) for name in job.judges]
            if not trains_on_any(plain, judges):
                return None
        return digest(sorted(map(id_of, job.judges)))

    def keep_apart(self, judges: Iterable[str], steps: Collection[str]) -> None:
        """Have new `evaluate` corpora leave out what the finished steps were trained on."""
        finished = sorted(self.graph.finished.keys() & steps)
        for job in JobSet(self.graph.run, {name: self.graph.jobs[name] for name in judges}).of_kind(Prepare):
            self.graph.jobs[job.name] = replace(job, finished_steps=finished)

    def examples_of_new_step(self, data: str, length: int) -> int | None:
        """`lpt update` reads its text before it plans the training."""
        folder = JobFolder(self.graph.run, data)
        if not (self.is_read and folder.done):
            return None
        return count_examples(open_step(folder.stream), length)

    def data_bin(self, corpus: Corpus) -> str | None:
        """As fairseq takes it, with whole paths."""
        return ":".join(map(str, self._data_bin_folders(corpus))) or None

    def _data_bin_folders(self, corpus: Corpus) -> list[Path]:
        return [self._path(part) for part in (corpus.data_bin or "").split(":") if part]

    def _find_corpus(self, corpus: Corpus) -> Found:
        if not corpus.data_bin:
            return self._find_text(corpus)
        folders = self._data_bin_folders(corpus)
        if any(":" in str(folder) for folder in folders):
            raise LptError(
                f"{corpus.dotted_path}: fairseq can't read {self.base}, since it has a colon. Move it."
            )
        if len(folders) == 1 and is_stream(folders[0]):
            return self._find(
                corpus.dotted_path, [corpus.data_bin], lambda _: _files_of_step(folders[0], corpus.name)
            )
        # A step whose training shards are all deleted is gone, even if its validation set was left.
        has_training_shards = any(any(folder.glob("train*.bin")) for folder in folders)
        is_gone = isinstance(corpus, StreamStep) and not has_training_shards
        return self._find(
            corpus.dotted_path, corpus.data_bin.split(":"), lambda part: self._shards(part, is_gone)
        )

    def _find_text(self, corpus: Corpus) -> Found:
        for written in corpus.files:
            if is_stream(self._path(written)):
                raise LptError(f"{corpus.dotted_path}: {written} is a prepared stream. Name it as data_bin.")
        found = self._find(corpus.dotted_path, corpus.files, lambda each: self._text_files(corpus, each))
        selects = corpus.period is not None or corpus.where
        if not (selects and isinstance(corpus, StreamStep)):
            return found
        identity = digest(["as prepared", corpus.name, corpus.reading, found.content])
        content = self.sources.remembered.get(identity) or found.content
        if identity not in self.sources.remembered and found.files:
            with blaming(corpus.dotted_path):
                content = content_as_prepared(self.graph.run, corpus, found.files, found.content)
            self.sources.remembered[identity] = content
        return replace(found, content=content)

    def _text_files(self, corpus: Corpus, written: str) -> list[Path]:
        is_forgotten = any(job.corpus_name == corpus.name for job in self._forgotten.jobs.values())
        if is_address(written) and is_forgotten and self.sources.knows(corpus.dotted_path, corpus.files):
            raise LptError(f"`lpt forget` has deleted the copy of {written}, so it is not fetched again.")
        return text_files([written], self.base)

    def _shards(self, written: str, is_gone: bool) -> list[Path]:
        folder = self._path(written)
        patterns = ("train*.bin", "train*.idx", "valid.bin", "valid.idx")
        shards = sorted(file for pattern in patterns for file in folder.glob(pattern))
        if is_gone or not shards:
            raise LptError(f"There are no shards to use in {folder}. Name fairseq-preprocess's --destdir.")
        return [*shards, *folder.glob("dict.txt")]

    # Other sets

    def evaluated_set(self, entry: EvaluateEntry, traits: Traits, plugins: list[str]) -> EvaluatedSet:
        evaluator = evaluator_of(entry.kind)
        with blaming(entry.dotted_path):
            check_listed(evaluator, plugins)
            evaluator.check_model(traits)
        job = ReadItems(
            evaluator=entry.kind,
            task=entry.named_task,
            max_items=entry.max_items,
            reading=entry.reading,
            **component_fields([evaluator], plugins),
        )
        if not entry.named_task:
            found = self._find_corpus(entry)
            job = replace(job, content=found.content, **found.job_fields())

        declared = evaluator.metrics
        if not declared:  # they depend on the set
            finished = self.graph.folder_if_finished(job)
            with blaming(entry.dotted_path):
                declared = job.built_evaluator().metrics_for(
                    stored_items(finished) if finished else job.read()
                )
        data = self.graph.add(job, entry.name)
        return EvaluatedSet(entry.name, entry.kind, data, entry.with_limits(declared), entry.step)

    def check_not_trained_on(self, evaluated: EvaluatedSet, step: StreamStep) -> None:
        """One file may hold documents and questions on them, if the step names the field that it reads."""
        if step.text_field:
            return
        own_files = {os.path.realpath(file) for file in self.graph.jobs[evaluated.data].users_files}
        for file in self._find_corpus(step).files:
            if os.path.realpath(file) in own_files:
                raise LptError(
                    f"{file} is a set that judges the model ({evaluated.name}), and the step {step.name} "
                    "would train on it. Move it away from the step's files. If it holds the documents too, "
                    "name their field with text_field."
                )

    def labelled(self, entry: DownstreamEntry, steps: dict[str, str]) -> str:
        if entry.path is None:
            return self._hashtags(entry, steps)
        found = self._find_labelled_set(entry, entry.path)
        job = ReadLabelledSet(
            content=found.content,
            task_kind=entry.kind,
            reading=entry.reading,
            path=str(self._path(entry.path)),
            **found.job_fields(),
        )
        return self.graph.add(job, entry.name)

    def _find_labelled_set(self, entry: DownstreamEntry, written: str) -> Found:
        path, where = self._path(written), f"downstream.{entry.name}"
        source = LabelledSource(path=path, kind=entry.kind, **entry.reading)
        names = {Path(file).name for file in self.sources.knows(where, [written]) or ()}
        if names and any(file.name in names and file.is_file() for file in (path, *path.rglob("*"))):
            source.files()  # a set that has become unreadable must not pass for a deleted one
        return self._find(where, [written], lambda _: source.files())

    def _hashtags(self, entry: DownstreamEntry, steps: dict[str, str]) -> str:
        """A new step may hold some of a set's tweets, so it is made again, unless it has been forgotten."""
        train, test = steps[entry.train_step or entry.step], steps[entry.step]
        job = MakeHashtagSet(reading=entry.reading, train=train, test=test, steps=list(steps.values()))
        forgotten = [
            old.steps
            for old in self._forgotten.of_kind(MakeHashtagSet)
            if old.normalised().reading == job.normalised().reading
            and (old.train, old.test, old.steps) == (train, test, job.steps[: len(old.steps)])
        ]
        return self.graph.add(replace(job, steps=max(forgotten, key=len, default=job.steps)), entry.name)

    # Files

    def _path(self, written: str) -> Path:
        return Path(os.path.abspath(self.base / os.path.expanduser(written)))

    def _find(self, where: str, parts: Sequence[str], files_of: Callable[[str], Iterable[Path]]) -> Found:
        identity = digest([where, parts])
        if identity in self._found:
            return self._found[identity]
        files: dict[Path, None] = {}
        problem = None
        is_settled = self.is_read and where == f"stream.{self.new_step}" and self.sources.knows(where, parts)
        for part in () if is_settled else filter(None, parts):
            try:
                files |= dict.fromkeys(files_of(part))
            except LptError as error:  # no error yet: the files may have been deleted on purpose
                problem = problem or error
        if self.sources.path.absolute() in files:
            raise LptError(f"{where}: the run's own files are among these. Keep the two folders apart.")
        content = self.sources.digest(where, parts, list(files), problem)
        self._found[identity] = Found(content, where, [os.path.abspath(file) for file in files])
        return self._found[identity]


def _files_of_step(stream: Path, name: str) -> list[Path]:
    step = open_step(stream, name)
    shards = [*step.train, *filter(None, [step.valid])]
    files = [file for shard in shards for file in shard_files(shard.prefix)]
    if not all(map(Path.exists, files)):
        raise LptError(f"The step {name!r} of {stream} has lost its shards. Prepare it again.")
    return [*files, step.dictionary]
