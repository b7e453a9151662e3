"""A step's rate, length and other options: each with its value, and the reason that the plan shows."""

from dataclasses import dataclass
from typing import Any

from lpt_fairseq.experiment.defaults import Defaults
from lpt_fairseq.experiment.sections import StreamStep
from lpt_fairseq.experiment.settings import MethodEntry
from lpt_fairseq.jobs.train import updates_for
from lpt_fairseq.runs.plan import Choice

Choices = dict[str, Choice]  # by the option's name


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


def default_rate(defaults: Defaults, objective: str, width: int) -> Choice:
    """For a step whose rate nobody has set."""
    numerator = defaults.rate_times_width[objective]
    width = max(width, defaults.narrowest_width)
    return Choice(float(f"{numerator / width:.1e}"), f"the default: {numerator:g} over a width of {width}")


def raised(rate: Choice, entry: MethodEntry) -> Choice:
    """A method that holds the weights, such as laplace, makes a higher rate safe."""
    factor = entry.method.later_rate
    if factor == 1:
        return rate
    return Choice(
        rate.value * factor, f"{rate.reason}, times {factor:g} since {entry.row_name} holds the weights"
    )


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
