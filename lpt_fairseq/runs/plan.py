"""A plan: a run's jobs, and what each one means for the tables."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from lpt_fairseq import migration
from lpt_fairseq.errors import LptError, nearest
from lpt_fairseq.files import read_json, replacing
from lpt_fairseq.jobs.base import Job
from lpt_fairseq.jobs.folder import JobFolder, Outcome
from lpt_fairseq.jobs.kinds import job_from_record
from lpt_fairseq.models.description import Traits
from lpt_fairseq.runs.records import BASE, Variant

FORMAT = 3
PLAN_FILE = "plan.json"  # of a run that an experiment file describes
HISTORY_FILE = "updates.json"  # of one that `lpt update` makes


@dataclass(frozen=True)
class EarlierScore:
    after: str
    dataset: str
    value: float


@dataclass(frozen=True)
class Choice:
    """A setting's value, or None if it is counted when the step starts."""

    value: Any
    reason: str


@dataclass(frozen=True)
class Mending:
    """Of a step that `lpt update` has moved back toward the model before it."""

    trained: str  # the job that trained it
    chosen_on: list[tuple[str, str]]  # the sets and their metrics, of which only the other half may judge it


@dataclass(frozen=True)
class Stage:
    """The jobs of one method at one time step."""

    step: str
    data: str
    model: str  # the job that trains, or the one that mends
    memory: str | None = None  # as it is after the step
    older_teacher: str | None = None  # a model that must be kept beside this one for the next step
    method: str | None = None  # its row in the table of methods
    gate: dict[str, float] = field(default_factory=dict)  # the limits that the user has set
    adaptations: list[str] = field(default_factory=list)  # those whose states its model carries
    choices: dict[str, Choice] = field(default_factory=dict)  # by option
    has_drift_limit: bool = False  # stored runs have steps from before there was one
    keeps_own_sample: bool = False  # its model's adaptations have measured that
    mending: Mending | None = None

    @property
    def training(self) -> str:
        """The job that trains."""
        return self.mending.trained if self.mending else self.model


@dataclass(frozen=True)
class State:
    """All that a step inherits. Strings are the names of jobs."""

    model: str  # its checkpoint holds the states of the components too
    tokenizer: str
    memory: str | None = None
    first: str | None = None  # the model after the very first step
    steps: dict[str, str] = field(default_factory=dict)  # the earlier corpora by name, oldest first
    traits: Traits = field(default_factory=Traits)
    original: str | None = None  # the starting model, whose output is to be kept
    sample: str | None = None  # the text that it has written
    is_from_scratch: bool = False  # so it came with nothing to keep
    adaptations: list[str] = field(default_factory=list)  # those whose states `model` carries
    is_protected: bool = False  # they have measured a text that no step trained on
    keeps_own_sample: bool = False  # and `sample` is among those
    scored_length: int | None = None  # of an example, for all scores, so that they compare
    # What `continue_from` brings besides.
    evaluate: dict[str, str] = field(default_factory=dict)
    scores: list[EarlierScore] = field(default_factory=list)

    def after(self, stage: Stage) -> "State":
        return replace(
            self,
            model=stage.model,
            memory=stage.memory or self.memory,
            first=self.first or stage.model,
            steps=self.steps | {stage.step: stage.data},
            adaptations=stage.adaptations,
            keeps_own_sample=stage.keeps_own_sample,
        )


@dataclass(frozen=True)
class Chain:
    """One method's way through the stream, at one sweep point and with one seed."""

    method: str
    role: Literal["base", "task_specific", "continual"]
    variant: str
    seed: int
    start: State
    stages: list[Stage]
    evaluate: dict[str, str]

    def stage(self, step: str) -> Stage | None:
        return next((stage for stage in self.stages if stage.step == step), None)

    @property
    def state(self) -> State:
        """At its end."""
        return self.state_after(self.stages[-1]) if self.stages else self.start

    def state_after(self, last: Stage) -> State:
        state = self.start
        for stage in self.stages_behind(last):
            state = state.after(stage)
        return state

    def stages_behind(self, last: Stage) -> list[Stage]:
        """Those that a stage's model has been through, itself included."""
        if self.role != "continual":
            return [last]
        return self.stages[: [stage.step for stage in self.stages].index(last.step) + 1]


@dataclass(frozen=True)
class PlannedResult:
    """Rows of results.csv to be: one for each metric that the job gives."""

    job: str
    method: str
    variant: str
    after: str
    kind: str
    dataset: str
    pretrain_seed: int | None = None
    finetune_seed: int | None = None
    data: str | None = None  # which of the job's sets it is; None for a fine-tuning


@dataclass(frozen=True)
class Plan:
    title: str
    model: str  # in words
    jobs: dict[str, Job]  # preparation first, and each job after its inputs
    variants: list[Variant]
    labelled: dict[str, dict[str, str]]  # the job that prepares a downstream set, by variant and name
    chains: list[Chain]
    scores: list[PlannedResult]
    defaults: dict[str, Any]  # the table that its jobs were planned with
    folder: str = ""  # where the run was when its jobs' paths were written
    on_trial: str | None = None  # the last step, while `lpt update` has not accepted it. It is not stored

    def write(self, path: Path) -> None:
        record = _STORED.dump_python(self, exclude={"jobs", "on_trial"})
        record["jobs"] = {name: job.to_record() for name, job in self.jobs.items()}
        with replacing(path) as partial:
            partial.write_text(json.dumps({"format": FORMAT, **record}), encoding="utf-8")

    @classmethod
    def read(cls, path: Path) -> "Plan":
        record = read_json(path, FORMAT)
        try:
            if record["format"] < FORMAT:
                record = migration.plan(record)
            plan = _STORED.validate_python(record | {"jobs": {}, "on_trial": None})
            return replace(
                plan, jobs={name: job_from_record(job, path) for name, job in record["jobs"].items()}
            )
        except (ValidationError, KeyError):
            raise LptError(f"{path} is damaged. Restore it from a backup.") from None

    def trained_jobs(self) -> list[str]:
        """Those that the chains start from, and those of their steps."""
        names: list[str | None] = []
        for chain in self.chains:
            start = chain.start
            names += [start.model, start.tokenizer, start.memory, start.first, start.original, start.sample]
            names += [*start.steps.values(), *start.evaluate.values()]
            for stage in chain.stages:
                names += [stage.data, stage.model, stage.memory]
        return [name for name in names if name]

    def jobs_behind(self, names: Iterable[str]) -> list[str]:
        """These jobs and all that they were made from, in the plan's order."""
        found, waiting = set(), list(names)
        while waiting:
            name = waiting.pop()
            if name not in found and name in self.jobs:
                found.add(name)
                waiting += self.jobs[name].inputs
        return [name for name in self.jobs if name in found]

    def up_to(self, step: str | None) -> "Plan":
        """The plan of an updated run, less the steps after this one. None leaves only the starting model."""
        (variant,) = self.variants
        kept = variant.steps[: variant.steps.index(step) + 1] if step else []
        if kept == variant.steps:
            return self
        dropped = set(variant.steps) - set(kept)
        chains = [replace(chain, stages=chain.stages[: len(kept)]) for chain in self.chains]
        sets = [evaluated for evaluated in variant.sets if evaluated.step not in dropped]
        dropped |= {evaluated.name for evaluated in variant.sets if evaluated not in sets}
        scores = [score for score in self.scores if dropped.isdisjoint((score.after, score.dataset))]
        downstream = []
        for task in variant.downstream:
            if task.step not in dropped:
                downstream.append(replace(task, after=[name for name in task.after if name in kept]))
        variant = replace(variant, steps=kept, downstream=downstream, sets=sets)
        plan = replace(self, chains=chains, scores=scores, variants=[variant])

        wanted = [*plan.trained_jobs(), *chains[0].evaluate.values(), *self.labelled[variant.name].values()]
        wanted += [evaluated.data for evaluated in variant.sets]
        measuring = {score.job for score in scores}  # such a job may have scored a dropped step too
        names = {*self.jobs_behind(wanted), *measuring}
        return replace(plan, jobs={name: job for name, job in self.jobs.items() if name in names})

    def chains_with(self, method: str | None, variant: str | None, seed: int | None) -> list[Chain]:
        """None stands for any."""
        return [
            chain
            for chain in self.chains
            if method in (None, chain.method)
            and variant in (None, chain.variant)
            and seed in (None, chain.seed)
        ]

    def scores_of(self, planned: PlannedResult, result: Outcome) -> dict[str, float]:
        """By metric, out of its job's result."""
        return self.jobs[planned.job].scores(result, planned.data)

    def missing(self, run: Path) -> list[Job]:
        return [job for job in self.jobs.values() if not JobFolder(run, job.name).done]

    def find(
        self, method: str | None, step: str | None, variant: str | None, seed: int | None
    ) -> tuple[Chain, Stage]:
        """What is left out must have one choice, except the step, which is then the last accepted."""
        chains = [chain for chain in self.chains if chain.stages]
        if not chains:
            raise LptError(f"The run has trained no step. Its starting model is --step {BASE}.")
        for what, wanted in (("method", method), ("variant", variant), ("seed", seed)):
            choices = list(dict.fromkeys(str(getattr(chain, what)) for chain in chains))
            chosen = _choose(what, None if wanted is None else str(wanted), choices)
            chains = [chain for chain in chains if str(getattr(chain, what)) == chosen]
        stages = {stage.step: stage for stage in chains[0].stages}
        accepted = [name for name in stages if name != self.on_trial]
        if not (step or accepted):
            raise LptError(f"The run's only step, {self.on_trial}, has not passed the gate. See `lpt check`.")
        return chains[0], stages[_choose("step", str(step or accepted[-1]), list(stages))]


_STORED = TypeAdapter(Plan)


def is_run(path: Path) -> bool:
    return (path / PLAN_FILE).is_file() or (path / HISTORY_FILE).is_file()


def check_is_run(path: Path) -> None:
    if not is_run(path):
        raise LptError(
            f"{path} is not a run: it has no {PLAN_FILE}. Name a folder that `lpt run` or `lpt update` made."
        )


def _choose(what: str, wanted: str | None, choices: list[str]) -> str:
    listed = ", ".join(map(repr, choices))
    if wanted is None and len(choices) > 1:
        raise LptError(f"The run has more than one {what}. Name one of {listed}.")
    if wanted is not None and wanted not in choices:
        raise LptError(
            f"The run has trained no {what} {wanted!r}.{nearest(wanted, choices)} It has {listed}."
        )
    return choices[0] if wanted is None else wanted
