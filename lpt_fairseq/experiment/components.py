"""Which terms and adaptations are on in a step, and which of the options they read."""

from collections.abc import Collection, Sequence

from lpt_fairseq.experiment.defaults import Defaults
from lpt_fairseq.jobs.fairseq_options import Options, whole_if_possible
from lpt_fairseq.methods.adaptation import Adaptation
from lpt_fairseq.methods.adaptations.adapter import StepAdapter
from lpt_fairseq.methods.component import Component
from lpt_fairseq.methods.registry import ADAPTATIONS, TERMS, all_components, options_of
from lpt_fairseq.methods.table import Method


def active_terms(
    wanted: dict[str, float], turned_off: Collection[str], is_later_step: bool, has_teacher: bool
) -> dict[str, float]:
    """Their weights."""
    weights: dict[str, float] = {}
    for name, weight in sorted(wanted.items()):
        if name in turned_off or (TERMS[name].needs_teacher and not has_teacher):
            continue
        if TERMS[name].idle_in_first_step and not is_later_step:
            weight = 1  # it has no effect here, and a fixed one lets all weights share the job
        weights[name] = whole_if_possible(weight)
    return weights


def active_adaptations(method: Method, options: Options, is_later_step: bool) -> dict[str, type[Adaptation]]:
    """The method's, and any that an option switches on."""
    chosen = {name: ADAPTATIONS[name] for name in method.adaptations}
    for name, adaptation in ADAPTATIONS.items():
        if options.get(adaptation.switch) or (method.adapters and adaptation is StepAdapter):
            chosen[name] = adaptation
    if is_later_step:
        return chosen
    return {name: adaptation for name, adaptation in chosen.items() if not adaptation.needs_earlier_step}


def is_switched_on(adaptation: type[Adaptation], options: Options) -> bool:
    """Whether a flag of its own turns it on, so that the command need not name it."""
    return adaptation is StepAdapter or bool(options.get(adaptation.switch))


def options_in_effect(options: Options, active: Sequence[type[Component]], defaults: Defaults) -> Options:
    """Less those of the components that are off, and with the defaults of our own that are on.

    A plug-in's defaults are in its file, whose digest is in the job's key.
    """
    stated = {}
    for name in options_of(component for component in active if component.is_built_in()):
        if defaults.components.get(name):  # and not zero, empty or off
            stated[name] = defaults.components[name]

    readers = list(active)
    if any(component in TERMS.values() and not component.is_built_in() for component in active):
        readers += TERMS.built_in()  # a user's term may read any of theirs
    read, declared = options_of(readers), options_of(all_components())
    for name, value in options.items():
        if name not in declared or name in stated or (name in read and value != declared[name].default):
            stated[name] = value
    return stated
