"""A step's rate, length and other options: each with its value, and the reason that the plan shows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lpt_fairseq.experiment.defaults import Defaults
from lpt_fairseq.experiment.sections import StreamStep
from lpt_fairseq.experiment.settings import MethodEntry
from lpt_fairseq.jobs.train import updates_for
from lpt_fairseq.runs.plan import Choice

Choices = dict[str, Choice]  # by the option's name


@dataclass(frozen=True)
class RatedModel:
    """What a rate depends on, of the model that the step starts from."""

    objective: str
    width: Callable[[], int]  # asked only if need be, since it may take reading the weights
    is_held: bool  # the method has measured what to keep of it


def given_options(entry: MethodEntry, corpus: StreamStep, is_later_step: bool) -> Choices:
    """In order of rank: the step's own, `later_steps`, the method's `train`, the file's, the defaults."""
    choices = {key: Choice(value, entry.reasons[key]) for key, value in entry.train.items()}
    if is_later_step:
        for key, value in entry.method.later_steps.items():
            choices[key] = Choice(value, f"the later_steps of {entry.name}")
    for key, value in corpus.train.items():
        choices[key] = Choice(value, f"set by {corpus.dotted_path}.{key}")
    choices.setdefault("global_batch_size", Choice(choices["batch_size"].value, "the same as batch_size"))
    return choices


def learning_rate(
    given: Choice | None, entry: MethodEntry, corpus: StreamStep, defaults: Defaults, model: RatedModel
) -> Choice:
    """The rate that the user has set, or else a default that follows the model."""
    if given is None:
        return _raised(_by_width(defaults, model), entry, model)
    is_for_this_step = corpus.lr is not None or "lr" in entry.method.later_steps
    if defaults.later_rate_scales_any_rate and not is_for_this_step:
        return _raised(given, entry, model)
    return given


def _by_width(defaults: Defaults, model: RatedModel) -> Choice:
    numerator = defaults.rate_times_width[model.objective]
    width = max(model.width(), defaults.narrowest_width)
    return Choice(float(f"{numerator / width:.1e}"), f"the default: {numerator:g} over a width of {width}")


def _raised(rate: Choice, entry: MethodEntry, model: RatedModel) -> Choice:
    """A method that holds the weights, such as laplace, makes a higher rate safe."""
    factor = entry.method.later_rate
    if factor == 1 or not model.is_held:
        return rate
    reason = f"{rate.reason}, times {factor:g} since {entry.row_name} holds the weights"
    return Choice(rate.value * factor, reason)


@dataclass(frozen=True)
class Length:
    """A step's updates and warm-up. If they depend on text that is not prepared yet, the job counts them."""

    job_fields: dict[str, Any]
    choices: Choices


def length_of(corpus: StreamStep, options: Choices, defaults: Defaults, examples: int | None) -> Length:
    """`examples` are the corpus's, if they are known."""
    rule = "the default: one pass"
    if defaults.most_passes > 1:
        rule += f", or up to {defaults.most_passes} to make {defaults.few_updates} updates"

    fields: dict[str, Any] = {}
    if corpus.updates:
        updates = Choice(corpus.updates, f"set by {corpus.dotted_path}.updates")
    elif examples is not None:
        whole_batch = options["global_batch_size"].value
        updates = Choice(updates_for(examples, whole_batch, defaults.few_updates, defaults.most_passes), rule)
    else:
        updates = Choice(None, rule)
        if defaults.most_passes > 1:
            fields |= {"few_updates": defaults.few_updates, "most_passes": defaults.most_passes}
    fields["updates"] = updates.value
    choices = {"updates": updates}

    has_own_schedule = options["lr_scheduler"].value != defaults.train["lr_scheduler"]
    if defaults.warm_up_share and not ("warmup_updates" in options or has_own_schedule):
        rule = f"the default: {defaults.warm_up_share:.0%} of the updates"
        if updates.value is None:
            fields["warm_up_share"] = defaults.warm_up_share
            choices["warmup_updates"] = Choice(None, rule)
        else:
            choices["warmup_updates"] = Choice(int(defaults.warm_up_share * updates.value), rule)
    return Length(fields, choices)
