"""The experiment file's `downstream` and `finetune` sections."""

from functools import partial
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationInfo, model_validator

from lpt_fairseq.corpora.labelled.kinds import KINDS, check_metric
from lpt_fairseq.corpora.options import HashtagOptions, LabelledOptions
from lpt_fairseq.errors import LptError, Problems
from lpt_fairseq.experiment.options import Options, read_options
from lpt_fairseq.experiment.schema import (
    HERE,
    ListOf,
    Name,
    Section,
    Switch,
    Text,
    Whole,
    choice_problem,
    refuse,
    validated,
)
from lpt_fairseq.tasks.downstream.command import SHORTEST_INPUT


def _check_finetune(options: Options) -> Options:
    problems = Problems()
    if options.get("tokens_per_sample", SHORTEST_INPUT) < SHORTEST_INPUT:
        problems.messages.append(f"{HERE}.tokens_per_sample should be {SHORTEST_INPUT} or more.")
    with problems.noting():
        validated(Switch, options.get("keep_weights", False), f"{HERE}.keep_weights")
    if "seeds" in options:
        with problems.noting():
            seeds = options["seeds"] = validated(ListOf[Whole], options["seeds"], f"{HERE}.seeds")
            if not seeds or min(seeds) < 0 or len(set(seeds)) < len(seeds):
                raise LptError(f"{HERE}.seeds should be distinct numbers from 0 up, not {seeds}.")
    refuse(*problems.messages)
    return options


FinetuneOptions = Annotated[
    Options, AfterValidator(partial(read_options, section="finetune")), AfterValidator(_check_finetune)
]


class Hashtags(Section, HashtagOptions):
    train: Text
    test: Text

    @property
    def reading(self) -> dict[str, Any]:
        return self.given(HashtagOptions.model_fields)


class DownstreamSection(Section, LabelledOptions):
    """An entry of `downstream`: a labelled set at `path`, or one made from `hashtags`."""

    name: Name
    step: Text | None = None
    kind: Text | None = None
    path: Text | None = None
    hashtags: Hashtags | None = None
    metric: Text | None = None
    after: ListOf[Text] | None = None
    note: Text = ""
    finetune: FinetuneOptions = {}

    @property
    def reading(self) -> dict[str, Any]:
        return self.given(LabelledOptions.model_fields)

    @model_validator(mode="after")
    def _check(self, info: ValidationInfo) -> "DownstreamSection":
        assert info.context is not None
        steps = info.context["steps"]
        if (self.path is None) == (self.hashtags is None):
            refuse(f"{HERE} needs either `path` or `hashtags`.")
        problems = [choice_problem(name, steps, f"{HERE}.after") for name in self.after or []]
        if self.hashtags is None:
            refuse(
                *(f"The key {HERE}.{key} is missing." for key in ("kind", "step") if not self.given([key]))
            )
            problems.append(choice_problem(self.kind, KINDS, f"{HERE}.kind"))
            if not info.context["continues"]:  # or else it may be an earlier run's, which the planner knows
                problems.append(choice_problem(self.step, steps, f"{HERE}.step"))
        else:
            problems += [f"{HERE}.{key} is for a set that has a `path`." for key in self.reading]
            problems += [
                choice_problem(self.hashtags.train, steps, f"{HERE}.hashtags.train"),
                choice_problem(self.hashtags.test, steps, f"{HERE}.hashtags.test"),
                choice_problem(self.step or self.hashtags.test, [self.hashtags.test], f"{HERE}.step"),
                choice_problem(self.kind or "multilabel", ["multilabel"], f"{HERE}.kind"),
            ]
        refuse(*problems)

        try:
            check_metric(self.kind or "multilabel", self.metric)
        except LptError as error:
            refuse(f"{HERE}: {error}")
        return self
