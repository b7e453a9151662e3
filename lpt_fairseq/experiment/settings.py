"""The settings that take effect at one point of an experiment. Nothing here reads a corpus or a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from lpt_fairseq.corpora.labelled.kinds import check_metric
from lpt_fairseq.errors import LptError
from lpt_fairseq.experiment.defaults import Defaults
from lpt_fairseq.experiment.downstream import DownstreamSection
from lpt_fairseq.experiment.resources import Local, Resources
from lpt_fairseq.experiment.schema import Amount, choice_problem, validated
from lpt_fairseq.experiment.sections import (
    GENERATE,
    NONE,
    ContinueFrom,
    EvaluateEntry,
    MethodSection,
    NewHead,
    ProtectedText,
    Replay,
    Scratch,
    StreamStep,
    TrainOptions,
    read_file,
)
from lpt_fairseq.jobs.fairseq_options import Options
from lpt_fairseq.methods.registry import ADAPTATIONS
from lpt_fairseq.methods.table import Method

THE_DEFAULT = "the default"  # the reason for a value that nobody has set


@dataclass(frozen=True)
class MethodEntry:
    """A row of the table of methods, with all that the file sets for it."""

    name: str
    row_name: str
    method: Method
    train: Options
    reasons: dict[str, str]  # where each of those comes from
    replay: Replay
    protect_first_step: bool
    terms_turned_off: list[str]

    @property
    def starts_afresh(self) -> bool:
        """At each step, from the starting model."""
        return self.method.joint or self.method.role == "task_specific"

    @property
    def protecting(self) -> list[str]:
        """Its adaptations that measure what to keep of a model."""
        return [name for name in self.method.adaptations if ADAPTATIONS[name].takes_protect]

    @property
    def is_low_rank(self) -> bool:
        return any(ADAPTATIONS[name].trains_low_rank for name in self.method.adaptations)

    @property
    def has_memory(self) -> bool:
        return self.method.replay and self.replay.size > 0


@dataclass(frozen=True)
class DownstreamEntry:
    name: str
    kind: str
    metric: str
    step: str  # that its test set belongs to
    after: list[str]  # the steps after which a continual method is fine-tuned on it
    note: str
    path: str | None  # or else it is made from the hashtags of `train_step` and `step`
    train_step: str | None
    reading: dict[str, Any]  # LabelledSource's other fields, or HashtagOptions'
    finetune: Options
    seeds: list[int]
    keep_weights: bool


@dataclass(frozen=True)
class Experiment:
    start: str | Scratch | ContinueFrom
    stream: list[StreamStep]
    evaluate: list[EvaluateEntry]
    own_sample: dict[str, int]  # empty for a run that began before models wrote one
    protects_own_sample: bool
    protected_text: ProtectedText | None
    methods: list[MethodEntry]
    train: Options
    new_head: NewHead
    downstream: list[DownstreamEntry]
    gate: dict[str, float]  # the limits that are set
    thin_matrix: bool
    device: str  # like the resources, it is in no job's key
    memory_gb: float | None  # of each rank
    local: Local
    slurm: dict[str, Resources]
    defaults: Defaults


def read_experiment(
    values: dict[str, Any], defaults: Defaults, earlier_steps: Sequence[str] = ()
) -> Experiment:
    """`earlier_steps` are those that `lpt update` has accepted before this stream."""
    file = read_file(values, earlier_steps)
    start = file.continue_from or file.model
    assert start is not None
    given = dict(file.train)
    device = given.pop("device", "auto")
    problem = choice_problem(device, ("auto", "cpu", "cuda"), "train.device")
    if problem:
        raise LptError(problem)
    memory_gb = validated(Amount | None, given.pop("memory_gb", None), "train.memory_gb")
    steps = [*earlier_steps, *(step.name for step in file.stream)]
    methods = file.methods or [MethodSection.model_validate(defaults.method)]
    entries = [_method(entry, given, file.replay, defaults) for entry in methods]
    if file.protect not in (None, NONE) and not any(entry.protecting for entry in entries):
        raise LptError("protect has no effect on these methods. Add laplace to them, or set protect=null.")
    return Experiment(
        start=start,
        stream=file.stream,
        evaluate=file.all_evaluated,
        own_sample=defaults.own_sample and defaults.own_sample | file.own_sample.given(),
        protects_own_sample=GENERATE in (file.protect, defaults.protect) and file.protect != NONE,
        protected_text=file.protect if isinstance(file.protect, ProtectedText) else None,
        methods=entries,
        train=defaults.train | given,
        new_head=NewHead(**defaults.new_head | file.new_head.given()),
        downstream=[_downstream(entry, steps, file.finetune, defaults) for entry in file.downstream],
        gate=file.gate.given(),
        thin_matrix=(file.score_matrix or defaults.score_matrix) == "thin",
        device=device,
        memory_gb=memory_gb,
        local=file.local,
        slurm=file.slurm.by_group(),
        defaults=defaults,
    )


def _method(entry: MethodSection, train: Options, replay: Replay, defaults: Defaults) -> MethodEntry:
    """In order of rank: the entry's own settings, its row's, the file's, the defaults."""
    row, where = defaults.row(entry.method), f"methods.{entry.name}"
    rows_later_steps = validated(TrainOptions, row.later_steps, f"{where}.later_steps")
    later_steps = {key: value for key, value in rows_later_steps.items() if key not in entry.train}
    method = replace(
        row,
        loss_terms=validated(dict[str, Amount], entry.weights(row), f"{where}.loss_terms"),
        adaptations=list(dict.fromkeys([*row.adaptations, *entry.adaptations])),
        replay=row.replay or (row.replay_on_request and "size" in entry.replay.model_fields_set),
        teacher=row.teacher if entry.teacher is None else entry.teacher,
        later_steps=later_steps | entry.later_steps,
    )

    replay_keys = defaults.replay | replay.given()
    if row.replay_share:
        replay_keys["share"] = row.replay_share
    if row.memory_policy:
        replay_keys["policy"] = row.memory_policy
    if "every" in entry.replay.model_fields_set:  # it asks for whole updates
        replay_keys["share"] = 0
    replay = validated(Replay, replay_keys | entry.replay.given(), f"{where}.replay")

    reasons = dict.fromkeys(defaults.train, THE_DEFAULT)
    reasons |= {key: f"set by train.{key}" for key in train}
    reasons |= {key: f"set by {where}.train.{key}" for key in entry.train}
    return MethodEntry(
        name=entry.name,
        row_name=entry.method,
        method=method,
        train=defaults.train | train | entry.train,
        reasons=reasons,
        replay=replay,
        protect_first_step=entry.protect_first_step,
        terms_turned_off=[term for term, weight in entry.loss_terms.items() if weight == 0],
    )


def _downstream(
    entry: DownstreamSection, steps: list[str], shared: Options, defaults: Defaults
) -> DownstreamEntry:
    if entry.hashtags is None:
        assert entry.kind is not None and entry.step is not None
        kind, step, train_step, reading = entry.kind, entry.step, None, entry.reading
        after = steps[steps.index(step) :] if step in steps else steps  # retention
    else:
        kind, step, train_step = "multilabel", entry.hashtags.test, entry.hashtags.train
        reading = entry.hashtags.reading
        after = steps[-1:]  # adaptation and temporal generalization are asked of the final model
    if entry.after is not None:
        after = [name for name in steps if name in entry.after]

    finetune = defaults.finetune | shared | entry.finetune
    seeds = finetune.pop("seeds", list(defaults.finetune_seeds))
    keep_weights = finetune.pop("keep_weights", False)
    return DownstreamEntry(
        name=entry.name,
        kind=kind,
        metric=check_metric(kind, entry.metric),
        step=step,
        after=after,
        note=entry.note,
        path=entry.path,
        train_step=train_step,
        reading=reading,
        finetune=finetune,
        seeds=seeds,
        keep_weights=keep_weights,
    )
