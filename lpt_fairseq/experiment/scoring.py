"""Planning what is measured of each model: its losses, its evaluators' metrics, and its fine-tuning."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from lpt_fairseq.evaluation.metrics import DRIFT, OWN_WRITING
from lpt_fairseq.experiment.graph import Graph
from lpt_fairseq.experiment.settings import DownstreamEntry
from lpt_fairseq.jobs.base import JobSet
from lpt_fairseq.jobs.evaluate import Evaluate, ReadItems
from lpt_fairseq.jobs.fairseq_options import split_off_bookkeeping
from lpt_fairseq.jobs.finetune import Finetune
from lpt_fairseq.jobs.folder import VALIDATION, JobFolder
from lpt_fairseq.jobs.own_sample import MeasureDrift
from lpt_fairseq.jobs.runs_model import model_fields
from lpt_fairseq.jobs.score import Score
from lpt_fairseq.runs.plan import Chain, PlannedResult, State
from lpt_fairseq.runs.records import BASE, EvaluatedSet

Subject = tuple[str, int, str | None]  # what is scored: a model, at a length, against an original


class ScoreJobs:
    """One job for each model, over the corpora that it has no score on yet."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._jobs: dict[Subject, dict[str, Score]] = defaultdict(dict)  # finished or planned, by corpus
        for job in JobSet(graph.run, graph.finished).of_kind(Score):
            self._remember(job)

    def _remember(self, job: Score) -> None:
        self._jobs[job.model, job.length, job.original].update(dict.fromkeys(job.corpora, job))

    def plan(self, wanted: Score, label: list[str]) -> dict[str, Score]:
        """Return the job that has or will have each of this model's scores, by corpus."""
        by_corpus = self._jobs[wanted.model, wanted.length, wanted.original]
        missing = [data for data in wanted.corpora if data not in by_corpus]
        if missing and not self.graph.has_lost_weights(wanted.model):
            job = replace(wanted, corpora=missing)
            self._remember(replace(job, name=self.graph.add(job, *label)))
        return by_corpus


@dataclass(frozen=True)
class _Model:
    job: str
    method: str
    after: str
    seed: int | None

    @property
    def label(self) -> list[str]:
        return [BASE] if self.after == BASE else [self.method, self.after]


@dataclass
class Measuring:
    """At one point of the sweep. The dictionaries give the job that prepares each, by name."""

    score_jobs: ScoreJobs
    steps: dict[str, str]
    evaluate: dict[str, str]
    sets: list[EvaluatedSet]
    labelled: dict[str, str]
    downstream: list[DownstreamEntry]
    thin_matrix: bool
    # What `lpt forget` has deleted before every model was measured on it.
    lost_corpora: set[str] = field(default_factory=set)
    lost_sets: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.graph = self.score_jobs.graph
        self.corpora = self.steps | self.evaluate
        self._forgotten = {name for name, data in self.corpora.items() if self._is_forgotten(data)}

    def _is_forgotten(self, data: str) -> bool:
        return VALIDATION in self.graph.jobs[data].forgotten_parts(JobFolder(self.graph.run, data))

    def results(self, chain: Chain) -> Iterator[PlannedResult]:
        # Random weights differ with the seed. Any other starting model is the same for all.
        is_random = self.graph.jobs[chain.start.model].is_untrained
        start = _Model(chain.start.model, BASE, BASE, chain.seed if is_random else None)
        trained = [_Model(stage.model, chain.method, stage.step, chain.seed) for stage in chain.stages]
        for model in (start, *trained):
            yield from self._losses(model, chain.start, chain.variant)
            yield from self._evaluations(model, chain)
            yield from self._drift(model, chain.start, chain.variant)
        for entry in self.downstream:
            # A task-specific model stands for the step that the test set comes from.
            after = entry.after if chain.role == "continual" else [entry.step]
            models = [start] if chain.role == "base" else [model for model in trained if model.after in after]
            for model in models:
                yield from self._finetunings(entry, model, chain.start, chain.variant)

    def _losses(self, model: _Model, start: State, variant: str) -> Iterator[PlannedResult]:
        assert start.scored_length is not None
        wanted = self._corpora_to_score(model.after)
        job = Score(
            length=start.scored_length,
            model=model.job,
            corpora=[self.corpora[name] for name in wanted if name not in self._forgotten],
            original=start.original if start.traits.output and start.original != model.job else None,
            **model_fields(start.traits),
        )
        by_corpus = self.score_jobs.plan(job, model.label)
        self.lost_corpora.update(
            name for name in self._forgotten.intersection(wanted) if self.corpora[name] not in by_corpus
        )
        kind = start.traits.objective
        for dataset, data in self.corpora.items():
            if data in by_corpus:
                name = by_corpus[data].name
                if name not in self.graph.jobs:
                    name = self.graph.add(by_corpus[data], *model.label)
                yield PlannedResult(
                    name, model.method, variant, model.after, kind, dataset, model.seed, data=data
                )

    def _corpora_to_score(self, after: str) -> list[str]:
        """A thin matrix has the first and the last model whole, and each step before and after training."""
        steps = list(self.steps)
        if self.thin_matrix and after not in (BASE, steps[-1]):
            place = steps.index(after)
            steps = steps[place : place + 2]
        return [*steps, *self.evaluate]

    def _evaluations(self, model: _Model, chain: Chain) -> Iterator[PlannedResult]:
        start, variant = chain.start, chain.variant
        # A method that starts afresh has the starting model before each step.
        steps = [stage.step for stage in chain.stages] if chain.role == "continual" else []
        for evaluated in self.sets:
            if steps and model.after not in evaluated.scored_after(steps):
                continue
            reader = self.graph.job_set.get(evaluated.data, ReadItems)
            job = Evaluate(
                model=model.job,
                data=evaluated.data,
                **reader.evaluator_fields(),
                **model_fields(start.traits),
            )
            if self.graph.folder_if_finished(job) or not self.graph.has_lost_weights(model.job):
                name = self.graph.add(job, *model.label, "on", evaluated.name)
                where = (model.method, variant, model.after, evaluated.kind, evaluated.name)
                yield PlannedResult(name, *where, model.seed, data=evaluated.data)

    def _drift(self, model: _Model, start: State, variant: str) -> Iterator[PlannedResult]:
        if not (start.sample and start.original) or model.job == start.original:
            return
        job = MeasureDrift(
            model=model.job, original=start.original, sample=start.sample, **model_fields(start.traits)
        )
        if self.graph.folder_if_finished(job) or not self.graph.has_lost_weights(model.job):
            name = self.graph.add(job, *model.label)
            where = (model.method, variant, model.after, DRIFT.name, OWN_WRITING)
            yield PlannedResult(name, *where, model.seed, data=start.sample)

    def _finetunings(
        self, entry: DownstreamEntry, model: _Model, start: State, variant: str
    ) -> Iterator[PlannedResult]:
        options, bookkeeping = split_off_bookkeeping(entry.finetune)
        data = self.labelled[entry.name]
        for seed in entry.seeds:
            job = Finetune(
                task_kind=entry.kind,
                metric=entry.metric,
                options=options,
                bookkeeping=bookkeeping,
                keep_weights=entry.keep_weights,
                seed=seed,
                model=model.job,
                data=data,
                **model_fields(start.traits),
            )
            is_finished = self.graph.folder_if_finished(job) is not None
            if not is_finished and self._is_forgotten(data):
                self.lost_sets.add(entry.name)
            elif is_finished or not self.graph.has_lost_weights(model.job):
                name = self.graph.add(job, *model.label, "on", entry.name, f"seed{seed}")
                yield PlannedResult(
                    name, model.method, variant, model.after, entry.kind, entry.name, model.seed, seed
                )
