"""RUN/plan.json: the jobs of the last `lpt run`, and what each one means for the tables."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from lpt_fairseq.errors import LptError, nearest
from lpt_fairseq.files import read_json, replacing
from lpt_fairseq.jobs.base import Job
from lpt_fairseq.jobs.folder import JobFolder, Outcome
from lpt_fairseq.jobs.kinds import job_from_record
from lpt_fairseq.models.description import Traits
from lpt_fairseq.report.records import Variant

FORMAT = 2  # a job may score several sets


@dataclass(frozen=True)
class EarlierScore:
    after: str
    dataset: str
    value: float


@dataclass(frozen=True)
class Start:
    """Where every method begins. Only `continue_from` gives it a past. Strings are the names of jobs."""

    model: str
    tokenizer: str
    memory: str | None = None
    first: str | None = None  # the model after the very first step
    steps: dict[str, str] = field(default_factory=dict)  # validation sets, by step, oldest first
    evaluate: dict[str, str] = field(default_factory=dict)
    scores: list[EarlierScore] = field(default_factory=list)
    scored_length: int | None = None  # the tokens in an example of those scores
    traits: Traits = field(default_factory=Traits)
    original: str | None = None  # for an embedder or a classifier: the model whose output is to be kept
    adaptations: list[str] = field(default_factory=list)  # those that `model` was last trained with


@dataclass(frozen=True)
class Stage:
    """The jobs of one method at one time step."""

    step: str
    data: str
    model: str  # the job that trains
    memory: str | None = None  # as it is after the step
    older_teacher: str | None = None  # a model that must be kept beside this one for the next step
    method: str | None = None  # its row in the table of methods
    gate: dict[str, float] = field(default_factory=dict)  # the limits that the user has set
    judged_on: list[str] | None = None  # the `evaluate` corpora and downstream sets of its time; None is all

    def is_judged_on(self, name: str) -> bool:
        return self.judged_on is None or name in self.judged_on


@dataclass(frozen=True)
class Chain:
    """One method's way through the stream, at one sweep point and with one seed."""

    method: str
    role: Literal["base", "task_specific", "continual"]
    variant: str
    seed: int
    start: Start
    stages: list[Stage]
    evaluate: dict[str, str]

    def stage(self, step: str) -> Stage | None:
        return next((stage for stage in self.stages if stage.step == step), None)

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
    data: str | None = None  # which of the job's validation sets it is


@dataclass(frozen=True)
class Plan:
    title: str
    model: str  # in words
    jobs: dict[str, Job]  # preparation first, and each job after its inputs
    variants: list[Variant]
    labelled: dict[str, dict[str, str]]  # the job that prepares a downstream set, by variant and name
    chains: list[Chain]
    scores: list[PlannedResult]
    on_trial: str | None = None  # the last step, while `lpt update` has not accepted it
    folder: str = ""  # where the run was when its jobs' paths were written

    def save(self, run: Path) -> None:
        record = {"format": FORMAT, **asdict(replace(self, jobs={}))}
        record["jobs"] = {name: job.to_record() for name, job in self.jobs.items()}
        with replacing(run / "plan.json") as partial:
            partial.write_text(json.dumps(record), encoding="utf-8")

    @classmethod
    def load(cls, run: Path) -> "Plan":
        check_is_run(run)
        path = run / "plan.json"
        record = read_json(path, FORMAT)
        try:
            plan = TypeAdapter(cls).validate_python(record | {"jobs": {}})
        except ValidationError:
            raise LptError(f"{path} is damaged. Delete it, and run the experiment again.") from None
        jobs = {name: job_from_record(job, path) for name, job in record.get("jobs", {}).items()}
        return replace(plan, jobs=jobs)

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
            raise LptError("The run trains no model: its only method is the starting model.")
        for what, wanted in (("method", method), ("variant", variant), ("seed", seed)):
            choices = list(dict.fromkeys(str(getattr(chain, what)) for chain in chains))
            chosen = _choose(what, None if wanted is None else str(wanted), choices)
            chains = [chain for chain in chains if str(getattr(chain, what)) == chosen]
        stages = {stage.step: stage for stage in chains[0].stages}
        accepted = [name for name in stages if name != self.on_trial]
        if not (step or accepted):
            raise LptError(f"The run's only step, {self.on_trial}, has not passed the gate. See `lpt check`.")
        return chains[0], stages[_choose("step", str(step or accepted[-1]), list(stages))]


def is_run(path: Path) -> bool:
    return (path / "plan.json").is_file()


def check_is_run(path: Path) -> None:
    if not is_run(path):
        raise LptError(f"{path} is not a run: it has no plan.json. Name a folder that `lpt run` made.")


def _choose(what: str, wanted: str | None, choices: list[str]) -> str:
    listed = ", ".join(map(repr, choices))
    if wanted is None and len(choices) > 1:
        raise LptError(f"The run has more than one {what}. Name one of {listed}.")
    if wanted is not None and wanted not in choices:
        raise LptError(
            f"The run has trained no {what} {wanted!r}.{nearest(wanted, choices)} It has {listed}."
        )
    return choices[0] if wanted is None else wanted
