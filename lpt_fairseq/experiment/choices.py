"""A step's rate, length and other options: each with its value, and the reason that the plan shows."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from lpt_fairseq.experiment.defaults import Defaults
from lpt_fairseq.experiment.sections import StreamStep
from lpt_fairseq.experiment.settings import THE_DEFAULT, MethodEntry
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.jobs.length import LengthRule, rate_share
from lpt_fairseq.jobs.own_sample import rate_by_tolerance
from lpt_fairseq.runs.plan import Choice, State

Choices = dict[str, Choice]  # by the option's name

AS_BATCH_SIZE = "the same as batch_size"


@dataclass(frozen=True)
class RatedModel:
    """What a rate depends on, of the model that the step starts from."""

    objective: str
    width: Callable[[], int]  # asked only if need be, since it may take reading the weights
    is_held: bool  # the method has measured what to keep of it
    sample: JobFolder | None  # with its tolerance, if it is a language model that writes one


@dataclass(frozen=True)
class Rate:
    choice: Choice
    value: float  # that stands if there is no tolerance
    job_fields: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Length:
    """A step's updates and warm-up. If they depend on text that is not prepared yet, the job counts them."""

    job_fields: dict[str, Any]
    choices: Choices

    @property
    def may_halve_batch(self) -> bool:
        return bool(self.job_fields.get("smallest_batch"))


def given_options(entry: MethodEntry, corpus: StreamStep, is_later_step: bool) -> Choices:
    """In order of rank: the step's own, `later_steps`, the method's `train`, the file's, the defaults."""
    choices = {key: Choice(value, entry.reasons[key]) for key, value in entry.train.items()}
    if is_later_step:
        for key, value in entry.method.later_steps.items():
            choices[key] = Choice(value, f"the later_steps of {entry.name}")
    for key, value in corpus.train.items():
        choices[key] = Choice(value, f"set by {corpus.dotted_path}.{key}")
    choices.setdefault("global_batch_size", Choice(choices["batch_size"].value, AS_BATCH_SIZE))
    return choices


def learning_rate(
    options: Choices,
    length: Length,
    entry: MethodEntry,
    corpus: StreamStep,
    defaults: Defaults,
    model: RatedModel,
) -> Rate:
    """The rate that the user has set, or else a default that follows the model."""
    given = options.get("lr")
    if given is None and model.sample:
        return _by_tolerance(options, length, entry, defaults, model, model.sample)
    is_for_this_step = corpus.lr is not None or "lr" in entry.method.later_steps
    if given is None:
        choice = _raised(_by_width(defaults, model), entry, defaults, model)
    elif defaults.later_rate_scales_any_rate and not is_for_this_step:
        choice = _raised(given, entry, defaults, model)
    else:
        choice = given
    return Rate(choice, choice.value)


def _by_tolerance(
    options: Choices,
    length: Length,
    entry: MethodEntry,
    defaults: Defaults,
    model: RatedModel,
    sample: JobFolder,
) -> Rate:
    numerator, width = defaults.rate_by_tolerance, max(model.width(), defaults.narrowest_width)
    reason = f"the default: {numerator:g} times the model's measured tolerance, over a width of {width}"
    raised = _raised(Choice(numerator / width, reason), entry, defaults, model)
    factor, reason = raised.value, raised.reason

    fields: dict[str, Any] = {"short_step": defaults.short_step}
    tokens = options["global_batch_size"].value * options["tokens_per_sample"].value
    if length.may_halve_batch:
        fields["small_batch"] = defaults.small_batch  # the job takes that share, once it knows its batch
    elif tokens < defaults.small_batch:
        factor *= rate_share(tokens, defaults.small_batch)
        reason += ", less for a small batch"
    updates = options["updates"].value
    if updates and updates < defaults.short_step:
        reason += ", less for a short step"
    if not updates and _has_decoders_rule(defaults, model.objective):
        fields["repeats_power"] = defaults.decoder_repeats
        reason += ", less for several passes"

    by_width, shown = _by_width(defaults, model), Choice(None, reason)
    if updates and sample.done:
        measured = rate_by_tolerance(sample, factor, updates, defaults.short_step)
        shown = Choice(measured, reason) if measured else by_width
    return Rate(shown, by_width.value, {"lr_per_tolerance": factor, **fields})


def _by_width(defaults: Defaults, model: RatedModel) -> Choice:
    numerator = defaults.rate_times_width[model.objective]
    width = max(model.width(), defaults.narrowest_width)
    return Choice(float(f"{numerator / width:.1e}"), f"the default: {numerator:g} over a width of {width}")


def _raised(rate: Choice, entry: MethodEntry, defaults: Defaults, model: RatedModel) -> Choice:
    """A method that holds the weights, such as laplace, makes a higher rate safe. Thin factors need one."""
    factor = entry.method.later_rate
    if factor != 1 and model.is_held:
        reason = f"{rate.reason}, times {factor:g} since {entry.row_name} holds the weights"
        rate = Choice(rate.value * factor, reason)
    if defaults.lora_rate != 1 and entry.is_low_rank:
        rate = Choice(
            rate.value * defaults.lora_rate, f"{rate.reason}, times {defaults.lora_rate:g} for lora"
        )
    return rate


def length_of(
    corpus: StreamStep, options: Choices, defaults: Defaults, objective: str, examples: int | None
) -> Length:
    """`examples` are the corpus's, if they are known."""
    rule, whole_batch = _length_rule(options, defaults, objective), options["global_batch_size"].value
    reason = "the default: one pass"
    if rule.most_passes > 1:
        reason += f", or up to {rule.most_passes} to make {rule.few_updates:,} updates"

    fields: dict[str, Any] = {}
    choices = {}
    if corpus.updates:
        updates = Choice(corpus.updates, f"set by {corpus.dotted_path}.updates")
    elif examples is not None and not _has_decoders_rule(defaults, objective):
        updates = Choice(rule.updates(examples, whole_batch), reason)
    else:
        updates = Choice(None, reason)
        if rule.most_passes > 1:
            fields |= asdict(rule)
        if rule.smallest_batch:
            choices["batch_size"] = Choice(whole_batch, "the default, or less for a small corpus")
    fields["updates"] = updates.value
    choices["updates"] = updates

    has_own_schedule = options["lr_scheduler"].value != defaults.train["lr_scheduler"]
    if defaults.warm_up_share and not ("warmup_updates" in options or has_own_schedule):
        reason = f"the default: {defaults.warm_up_share:.0%} of the updates"
        if updates.value is None:
            fields["warm_up_share"] = defaults.warm_up_share
            choices["warmup_updates"] = Choice(None, reason)
        else:
            choices["warmup_updates"] = Choice(int(defaults.warm_up_share * updates.value), reason)
    return Length(fields, choices)


def _has_decoders_rule(defaults: Defaults, objective: str) -> bool:
    """Then the job settles its length, batch and rate together."""
    return objective == "clm" and bool(defaults.decoder_length)


def _length_rule(options: Choices, defaults: Defaults, objective: str) -> LengthRule:
    """A batch that the user has set is never made smaller."""
    if not _has_decoders_rule(defaults, objective):
        return LengthRule(defaults.few_updates, defaults.most_passes)
    rule = LengthRule(**defaults.decoder_length)
    reasons = (options["batch_size"].reason, options["global_batch_size"].reason)
    return rule if reasons == (THE_DEFAULT, AS_BATCH_SIZE) else replace(rule, smallest_batch=None)


def protection(state: State, entry: MethodEntry, is_wanted: bool) -> Choice:
    """What keeps the abilities that the starting model came with."""
    if state.is_from_scratch:
        return Choice("none", "a model from scratch came with nothing to keep")
    if not entry.protecting:
        return Choice("none", f"{entry.row_name} has no part that protects")
    if not is_wanted:
        return Choice("none", "set by protect")
    if state.traits.output:
        return Choice(
            "generate",
            f"text that the model writes through a new head, and output_kd on its {state.traits.output}",
        )
    return Choice("generate", "text that the starting model writes itself")
