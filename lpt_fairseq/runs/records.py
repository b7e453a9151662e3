"""A run's results as plain records, from which the report is made."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from lpt_fairseq.evaluation.metrics import MLM, Metric

BASE = "base"  # `after`, for the model that the run started from


@dataclass(frozen=True)
class Result:
    """One score. Rows that differ only in their seeds are averaged by the report."""

    method: str
    variant: str  # the sweep point, less the pretraining seed; "" without a sweep
    after: str  # the step last trained on, or BASE
    kind: str  # one of OBJECTIVES, an evaluator's name, or the downstream kind
    dataset: str
    metric: str
    pretrain_seed: int | None
    finetune_seed: int | None
    value: float


@dataclass(frozen=True)
class Cost:
    """One method's pretraining on one step. A job that methods share counts for each of them."""

    method: str
    variant: str
    step: str
    pretrain_seed: int | None
    seconds: float
    tokens: int  # replayed ones included
    peak_memory_bytes: int
    stored_bytes: int  # what the next step needs: weights, the memory, any older teacher


@dataclass(frozen=True)
class CurvePoint:
    """The mean training loss over a few updates."""

    method: str
    variant: str
    step: str
    pretrain_seed: int | None
    update: int  # counted from the start of this step
    mlm_loss: float  # or a decoder's; in nats, without the other loss terms


@dataclass(frozen=True)
class MethodRole:
    name: str
    # "base" is never trained, "task_specific" starts afresh at each step, "continual" goes on.
    role: Literal["base", "task_specific", "continual"] = "continual"


@dataclass(frozen=True)
class Downstream:
    name: str
    step: str  # the step that its test set belongs to
    kind: str
    metric: str  # the one that the tables show
    after: list[str]  # the steps after which a continual method is fine-tuned on it
    train_step: str | None = None  # for temporal generalization: the step of its training set
    test_size: int | None = None  # None until the set has been prepared
    baseline: dict[str, float] = field(default_factory=dict)  # majority or label frequency
    note: str = ""
    forgotten: bool = False  # deleted before every model was fine-tuned on it


@dataclass(frozen=True)
class EvaluatedSet:
    """An `evaluate` entry that has a `kind`. The gate and the report know no more of its evaluator."""

    name: str
    kind: str
    data: str  # the job that reads it
    metrics: list[Metric]
    step: str | None = None  # that it belongs to

    def scored_after(self, steps: list[str]) -> list[str]:
        """The models that it is for. A step's own set starts with the model before that step."""
        models = [BASE, *steps]
        return models[steps.index(self.step) :] if self.step in steps else models


@dataclass(frozen=True)
class Variant:
    """What is planned at one sweep point. A sweep may change any of it."""

    name: str
    steps: list[str]  # trained in this run, in order
    methods: list[MethodRole]
    earlier_steps: list[str] = field(default_factory=list)  # those of `continue_from`, in order
    evaluate: list[str] = field(default_factory=list)  # scored, never trained on
    downstream: list[Downstream] = field(default_factory=list)
    forgotten: list[str] = field(default_factory=list)  # corpora deleted before every model was scored
    objective: str = MLM
    output: str = ""  # "embeddings" or "scores", for a model that came without an LM head
    thin_matrix: bool = False  # the models between the first and the last are scored on two steps each
    sets: list[EvaluatedSet] = field(default_factory=list)
    setting: dict[str, Any] = field(default_factory=dict)  # the sweep's keys, as its name has them


@dataclass(frozen=True)
class Missing:
    """A job that is not done."""

    job: str
    state: str  # such as "waiting", "running" or "failed"


@dataclass(frozen=True)
class Summary:
    title: str
    model: str  # where the run started, in words
    variants: list[Variant]
    missing: list[Missing] = field(default_factory=list)
    devices: list[str] = field(default_factory=list)  # that pretraining ran on, each with its precision


@dataclass(frozen=True)
class Records:
    summary: Summary
    results: list[Result]
    costs: list[Cost] = field(default_factory=list)
    curves: list[CurvePoint] = field(default_factory=list)
