"""The table of methods. Nothing else in the project knows a method by its name."""

from dataclasses import dataclass, field
from typing import Any, Literal

Role = Literal["base", "task_specific", "continual"]
PREVIOUS, FIRST = "previous", "first"


@dataclass(frozen=True)
class TermTraits:
    """What planning must know of a loss term, without importing torch."""

    needs_teacher: bool
    options: tuple[str, ...] = ()  # the `train` keys that matter only when this term is on
    compares_examples: bool = False  # within a micro-batch, whose size then changes the result
    waits_a_step: bool = False  # in a first step it only gathers state, so its weight has no effect there
    source: str = ""  # of a user's term: the digest of its file


TERMS = {
    "logit_kd": TermTraits(needs_teacher=True, options=("kd_temperature",)),
    "rep_kd": TermTraits(needs_teacher=True),
    "simcse": TermTraits(needs_teacher=False, options=("contrastive_temperature",), compares_examples=True),
    "contrastive_kd": TermTraits(
        needs_teacher=True,
        options=("contrastive_temperature", "contrastive_drop_diagonal"),
        compares_examples=True,
    ),
    "seed_kd": TermTraits(
        needs_teacher=True,
        options=("seed_queue_size", "seed_teacher_temperature", "seed_student_temperature"),
    ),
    "ewc": TermTraits(needs_teacher=False, options=("ewc_decay", "ewc_examples"), waits_a_step=True),
}


@dataclass(frozen=True)
class Method:
    # "base" is never trained, "task_specific" starts afresh at each step, "continual" goes on.
    role: Role = "continual"
    loss_terms: dict[str, float] = field(default_factory=dict)  # beside the MLM loss, with their weights
    replay: bool = False
    replay_share: float = 0  # of every batch; 0 replays whole updates
    teacher: str = PREVIOUS  # the previous step's model, the first step's, or any other model
    adapters: bool = False  # train one new adapter at each step, and nothing else
    joint: bool = False  # start afresh at each step, on all the corpora so far
    later_steps: dict[str, Any] = field(default_factory=dict)  # `train` keys for steps that have a past


METHODS = {
    "base": Method(role="base"),
    "task_specific": Method(role="task_specific"),
    "naive": Method(),
    "er": Method(replay=True),
    "adapter": Method(adapters=True),
    "logit_kd": Method(replay=True, loss_terms={"logit_kd": 1}),
    "logit_kd_first": Method(replay=True, loss_terms={"logit_kd": 1}, teacher=FIRST),
    "rep_kd": Method(replay=True, loss_terms={"rep_kd": 1}),
    "contrastive_kd": Method(replay=True, loss_terms={"simcse": 1, "contrastive_kd": 1}),
    "seed_kd": Method(replay=True, loss_terms={"simcse": 1, "seed_kd": 1}),
    "seed_logit_kd": Method(replay=True, loss_terms={"simcse": 1, "seed_kd": 1, "logit_kd": 1}),
    "ewc": Method(loss_terms={"ewc": 1}),
    "joint": Method(joint=True),
    "recommended": Method(
        replay=True,
        replay_share=0.0625,
        loss_terms={"logit_kd": 2},
        later_steps={"distill_share": 0, "average_share": 0.25},
    ),
}
