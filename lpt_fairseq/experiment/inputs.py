"""Planning the jobs that bring the user's model, corpora and labelled sets into a run."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lpt_fairseq.corpora.labelled.source import LabelledSource
from lpt_fairseq.corpora.source import expand
from lpt_fairseq.errors import LptError
from lpt_fairseq.experiment.jobs import Graph, JobFolder, forgotten_jobs, key_of
from lpt_fairseq.experiment.plan import Plan, Start
from lpt_fairseq.experiment.results import earlier_scores, is_run
from lpt_fairseq.experiment.schema import build
from lpt_fairseq.experiment.settings import ContinueFrom, Corpus, DownstreamEntry, Experiment, Scratch
from lpt_fairseq.experiment.sources import Sources, stamp
from lpt_fairseq.files import digest
from lpt_fairseq.models.convert.source import HUB_NAME
from lpt_fairseq.report.records import MLM

# A source's digest, and for its job's extras: its key in the experiment, and its files unless they are gone.
Found = tuple[str, dict[str, Any]]
_MODEL_FILE = re.compile(r"[^.].*\.(json|txt|pt|bin|safetensors|model|codes|bpe)|bpecodes")


class Inputs:
    """Each method adds jobs to the graph and returns their names."""

    def __init__(self, graph: Graph, sources: Sources, base: Path) -> None:
        self.graph, self.sources, self.base = graph, sources, base
        self._found: dict[str, Found] = {}
        self._forgotten = forgotten_jobs(sources.path.parent)

    def start(self, experiment: Experiment, seed: int) -> Start:
        if isinstance(experiment.start, ContinueFrom):
            start = self._inherit(experiment.start)
            # Losses at two lengths don't compare. Without old scores, the report counts from this start.
            is_comparable = start.scored_length in (None, experiment.train["tokens_per_sample"])
            return start if is_comparable else replace(start, scores=[])
        if isinstance(experiment.start, Scratch):
            tokenizer = self._tokenizer(experiment.start, experiment.stream[0])
            settings = {"sizes": experiment.start.sizes, "seed": seed}
            return Start(self.graph.add("new_model", [], settings, {"tokenizer": tokenizer}), tokenizer)
        model = self.model(experiment.start, "model")
        return Start(model, model)

    def corpus(self, corpus: Corpus, tokenizer: str, earlier: Iterable[str] | None) -> str:
        """`earlier` are the steps whose validation sets it must not train on. None: it is only scored."""
        settings = {
            "name": corpus.name,
            "reading": corpus.reading,
            "validation_only": earlier is None or None,
        }
        if not corpus.data_bin:
            settings["content"], found = self._corpus_files(corpus)
            inputs = {"tokenizer": tokenizer, **_numbered(earlier or [])}
            return self.graph.add("prepare", [corpus.name], settings, inputs, **found)

        parts = corpus.data_bin.split(":")
        folders = [self._path(part) for part in parts if part]
        if any(":" in str(folder) for folder in folders):
            raise LptError(f"{corpus.where}: fairseq can't read {self.base}, since it has a colon. Move it.")
        # A step whose training shards are all deleted is gone, even if its validation set was left.
        is_gone = earlier is not None and not any(any(folder.glob("train*.bin")) for folder in folders)
        settings["data_bin"], found = self._find(
            corpus.where, parts, lambda part: self._shards(part, is_gone)
        )
        data_bin = ":".join(map(str, folders))
        return self.graph.add(
            "prepare", [corpus.name], settings, {"tokenizer": tokenizer}, data_bin=data_bin, **found
        )

    def labelled(self, entry: DownstreamEntry, steps: dict[str, str]) -> str:
        if entry.path is None:
            return self._hashtags(entry, steps)
        path, where = self._path(entry.path), f"downstream.{entry.name}"
        source = LabelledSource(path=path, kind=entry.kind, **entry.reading)
        names = {Path(file).name for file in self.sources.knows(where, [entry.path]) or ()}
        if names and any(file.name in names and file.is_file() for file in (path, *path.rglob("*"))):
            source.files()  # a set that has become unreadable must not pass for a deleted one
        content, found = self._find(where, [entry.path], lambda _: source.files())
        settings = {"content": content, "kind": entry.kind, "reading": entry.reading}
        return self.graph.add("labelled", [entry.name], settings, path=str(path), **found)

    def _hashtags(self, entry: DownstreamEntry, steps: dict[str, str]) -> str:
        """A new step may hold some of a set's tweets, so it is made again, unless it has been forgotten."""
        inputs = {"train": steps[entry.train_step or entry.step], "test": steps[entry.step]}
        inputs |= _numbered(steps.values())
        forgotten = [
            job.inputs
            for job in self._forgotten
            if job.kind == "hashtags"
            and job.settings.get("reading", {}) == entry.reading
            and job.inputs.items() <= inputs.items()
        ]
        inputs = max(forgotten, key=len, default=inputs)
        return self.graph.add("hashtags", [entry.name], {"reading": entry.reading}, inputs)

    def _path(self, written: str) -> Path:
        return Path(os.path.abspath(self.base / os.path.expanduser(written)))

    def _find(self, where: str, parts: Sequence[str], files_of: Callable[[str], Iterable[Path]]) -> Found:
        identity = digest([where, parts])
        if identity not in self._found:
            files: dict[Path, None] = {}
            problem = None
            for part in filter(None, parts):
                try:
                    files |= dict.fromkeys(files_of(part))
                except LptError as error:
                    problem = problem or error
            if self.sources.path.absolute() in files:
                raise LptError(f"{where}: the run's own files are among these. Keep the two folders apart.")
            content = self.sources.digest(where, parts, list(files), problem)
            paths = [os.path.abspath(file) for file in files]
            self._found[identity] = content, {"where": where, "files": paths, "stamp": stamp(paths)}
        return self._found[identity]

    def _corpus_files(self, corpus: Corpus) -> Found:
        return self._find(corpus.where, corpus.files, lambda pattern: expand([pattern], self.base))

    def _shards(self, written: str, is_gone: bool) -> list[Path]:
        folder = self._path(written)
        shards = sorted(file for name in ("train*", "valid") for file in folder.glob(f"{name}.[bi][id][nx]"))
        if is_gone or not shards:
            raise LptError(f"There are no shards to use in {folder}. Name fairseq-preprocess's --destdir.")
        return [*shards, *folder.glob("dict.txt")]

    def _model_files(self, written: str) -> list[Path]:
        path = self._path(written)
        if not path.exists():
            raise LptError(f"There is no model or tokenizer at {path}.")
        if path.is_file():
            return [path, *path.parent.glob("dict.txt")]
        return sorted(file for file in path.iterdir() if file.is_file() and _MODEL_FILE.fullmatch(file.name))

    def model(self, written: str, where: str) -> str:
        is_local = self._path(written).exists() or self.sources.knows(where, [written])
        if not is_local and HUB_NAME.fullmatch(written) and not written.endswith(".pt"):
            return self.graph.add("import", [], {"hub": written})
        content, found = self._find(where, [written], self._model_files)
        return self.graph.add("import", [], {"content": content}, path=str(self._path(written)), **found)

    def _tokenizer(self, scratch: Scratch, first: Corpus) -> str:
        if scratch.tokenizer is None:
            if first.data_bin:
                raise LptError("model.vocab_size needs text in the first step. Set model.tokenizer instead.")
            content, found = self._corpus_files(first)
            settings = {"content": content, "reading": first.reading, "vocab_size": scratch.vocab_size}
            return self.graph.add("tokenizer", [], settings, **found)
        path, where = self._path(scratch.tokenizer), "model.tokenizer"
        remembered = self.sources.knows(where, [scratch.tokenizer]) or {}
        if (
            path.suffix != ".model"
            and not (path / "dict.txt").exists()
            and str(path / "dict.txt") not in remembered
        ):
            return self.model(scratch.tokenizer, where)  # a Hugging Face model, for its tokenizer
        content, found = self._find(where, [scratch.tokenizer], self._model_files)
        return self.graph.add("tokenizer", [], {"content": content}, path=str(path), **found)

    def _inherit(self, origin: ContinueFrom) -> Start:
        """Take over what a finished step left. Once that is done, the earlier run may be deleted."""
        run, identity = self._path(origin.run), digest(["continue_from", asdict(origin)])
        if is_run(run) or identity not in self.sources.remembered:
            if run.resolve() == self.sources.path.parent.resolve():
                raise LptError(
                    "continue_from names this run itself. Add steps to its stream, or name a new --out."
                )
            self.sources.remembered[identity] = asdict(_left_by(run, origin))
        left = build(Start, self.sources.remembered[identity], "continue_from")

        def inherit(name: str) -> str:
            folder = JobFolder(run, name).path
            files = [str(folder)] if folder.exists() else []
            return self.graph.add(
                "inherit",
                name.split("-")[:1],
                {"job": key_of(name)},
                path=str(folder),
                files=files,
                where="continue_from",
            )

        return replace(
            left,
            model=inherit(left.model),
            tokenizer=inherit(left.model),
            memory=left.memory and inherit(left.memory),
            first=left.first and inherit(left.first),
            steps={name: inherit(job) for name, job in left.steps.items()},
            evaluate={name: inherit(job) for name, job in left.evaluate.items()},
        )


def _left_by(run: Path, origin: ContinueFrom) -> Start:
    """The state of an earlier run after one of its steps, in that run's jobs."""
    plan = Plan.load(run)
    try:
        chain, last = plan.find(origin.method, origin.step, origin.variant, origin.seed)
    except LptError as error:
        raise LptError(f"continue_from: {error}") from None
    for name in filter(None, (last.model, last.memory)):
        if not JobFolder(run, name).done:
            raise LptError(
                f"continue_from: {plan.jobs[name].label} is not done in {run}. Finish that run first."
            )
    stages = chain.stages[: chain.stages.index(last) + 1] if chain.role == "continual" else [last]
    first = chain.start.first or stages[0].model
    steps = {**chain.start.steps, **{stage.step: stage.data for stage in stages}}
    scores = [score for score in earlier_scores(run, plan, chain) if score.after in steps]
    scoring = next(each for each in plan.scores if (each.variant, each.kind) == (chain.variant, MLM))
    return Start(
        model=last.model,
        tokenizer=last.model,
        memory=last.memory,
        first=first if JobFolder(run, first).weights.exists() else None,
        steps=steps,
        evaluate=chain.evaluate,
        scores=[score for score in scores if score.dataset in steps or score.dataset in chain.evaluate],
        scored_length=plan.jobs[scoring.job].settings["length"],
    )


def _numbered(jobs: Iterable[str]) -> dict[str, str]:
    return {f"other{place}": job for place, job in enumerate(jobs)}
