"""The settings that take effect at one point of an experiment. Nothing here reads a corpus or a model."""

from dataclasses import dataclass, replace
from typing import Any

from lpt_fairseq.config.downstream import DownstreamSection
from lpt_fairseq.config.fairseq_options import TRAIN_DEFAULTS, Options
from lpt_fairseq.config.resources import Local, Resources
from lpt_fairseq.config.schema import Amount, choice_problem, validated
from lpt_fairseq.config.sections import (
    ContinueFrom,
    Corpus,
    MethodSection,
    NewHead,
    ProtectedText,
    Replay,
    Scratch,
    StreamStep,
    TrainOptions,
    read_file,
)
from lpt_fairseq.corpora.labelled.kinds import check_metric
from lpt_fairseq.errors import LptError
from lpt_fairseq.methods.table import Method

FINETUNE_SEEDS = [1, 2, 3]


@dataclass(frozen=True)
class MethodEntry:
    """A row of the table of methods, with all that the file sets for it."""

    name: str
    row_name: str
    method: Method
    train: Options
    replay: Replay
    protect_first_step: bool
    terms_turned_off: list[str]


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
    evaluate: list[Corpus]
    protect: str | ProtectedText | None
    methods: list[MethodEntry]
    train: Options
    new_head: NewHead
    downstream: list[DownstreamEntry]
    gate: dict[str, float]  # the limits that are set
    thin_matrix: bool
    device: str  # like the resources, it is in no job's key
    local: Local
    slurm: dict[str, Resources]


def read_experiment(values: dict[str, Any]) -> Experiment:
    file = read_file(values)
    start = file.continue_from or file.model
    assert start is not None
    train = TRAIN_DEFAULTS | file.train
    device = train.pop("device", "auto")
    problem = choice_problem(device, ("auto", "cpu", "cuda"), "train.device")
    if problem:
        raise LptError(problem)
    steps = [step.name for step in file.stream]
    return Experiment(
        start=start,
        stream=file.stream,
        evaluate=file.evaluate,
        protect=file.protect,
        methods=[_method(entry, train, file.replay) for entry in file.methods],
        train=train,
        new_head=file.new_head,
        downstream=[_downstream(entry, steps, file.finetune) for entry in file.downstream],
        gate=file.gate.given(),
        thin_matrix=file.score_matrix == "thin",
        device=device,
        local=file.local,
        slurm=file.slurm.by_group(),
    )


def _method(entry: MethodSection, train: Options, replay: Replay) -> MethodEntry:
    """The entry's own settings come before its row's, and the row's before the file's."""
    row, where = entry.row, f"methods.{entry.name}"
    rows_later_steps = validated(TrainOptions, row.later_steps, f"{where}.later_steps")
    later_steps = {key: value for key, value in rows_later_steps.items() if key not in entry.train}
    method = replace(
        row,
        loss_terms=validated(dict[str, Amount], entry.weights, f"{where}.loss_terms"),
        adaptations=list(dict.fromkeys([*row.adaptations, *entry.adaptations])),
        replay=row.replay or (row.replay_on_request and "size" in entry.replay.model_fields_set),
        teacher=row.teacher if entry.teacher is None else entry.teacher,
        later_steps=later_steps | entry.later_steps,
    )

    replay_keys = replay.given()
    if row.replay_share:
        replay_keys["share"] = row.replay_share
    if row.memory_policy:
        replay_keys["policy"] = row.memory_policy
    if "every" in entry.replay.model_fields_set:  # it asks for whole updates
        replay_keys["share"] = 0
    replay = validated(Replay, replay_keys | entry.replay.given(), f"{where}.replay")
    turned_off = [term for term, weight in entry.loss_terms.items() if weight == 0]
    return MethodEntry(
        entry.name, entry.method, method, train | entry.train, replay, entry.protect_first_step, turned_off
    )


def _downstream(entry: DownstreamSection, steps: list[str], shared: Options) -> DownstreamEntry:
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

    finetune = shared | entry.finetune
    seeds = finetune.pop("seeds", FINETUNE_SEEDS)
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
