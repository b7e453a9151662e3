"""From the points of an experiment to one graph of jobs, in which equal jobs are one."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lpt_fairseq.errors import LptError
from lpt_fairseq.experiment.document import read_document, sweep_points
from lpt_fairseq.experiment.inputs import Inputs
from lpt_fairseq.experiment.jobs import Graph
from lpt_fairseq.experiment.methods import TERMS
from lpt_fairseq.experiment.options import TRAIN_DEFAULTS, split_for_key, whole
from lpt_fairseq.experiment.plan import Chain, Plan, Score, Stage
from lpt_fairseq.experiment.resources import Local, Resources
from lpt_fairseq.experiment.schema import one_of
from lpt_fairseq.experiment.settings import (
    ContinueFrom,
    Corpus,
    DownstreamEntry,
    Experiment,
    MethodEntry,
    Scratch,
    read_experiment,
)
from lpt_fairseq.experiment.sources import Sources
from lpt_fairseq.report.records import BASE, MLM, Downstream, Method, Variant
from lpt_fairseq.tasks.downstream.command import DEFAULTS as FINETUNE_DEFAULTS

MAX_JOBS = 100_000


class Planned(NamedTuple):
    plan: Plan
    sources: Sources  # with what planning found, not yet saved
    local: Local
    slurm: dict[str, Resources]


def plan_experiment(file: Path, run: Path, overrides: Sequence[str] = ()) -> Planned:
    """Writes nothing."""
    points = [(name, read_experiment(point)) for name, point in sweep_points(read_document(file, overrides))]
    graph, sources = Graph(run), Sources(run)
    inputs = Inputs(graph, sources, file.absolute().parent)
    planned = [_Point(graph, inputs, variant, experiment) for variant, experiment in points]
    chains: dict[tuple[str, str, int], Chain] = {}
    scores: dict[Score, None] = {}  # a method with a seed of its own is the same at each swept seed
    for point in planned:
        scores |= dict.fromkeys(point.mlm_scores(point.start.model, BASE, BASE, None))
        for entry in point.experiment.methods:
            chain = chains[entry.name, point.variant, entry.train["seed"]] = point.chain(entry)
            scores |= dict.fromkeys(point.scores(chain))
        if len(graph.jobs) > MAX_JOBS:
            raise LptError(f"The experiment has over {MAX_JOBS} jobs, which is the limit. Split it up.")
    # The sort is stable. Fine-tuning comes last, so that a local run has its MLM table early.
    jobs = sorted(graph.jobs.values(), key=lambda job: (not job.prepares, job.kind == "finetune"))
    plan = Plan(
        title=file.stem,
        model=", ".join(dict.fromkeys(_in_words(experiment.start) for _, experiment in points)),
        jobs={job.name: job for job in jobs},
        variants=list({point.variant: point.summary() for point in planned}.values()),
        labelled={point.variant: point.labelled for point in planned},
        chains=list(chains.values()),
        scores=list(scores),
    )
    return Planned(plan, sources, points[0][1].local, points[0][1].slurm)  # no sweep changes the resources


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

    def chain(self, entry: MethodEntry) -> Chain:
        method, seed = entry.method, entry.train["seed"]
        start = self.inputs.start(self.experiment, seed)
        if method.teacher == "first" and start.steps and not start.first:
            raise LptError(
                f"{entry.name} needs the first step's model, which the run in continue_from has lost."
            )
        model, first = start.model, start.first
        memory = start.memory if method.replay and entry.replay.size else None
        stages: list[Stage] = []
        for corpus in self.experiment.stream if method.role != "base" else []:
            has_past = bool(start.steps or stages) and method.role == "continual"
            teacher = (first if method.teacher == "first" else None) or model
            trained = self._train(
                entry, corpus, model, memory, teacher if has_past or entry.distill_first_step else None
            )
            memory = self._memory(entry, corpus, memory)
            first = first or trained
            older_teacher = first if method.teacher == "first" and first != trained else None
            stages.append(Stage(corpus.name, self.steps[corpus.name], trained, memory, older_teacher))
            if method.role == "continual":
                model = trained
        return Chain(entry.name, method.role, self.variant, seed, start, stages, self.evaluate)

    def _train(
        self, entry: MethodEntry, corpus: Corpus, model: str, memory: str | None, teacher: str | None
    ) -> str:
        """Only what takes effect at this step goes into the key, so most methods share their first one."""
        weights = entry.method.loss_terms
        terms = {
            name: whole(weights[name]) for name in sorted(weights) if teacher or not TERMS[name].needs_teacher
        }
        idle = {option for term in TERMS.values() for option in term.options}
        idle -= {option for name in terms for option in TERMS[name].options}
        idle |= set() if entry.method.adapters else {"adapter_reduction"}
        options, bookkeeping = split_for_key(
            {key: value for key, value in entry.train.items() if key not in idle},
            {**TRAIN_DEFAULTS, "global_batch_size": entry.train["batch_size"]},
        )
        settings = {
            "step": corpus.name,
            "updates": corpus.updates,
            "options": options,
            "loss_terms": terms,
            "replay_every": entry.replay.every if memory else None,
            "adapter": entry.method.adapters or None,
        }
        inputs = {
            "data": self.steps[corpus.name],
            "model": model,
            "memory": memory,
            "teacher": teacher if any(TERMS[name].needs_teacher for name in terms) else None,
        }
        extras = {"bookkeeping": bookkeeping, **self._data_bin(corpus)}
        return self.graph.add("train", [entry.name, corpus.name], settings, inputs, **extras)

    def _memory(self, entry: MethodEntry, corpus: Corpus, previous: str | None) -> str | None:
        """The last step gets one too: its shards may be gone by the time that another step is added."""
        if not (entry.method.replay and entry.replay.size):
            return None
        settings = {
            "size": entry.replay.size,
            "length": entry.train["tokens_per_sample"],
            "seed": entry.train["seed"],
        }
        inputs = {"data": self.steps[corpus.name], "memory": previous}
        return self.graph.add("memory", [corpus.name], settings, inputs, **self._data_bin(corpus))

    def _data_bin(self, corpus: Corpus) -> dict[str, str]:
        extras = self.graph.jobs[self.steps[corpus.name]].extras
        return {"data_bin": extras["data_bin"]} if corpus.data_bin else {}

    def mlm_scores(self, model: str, method: str, after: str, seed: int | None) -> Iterator[Score]:
        # One length for all methods, whatever each trains at, so that their scores compare.
        settings = {"length": self.experiment.train["tokens_per_sample"]}
        label = [BASE] if after == BASE else [method, after]
        for dataset, data in (self.steps | self.evaluate).items():
            job = self.graph.add("score", [*label, "on", dataset], settings, {"model": model, "data": data})
            yield Score(job, method, self.variant, after, MLM, dataset, seed)

    def scores(self, chain: Chain) -> Iterator[Score]:
        for stage in chain.stages:
            yield from self.mlm_scores(stage.model, chain.method, stage.step, chain.seed)
        for entry in self.experiment.downstream:
            if chain.role == "base":
                yield from self._finetune(entry, self.start.model, chain.method, BASE, None)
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

    def summary(self) -> Variant:
        return Variant(
            name=self.variant,
            steps=[corpus.name for corpus in self.experiment.stream],
            methods=[Method(entry.name, entry.method.role) for entry in self.experiment.methods],
            earlier_steps=list(self.start.steps),
            evaluate=list(self.evaluate),
            downstream=[
                Downstream(
                    entry.name,
                    entry.step,
                    entry.kind,
                    entry.metric,
                    entry.after,
                    train_step=entry.train_step if entry.train_step != entry.step else None,
                    note=entry.note,
                )
                for entry in self.experiment.downstream
            ],
        )


def _in_words(start: str | Scratch | ContinueFrom) -> str:
    if isinstance(start, ContinueFrom):
        return " ".join(filter(None, [start.run, start.method, start.step and f"after {start.step}"]))
    return start if isinstance(start, str) else "random weights"
