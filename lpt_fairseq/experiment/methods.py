"""The table of methods. Nothing else in the project knows a method by its name."""

from dataclasses import dataclass, field
from typing import Literal

Role = Literal["base", "task_specific", "continual"]


@dataclass(frozen=True)
class Term:
    """What planning must know of a loss term, without importing torch."""

    needs_teacher: bool
    options: tuple[str, ...] = ()  # the `train` keys that matter only when this term is on
    compares_examples: bool = False  # within a micro-batch, whose size then changes the result


TERMS = {
    "logit_kd": Term(needs_teacher=True, options=("kd_temperature",)),
    "rep_kd": Term(needs_teacher=True),
    "simcse": Term(needs_teacher=False, options=("contrastive_temperature",), compares_examples=True),
    "contrastive_kd": Term(
        needs_teacher=True,
        options=("contrastive_temperature", "contrastive_drop_diagonal"),
        compares_examples=True,
    ),
}


@dataclass(frozen=True)
class Method:
    # "base" is never trained, "task_specific" starts afresh at each step, "continual" goes on.
    role: Role = "continual"
    loss_terms: dict[str, float] = field(default_factory=dict)  # beside the MLM loss, with their weights
    replay: bool = False
    teacher: Literal["previous", "first"] = "previous"  # the step whose model is distilled
    adapters: bool = False  # train one new adapter at each step, and nothing else


METHODS = {
    "base": Method(role="base"),
    "task_specific": Method(role="task_specific"),
    "naive": Method(),
    "er": Method(replay=True),
    "adapter": Method(adapters=True),
    "logit_kd": Method(replay=True, loss_terms={"logit_kd": 1}),
    "logit_kd_first": Method(replay=True, loss_terms={"logit_kd": 1}, teacher="first"),
    "rep_kd": Method(replay=True, loss_terms={"rep_kd": 1}),
    "contrastive_kd": Method(replay=True, loss_terms={"simcse": 1, "contrastive_kd": 1}),
}
