"""From the points of an experiment to one graph of jobs, in which equal jobs are one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from lpt_fairseq.errors import LptError
from lpt_fairseq.experiment.document import read_document, sweep_points
from lpt_fairseq.experiment.inputs import Inputs
from lpt_fairseq.experiment.jobs import VALIDATION, Graph, JobFolder
from lpt_fairseq.experiment.options import split_for_key
from lpt_fairseq.experiment.plan import Chain, Plan, Score
from lpt_fairseq.experiment.resources import Local, Resources
from lpt_fairseq.experiment.schema import convert, one_of
from lpt_fairseq.experiment.settings import (
    ContinueFrom,
    DownstreamEntry,
    Experiment,
    MethodEntry,
    Scratch,
    read_experiment,
)
from lpt_fairseq.experiment.sources import Sources
from lpt_fairseq.experiment.stages import StagePlanner
from lpt_fairseq.plugins import load_plugins
from lpt_fairseq.report.records import BASE, MLM, Downstream, MethodRole, Variant
from lpt_fairseq.tasks.downstream.command import DEFAULTS as FINETUNE_DEFAULTS

MAX_JOBS = 100_000


class Planned(NamedTuple):
    plan: Plan
    sources: Sources  # with what planning found, not yet saved
    local: Local
    slurm: dict[str, Resources]


def plan_experiment(file: Path, run: Path, overrides: Sequence[str] = ()) -> Planned:
    """Writes nothing."""
    written = sweep_points(read_document(file, overrides))
    plugins = _load_plugins(written[0][1].get("plugins") or [], file.absolute().parent)
    points = [(name, read_experiment(point)) for name, point in written]
    graph, sources = Graph(run), Sources(run)
    inputs = Inputs(graph, sources, file.absolute().parent)
    planned = [_Point(graph, inputs, variant, experiment) for variant, experiment in points]
    chains: dict[tuple[str, str, int], Chain] = {}
    scores: dict[Score, None] = {}  # a method with a seed of its own is the same at each swept seed
    for point in planned:
        for entry in point.experiment.methods:
            chain = chains[entry.name, point.variant, entry.train["seed"]] = point.chain(entry, plugins)
            scores |= dict.fromkeys(point.scores(chain))
        if len(graph.jobs) > MAX_JOBS:
            raise LptError(f"The experiment has over {MAX_JOBS} jobs, which is the limit. Split it up.")
    lost = _lost_scores(run, graph)
    unscored = [score for score in scores if score.job in lost]
    # The sort is stable. Fine-tuning comes last, so that a local run has its MLM table early.
    jobs = sorted(graph.jobs.values(), key=lambda job: (not job.prepares, job.kind == "finetune"))
    plan = Plan(
        title=file.stem,
        model=", ".join(dict.fromkeys(_in_words(experiment.start) for _, experiment in points)),
        jobs={job.name: job for job in jobs if job.name not in lost},
        variants=list({point.variant: point.summary(unscored) for point in planned}.values()),
        labelled={point.variant: point.labelled for point in planned},
        chains=list(chains.values()),
        scores=[score for score in scores if score.job not in lost],
    )
    return Planned(plan, sources, points[0][1].local, points[0][1].slurm)  # no sweep changes the resources


def _load_plugins(written: Any, base: Path) -> list[str]:
    """Return their names as the jobs need them."""
    names = convert(written, list[str], "plugins")
    names = [str(base / Path(name).expanduser()) if name.endswith(".py") else name for name in names]
    for name in names:
        if ":" in name:
            raise LptError(f"plugins: fairseq can't be given {name}, since it has a colon. Move it.")
    load_plugins(names)
    return names


def _lost_scores(run: Path, graph: Graph) -> set[str]:
    """The jobs that can never be done, because `lpt forget` has deleted what they would score on."""
    forgotten = set()
    for name, job in graph.jobs.items():
        folder = JobFolder(run, name)
        if job.kind == "inherit" and not folder.done:
            folder = JobFolder.at(Path(job.extras["path"]))
        if job.prepares and VALIDATION in folder.forgotten:
            forgotten.add(name)
    return {
        name
        for name, job in graph.jobs.items()
        if job.kind in ("score", "finetune")
        and job.inputs["data"] in forgotten
        and not JobFolder(run, name).done
    }


class _Point:
    """One point of the sweep."""

    def __init__(self, graph: Graph, inputs: Inputs, variant: str, experiment: Experiment) -> None:
        self.graph, self.inputs, self.variant, self.experiment = graph, inputs, variant, experiment
        self.start = start = inputs.start(experiment, experiment.train["seed"])
        self.steps = dict(start.steps)  # the job that prepares each, by name
        for corpus in experiment.stream + experiment.evaluate:
            if corpus.name in start.steps or (corpus in experiment.stream and corpus.name in start.evaluate):
                raise LptError(
                    f"{corpus.where}: the run in continue_from has used this name. Choose another."
                )
        for corpus in experiment.stream:
            self.steps[corpus.name] = inputs.corpus(corpus, start.tokenizer, list(self.steps.values()))
        self.evaluate = start.evaluate | {
            corpus.name: inputs.corpus(corpus, start.tokenizer, None) for corpus in experiment.evaluate
        }
        self.labelled = {}
        for entry in experiment.downstream:
            one_of(entry.step, self.steps, f"downstream.{entry.name}.step")
            self.labelled[entry.name] = inputs.labelled(entry, self.steps)
        self.downstream = [self._while_it_lasted(entry) for entry in experiment.downstream]

    def _while_it_lasted(self, entry: DownstreamEntry) -> DownstreamEntry:
        """A forgotten hashtag set knows no step that came later, and keeps the scores that it has."""
        if entry.path is not None or not entry.after:
            return entry
        inputs = self.graph.jobs[self.labelled[entry.name]].inputs.values()
        known = [step for step, job in self.steps.items() if job in inputs]
        return replace(entry, after=[step for step in entry.after if step in known] or known[-1:])

    def chain(self, entry: MethodEntry, plugins: list[str]) -> Chain:
        method, seed = entry.method, entry.train["seed"]
        start = self.inputs.start(self.experiment, seed)
        stream = self.experiment.stream if method.role != "base" else []
        stages = StagePlanner(self.inputs, entry, self.steps, plugins).stages(start, stream)
        return Chain(entry.name, method.role, self.variant, seed, start, stages, self.evaluate)

    def _mlm_scores(self, model: str, method: str, after: str, seed: int | None) -> Iterator[Score]:
        # One length for all methods, whatever each trains at, so that their scores compare.
        settings = {"length": self.experiment.train["tokens_per_sample"]}
        label = [BASE] if after == BASE else [method, after]
        for dataset, data in (self.steps | self.evaluate).items():
            job = self.graph.add("score", [*label, "on", dataset], settings, {"model": model, "data": data})
            yield Score(job, method, self.variant, after, MLM, dataset, seed)

    def scores(self, chain: Chain) -> Iterator[Score]:
        # Random weights differ with the seed. Any other starting model is the same for all.
        start_seed = chain.seed if isinstance(self.experiment.start, Scratch) else None
        yield from self._mlm_scores(chain.start.model, BASE, BASE, start_seed)
        for stage in chain.stages:
            yield from self._mlm_scores(stage.model, chain.method, stage.step, chain.seed)
        for entry in self.downstream:
            if chain.role == "base":
                yield from self._finetune(entry, chain.start.model, chain.method, BASE, start_seed)
            # A task-specific model stands for the step that the test set comes from.
            after = entry.after if chain.role == "continual" else [entry.step]
            for stage in chain.stages:
                if stage.step in after:
                    yield from self._finetune(entry, stage.model, chain.method, stage.step, chain.seed)

    def _finetune(
        self, entry: DownstreamEntry, model: str, method: str, after: str, pretrain_seed: int | None
    ) -> Iterator[Score]:
        options, bookkeeping = split_for_key(entry.finetune, FINETUNE_DEFAULTS)
        settings = {
            "kind": entry.kind,
            "metric": entry.metric,
            "options": options,
            "keep_weights": entry.keep_weights or None,
        }
        inputs = {"model": model, "data": self.labelled[entry.name]}
        for seed in entry.seeds:
            label = [*([BASE] if after == BASE else [method, after]), "on", entry.name, f"seed{seed}"]
            job = self.graph.add(
                "finetune", label, {**settings, "seed": seed}, inputs, bookkeeping=bookkeeping
            )
            yield Score(job, method, self.variant, after, entry.kind, entry.name, pretrain_seed, seed)

    def summary(self, lost: list[Score]) -> Variant:
        """A corpus that any sweep point has lost scores on is marked in all, so that their means compare."""
        corpora = {score.dataset for score in lost if score.kind == MLM}
        sets = {score.dataset for score in lost if score.kind != MLM and score.variant == self.variant}
        return Variant(
            name=self.variant,
            steps=[corpus.name for corpus in self.experiment.stream],
            methods=[MethodRole(entry.name, entry.method.role) for entry in self.experiment.methods],
            earlier_steps=list(self.start.steps),
            evaluate=list(self.evaluate),
            forgotten=[name for name in self.steps | self.evaluate if name in corpora],
            downstream=[
                Downstream(
                    entry.name,
                    entry.step,
                    entry.kind,
                    entry.metric,
                    entry.after,
                    train_step=entry.train_step if entry.train_step != entry.step else None,
                    note=entry.note,
                    forgotten=entry.name in sets,
                )
                for entry in self.downstream
            ],
        )


def _in_words(start: str | Scratch | ContinueFrom) -> str:
    if isinstance(start, ContinueFrom):
        return " ".join(filter(None, [start.run, start.method, start.step and f"after {start.step}"]))
    return start if isinstance(start, str) else "random weights"
