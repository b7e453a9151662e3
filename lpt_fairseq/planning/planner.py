"""From the points of an experiment's sweep to one plan."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from lpt_fairseq.config.document import read_document, sweep_points
from lpt_fairseq.config.experiment import DownstreamEntry, Experiment, MethodEntry, read_experiment
from lpt_fairseq.config.fairseq_options import split_for_key
from lpt_fairseq.config.resources import Local, Resources
from lpt_fairseq.config.schema import ListOf, Text, choice_problem, validated
from lpt_fairseq.config.sections import ContinueFrom, Scratch
from lpt_fairseq.errors import LptError
from lpt_fairseq.jobs.base import JobSet
from lpt_fairseq.jobs.finetune import Finetune
from lpt_fairseq.jobs.folder import VALIDATION, JobFolder
from lpt_fairseq.jobs.runs_model import model_fields
from lpt_fairseq.jobs.score import Score
from lpt_fairseq.methods.registry import ADAPTATIONS
from lpt_fairseq.methods.user_code import load_plugins
from lpt_fairseq.planning.graph import Graph
from lpt_fairseq.planning.inputs import Inputs
from lpt_fairseq.planning.scoring import ScorePlanner
from lpt_fairseq.planning.sources import Sources
from lpt_fairseq.planning.stages import StagePlanner, fit_head, stages_under_changing_settings
from lpt_fairseq.report.records import BASE, Downstream, MethodRole, Variant
from lpt_fairseq.runs.plan import Chain, Plan, PlannedResult, Start
from lpt_fairseq.tasks.downstream.command import DEFAULTS as FINETUNE_DEFAULTS

MAX_JOBS = 100_000


class Planned(NamedTuple):
    plan: Plan
    sources: Sources  # with what planning found, not yet saved
    local: Local
    slurm: dict[str, Resources]
    device: str
    notes: list[str]  # for the user


def plan_experiment(
    experiment: Path | Mapping[str, Any], run: Path, overrides: Sequence[str] = ()
) -> Planned:
    """Writes nothing. Paths are relative to the experiment's file or, for a dictionary, to this folder."""
    if isinstance(experiment, Mapping):
        base, title = Path.cwd(), run.absolute().name
    else:
        base, title = experiment.absolute().parent, experiment.stem
    written = sweep_points(read_document(experiment, overrides))
    _, first_point = written[0]  # no sweep changes the plug-ins or the resources
    plugins = load_listed_plugins(first_point.get("plugins") or [], base)
    experiments = [(variant, read_experiment(point)) for variant, point in written]
    return plan_points(experiments, Inputs(Graph(run), Sources(run), base), plugins, title)


def plan_points(
    experiments: list[tuple[str, Experiment]],
    inputs: Inputs,
    plugins: list[str],
    title: str,
    by_step: Mapping[str, Experiment] | None = None,
) -> Planned:
    """`by_step` gives each step a method and settings of its own."""
    graph, sources = inputs.graph, inputs.sources
    scoring = ScorePlanner(graph)
    points = [_SweepPoint(inputs, scoring, variant, each) for variant, each in experiments]
    judges = list(dict.fromkeys(name for point in points for name in point.evaluate.values()))
    for point in points:
        point.add_stream(judges)
    inputs.keep_apart(judges, dict.fromkeys(name for point in points for name in point.steps.values()))
    chains: dict[tuple[str, str, int], Chain] = {}
    results: dict[PlannedResult, None] = {}  # a method with a seed of its own is the same at each swept seed
    for point in points:
        for entry in point.experiment.methods:
            chain = point.chain(entry, plugins, by_step)
            chains[chain.method, chain.variant, chain.seed] = chain
            results |= dict.fromkeys(point.results(chain))
        if len(graph.jobs) > MAX_JOBS:
            raise LptError(f"The experiment has over {MAX_JOBS} jobs, which is the limit. Split it up.")

    impossible = _impossible_finetunings(graph)
    lost_sets = {(result.variant, result.dataset) for result in results if result.job in impossible}
    lost_corpora = {corpus for point in points for corpus in point.lost_corpora}
    jobs = sorted(graph.jobs.values(), key=lambda job: job.phase)  # stable, so each stays after its inputs
    plan = Plan(
        title=title,
        folder=os.path.abspath(graph.run),
        model=", ".join(dict.fromkeys(_in_words(each.start) for _, each in experiments)),
        jobs={job.name: job for job in jobs if job.name not in impossible},
        variants=list({point.variant: point.summary(lost_corpora, lost_sets) for point in points}.values()),
        labelled={point.variant: point.labelled for point in points},
        chains=list(chains.values()),
        scores=[result for result in results if result.job not in impossible],
    )
    first = points[0].experiment
    return Planned(
        plan, sources, first.local, first.slurm, first.device, list(dict.fromkeys(inputs.continuation.notes))
    )


def load_listed_plugins(written: Any, base: Path) -> list[str]:
    """Return their names as the jobs need them."""
    names = []
    for name in validated(ListOf[Text], written, "plugins"):
        if name.endswith(".py"):
            name = str(base / Path(name).expanduser())
        if ":" in name:
            raise LptError(f"plugins: fairseq can't be given {name}, since it has a colon. Move it.")
        names.append(name)
    load_plugins(names)
    return names


def _is_forgotten(graph: Graph, data: str) -> bool:
    """Whether `lpt forget` has deleted what a job offered to score on."""
    return VALIDATION in graph.jobs[data].forgotten_parts(JobFolder(graph.run, data))


def _impossible_finetunings(graph: Graph) -> set[str]:
    jobs = JobSet(graph.run, graph.jobs)
    undone = [job for job in jobs.of_kind(Finetune) if not jobs.folder(job.name).done]
    return {job.name for job in undone if _is_forgotten(graph, job.data)}


class _SweepPoint:
    def __init__(self, inputs: Inputs, scoring: ScorePlanner, variant: str, experiment: Experiment) -> None:
        self.inputs, self.graph, self.scoring = inputs, inputs.graph, scoring
        self.variant = variant
        self.experiment = experiment
        inputs.check_files(experiment)
        self.start = start = inputs.start(experiment, experiment.train["seed"])
        self._check_names_are_new()
        self._check_protect_is_used()

        # The job that prepares each corpus that is only scored, each step, and each labelled set, by name.
        self.evaluate = dict(start.evaluate)
        for corpus in experiment.evaluate:
            self.evaluate[corpus.name] = inputs.corpus(corpus, start.tokenizer)
        self.steps = dict(start.steps)

    def add_stream(self, judges: list[str]) -> None:
        """`judges` are the `evaluate` corpora of all points, since those share their steps."""
        experiment, inputs = self.experiment, self.inputs
        for step in experiment.stream:
            earlier = list(self.steps.values())
            self.steps[step.name] = inputs.corpus(step, self.start.tokenizer, earlier, judges)
        self.labelled = {}
        for entry in experiment.downstream:
            problem = choice_problem(entry.step, self.steps, f"downstream.{entry.name}.step")
            if problem:
                raise LptError(problem)
            self.labelled[entry.name] = inputs.labelled(entry, self.steps)
        self.downstream = [self._limited_to_its_steps(entry) for entry in experiment.downstream]

        self.corpora = self.steps | self.evaluate
        self.forgotten = {name for name, data in self.corpora.items() if _is_forgotten(self.graph, data)}
        self.lost_corpora: set[str] = set()  # those of them that a model should have been scored on

    def _check_names_are_new(self) -> None:
        """An `evaluate` corpus may replace an inherited one. No other name may be used again."""
        reused = [each for each in self.experiment.evaluate if each.name in self.start.steps]
        reused += [
            each for each in self.experiment.stream if each.name in self.start.steps | self.start.evaluate
        ]
        if reused:
            raise LptError(
                f"{reused[0].dotted_path}: the run in continue_from has used this name. Choose another."
            )

    def _check_protect_is_used(self) -> None:
        names = [name for entry in self.experiment.methods for name in entry.method.adaptations]
        if self.experiment.protect and not any(ADAPTATIONS[name].takes_protect for name in names):
            raise LptError("protect has no effect on these methods. Add laplace to them, or remove it.")

    def _limited_to_its_steps(self, entry: DownstreamEntry) -> DownstreamEntry:
        """After `lpt forget` a hashtag set can't be made again, so it serves only the steps that it had."""
        if entry.path is not None or not entry.after:
            return entry
        inputs = self.graph.jobs[self.labelled[entry.name]].inputs.values()
        known = [step for step, job in self.steps.items() if job in inputs]
        return replace(entry, after=[step for step in entry.after if step in known] or known[-1:])

    def chain(
        self, entry: MethodEntry, plugins: list[str], by_step: Mapping[str, Experiment] | None
    ) -> Chain:
        experiment, role, seed = self.experiment, entry.method.role, entry.train["seed"]
        start = self._with_fitted_head(self.inputs.start(experiment, seed))
        planner = StagePlanner(self.inputs, entry, self.steps, plugins, experiment.protect, experiment.gate)
        if role == "base":
            stages = planner.stages(start, [])
        elif by_step:
            stages = stages_under_changing_settings(planner, start, experiment.stream, by_step)
        else:
            stages = planner.stages(start, experiment.stream)
        return Chain(entry.name, role, self.variant, seed, start, stages, self.evaluate)

    def _with_fitted_head(self, start: Start) -> Start:
        """An embedder or a classifier gets its LM head on the first step's text, once for all methods."""
        if start.original or not start.traits.output:
            return start
        model = start.model
        if start.traits.needs_head:
            model = fit_head(self.inputs, self.experiment, start, self.steps[self.experiment.stream[0].name])
        return replace(start, model=model, original=model)

    def results(self, chain: Chain) -> Iterator[PlannedResult]:
        # Random weights differ with the seed. Any other starting model is the same for all.
        start_seed = chain.seed if isinstance(self.experiment.start, Scratch) else None
        yield from self._losses(chain.start, chain.start.model, BASE, BASE, start_seed)
        for stage in chain.stages:
            yield from self._losses(chain.start, stage.model, chain.method, stage.step, chain.seed)
        for entry in self.downstream:
            if chain.role == "base":
                yield from self._finetune(entry, chain.start.model, chain.method, BASE, start_seed)
            # A task-specific model stands for the step that the test set comes from.
            after = entry.after if chain.role == "continual" else [entry.step]
            for stage in chain.stages:
                if stage.step in after:
                    yield from self._finetune(entry, stage.model, chain.method, stage.step, chain.seed)

    def _losses(
        self, start: Start, model: str, method: str, after: str, seed: int | None
    ) -> Iterator[PlannedResult]:
        # One length for all methods, whatever each trains at, so that their scores compare.
        length = self.experiment.train["tokens_per_sample"]
        original = None if start.original == model else start.original
        job = Score(length=length, model=model, data="", original=original, **model_fields(start.traits))
        label = _model_label(method, after)
        wanted = self._corpora_to_score(after)
        self.scoring.add(job, [self.corpora[name] for name in wanted if name not in self.forgotten], label)
        for dataset, data in self.corpora.items():
            name = self.scoring.job_for(job, data, label)
            if name is not None:
                kind = start.traits.objective
                yield PlannedResult(name, method, self.variant, after, kind, dataset, seed, data=data)
            elif dataset in wanted:
                self.lost_corpora.add(dataset)

    def _corpora_to_score(self, after: str) -> list[str]:
        """A thin matrix has the first and the last model whole, and each step before and after training."""
        steps = list(self.steps)
        if self.experiment.thin_matrix and after not in (BASE, steps[-1]):
            place = steps.index(after)
            steps = steps[place : place + 2]
        return [*steps, *self.evaluate]

    def _finetune(
        self, entry: DownstreamEntry, model: str, method: str, after: str, pretrain_seed: int | None
    ) -> Iterator[PlannedResult]:
        options, bookkeeping = split_for_key(entry.finetune, FINETUNE_DEFAULTS)
        for seed in entry.seeds:
            job = Finetune(
                task_kind=entry.kind,
                metric=entry.metric,
                options=options,
                bookkeeping=bookkeeping,
                keep_weights=entry.keep_weights,
                seed=seed,
                model=model,
                data=self.labelled[entry.name],
                **model_fields(self.start.traits),
            )
            name = self.graph.add(job, *_model_label(method, after), "on", entry.name, f"seed{seed}")
            yield PlannedResult(
                name, method, self.variant, after, entry.kind, entry.name, pretrain_seed, seed
            )

    def summary(self, lost_corpora: set[str], lost_sets: set[tuple[str, str]]) -> Variant:
        """A corpus that any sweep point has lost scores on is marked in all, so that their means compare."""
        downstream = [
            Downstream(
                entry.name,
                entry.step,
                entry.kind,
                entry.metric,
                entry.after,
                train_step=entry.train_step if entry.train_step != entry.step else None,
                note=entry.note,
                forgotten=(self.variant, entry.name) in lost_sets,
            )
            for entry in self.downstream
        ]
        return Variant(
            name=self.variant,
            steps=[step.name for step in self.experiment.stream],
            methods=[MethodRole(entry.name, entry.method.role) for entry in self.experiment.methods],
            earlier_steps=list(self.start.steps),
            evaluate=list(self.evaluate),
            forgotten=[name for name in self.corpora if name in lost_corpora],
            downstream=downstream,
            objective=self.start.traits.objective,
            output=self.start.traits.output,
            thin_matrix=self.experiment.thin_matrix,
        )


def _model_label(method: str, after: str) -> list[str]:
    return [BASE] if after == BASE else [method, after]


def _in_words(start: str | Scratch | ContinueFrom) -> str:
    if isinstance(start, ContinueFrom):
        return " ".join(filter(None, [start.run, start.method, start.step and f"after {start.step}"]))
    return start if isinstance(start, str) else "random weights"
