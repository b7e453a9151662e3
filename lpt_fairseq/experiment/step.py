"""`plan_step`: the jobs of one method at one step. `lpt run` and `lpt update` both plan with it.

Only what takes effect at a step goes into its job's key, so most methods share their first one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from lpt_fairseq.data.stream import is_stream
from lpt_fairseq.errors import LptError, blaming
from lpt_fairseq.experiment.choices import (
    Choices,
    RatedModel,
    given_options,
    learning_rate,
    length_of,
    protection,
)
from lpt_fairseq.experiment.components import (
    active_adaptations,
    active_terms,
    is_switched_on,
    options_in_effect,
)
from lpt_fairseq.experiment.defaults import Defaults
from lpt_fairseq.experiment.fitting import fitted, refusal
from lpt_fairseq.experiment.inputs import Inputs
from lpt_fairseq.experiment.machine import Machine
from lpt_fairseq.experiment.sections import ProtectedText, StreamStep
from lpt_fairseq.experiment.settings import THE_DEFAULT, MethodEntry
from lpt_fairseq.jobs.components import component_fields
from lpt_fairseq.jobs.fairseq_options import Options, split_off_bookkeeping
from lpt_fairseq.jobs.memory import WriteMemory
from lpt_fairseq.jobs.move_back import MoveBack, Target
from lpt_fairseq.jobs.protect import Protect
from lpt_fairseq.jobs.runs_model import model_fields
from lpt_fairseq.jobs.train import Train
from lpt_fairseq.methods.adaptations.adapter import StepAdapter
from lpt_fairseq.methods.registry import ADAPTATIONS, MEMORY_POLICIES, TERMS, options_of
from lpt_fairseq.methods.suitability import check_suited
from lpt_fairseq.methods.table import FIRST, PREVIOUS
from lpt_fairseq.methods.user_code import check_listed
from lpt_fairseq.runs.plan import Choice, Mending, Stage, State


@dataclass(frozen=True)
class StepSpec:
    """What the user wants of one step."""

    corpus: StreamStep
    data: str  # the job that prepares it
    entry: MethodEntry
    defaults: Defaults
    plugins: list[str]
    gate: dict[str, float]
    machine: Machine
    protects_own_sample: bool = False
    protected_text: ProtectedText | None = None  # to be measured before this step
    earlier: Sequence[StreamStep] = ()  # for joint training
    examples: int | None = None  # of the corpus, where it is prepared before the step is planned
    targets: Sequence[Target] = ()  # that the trained model is moved back to meet


def plan_step(state: State, spec: StepSpec, inputs: Inputs) -> tuple[Stage, State]:
    """Add the step's jobs to the graph. Return their names, and all that the next step inherits."""
    _check(state, spec)
    method = spec.entry.method
    if spec.entry.protecting:
        state = _with_protection(state, spec, inputs)

    training, choices = _fitting_training(state, spec, inputs)
    trained = inputs.graph.add(training, spec.entry.name, spec.corpus.name)
    choices["protect"] = protection(state, spec.entry, spec.protects_own_sample)
    memory = None
    if spec.entry.has_memory:  # after the last step too: its shards may be gone when another is added
        memory = _write_memory(state, spec, inputs, trained)
    stage = Stage(
        step=spec.corpus.name,
        data=spec.data,
        model=trained,
        memory=memory,
        older_teacher=state.first if method.teacher == FIRST else None,
        method=spec.entry.row_name,
        gate=spec.gate,
        adaptations=sorted({*state.adaptations, *method.adaptations, *training.adaptations}),
        choices=choices,
        has_drift_limit=bool(state.sample),
        keeps_own_sample=state.keeps_own_sample,
    )
    if spec.targets:
        stage = _moved_back(stage, state, spec, inputs)
    if spec.entry.starts_afresh:
        return stage, replace(state.after(stage), model=state.model, adaptations=state.adaptations)
    return stage, state.after(stage)


def _check(state: State, spec: StepSpec) -> None:
    entry, name, method = spec.entry, spec.entry.name, spec.entry.method
    if method.teacher == FIRST and state.steps and not state.first:
        raise LptError(f"{name} needs the first step's model, which the run in continue_from has lost.")
    if entry.starts_afresh and method.teacher in (PREVIOUS, FIRST) and not entry.protect_first_step:
        distils = any(TERMS[term].needs_teacher for term in method.loss_terms)
        if distils or method.later_steps:
            raise LptError(
                f"Each step of {name} is a first step, with no teacher and no later_steps. "
                "Remove them, or set protect_first_step."
            )
    if method.joint and len(state.steps) > len(spec.earlier):
        raise LptError(f"{name} needs every step's text, so it can't be used with continue_from.")
    if method.joint and spec.corpus.updates is None:
        raise LptError(f"{name} mixes the corpora by their updates. Set {spec.corpus.dotted_path}.updates.")


# Protecting the model that the step starts from


def _with_protection(state: State, spec: StepSpec, inputs: Inputs) -> State:
    if spec.protects_own_sample and not (state.keeps_own_sample or state.is_from_scratch):
        state = replace(_measured(state, spec, inputs, sample=state.sample), keeps_own_sample=True)
    if spec.protected_text:
        data = inputs.corpus(spec.protected_text, state.tokenizer)
        state = _measured(state, spec, inputs, data=data, data_bin=inputs.data_bin(spec.protected_text))
    return state


def _measured(state: State, spec: StepSpec, inputs: Inputs, **text: Any) -> State:
    names = spec.entry.protecting
    adaptations = [ADAPTATIONS[name] for name in names]
    job = Protect(
        adaptations=names,
        options=_options_of(adaptations, spec),
        length=spec.entry.train["tokens_per_sample"],
        model=state.model,
        **text,
        **_component_fields(adaptations, spec),
        **model_fields(state.traits),
    )
    measured = sorted({*state.adaptations, *names})
    return replace(state, model=inputs.graph.add(job), adaptations=measured, is_protected=True)


# Training


def _is_later_step(state: State, spec: StepSpec) -> bool:
    """Whether there is a model to keep: an earlier step's, or on request the starting one."""
    has_past = bool(state.steps) and not spec.entry.starts_afresh
    return has_past or spec.entry.protect_first_step or state.is_protected


def _teacher(state: State, spec: StepSpec, inputs: Inputs) -> str | None:
    teacher = spec.entry.method.teacher
    if teacher not in (PREVIOUS, FIRST):
        return inputs.model(teacher, f"methods.{spec.entry.name}.teacher")
    if not _is_later_step(state, spec):
        return None
    if teacher == FIRST and state.first:
        return state.first
    return state.model


def _fitting_training(state: State, spec: StepSpec, inputs: Inputs) -> tuple[Train, Choices]:
    """As the method has it, or with `lora` where that is the only way to fit. A finished one stands."""
    graph = inputs.graph
    candidates = [_training(state, spec, inputs)]
    if _could_take_lora(candidates[0][0], state):
        candidates.append(_training_with_lora(state, spec, inputs))

    # A rejected update is tried again as today's machine allows.
    for job, choices in candidates[:1] if inputs.new_step else candidates:
        folder = graph.folder_if_finished(job)
        if folder:
            return _with_its_way(replace(job, fit=folder.record()["extras"].get("fit", {})), choices)
    for job, choices in candidates:
        job_that_fits = fitted(job, graph.job_set, spec.machine)
        if job_that_fits:
            if "micro_batch" in job_that_fits.fit:
                inputs.notes.append(
                    "To fit, {name} trains with {way}: {reason}.".format(
                        name=spec.entry.row_name, **job_that_fits.fit
                    )
                )
            return _with_its_way(job_that_fits, choices)
    raise refusal([job for job, _ in candidates], graph.job_set, spec.machine)


def _could_take_lora(job: Train, state: State) -> bool:
    if job.is_low_rank or job.adapter or state.is_from_scratch:
        return False
    return not any(
        component.reparametrises or (component.anchors_weights and not component.anchors_low_rank)
        for component in job.components
    )


def _training_with_lora(state: State, spec: StepSpec, inputs: Inputs) -> tuple[Train, Choices]:
    method = replace(spec.entry.method, adaptations=[*spec.entry.method.adaptations, "lora"])
    job, choices = _training(state, replace(spec, entry=replace(spec.entry, method=method)), inputs)
    return replace(job, is_low_rank_for_memory=True), choices


def _with_its_way(job: Train, choices: Choices) -> tuple[Train, Choices]:
    if job.fit:
        choices = choices | {"training": Choice(job.fit["way"], job.fit["reason"])}
    return job, choices


def _training(state: State, spec: StepSpec, inputs: Inputs) -> tuple[Train, Choices]:
    entry, corpus = spec.entry, spec.corpus
    is_later_step = _is_later_step(state, spec)
    choices = given_options(entry, corpus, is_later_step)
    if entry.is_low_rank:
        for key, value in spec.defaults.with_lora.items():
            choices.setdefault(key, Choice(value, "the default with lora"))
    length = length_of(corpus, choices, spec.defaults, state.traits.objective, spec.examples)
    choices |= length.choices
    rate = learning_rate(choices, length, entry, corpus, spec.defaults, _rated_model(state, spec, inputs))
    choices["lr"] = rate.choice
    options = {key: choice.value for key, choice in choices.items() if choice.value is not None}
    options.pop("updates", None)
    options["lr"] = rate.value

    memory = state.memory if entry.has_memory else None
    teacher = _teacher(state, spec, inputs)
    if options.get("distill_share") == 0 and not memory:  # it would see nothing
        teacher = None
    terms = active_terms(_wanted_terms(state, spec), entry.terms_turned_off, is_later_step, bool(teacher))
    if not any(TERMS[name].needs_teacher for name in terms):
        teacher = None
        options.pop("distill_share", None)

    adaptations = active_adaptations(entry.method, options, is_later_step)
    components = [*(TERMS[name] for name in terms), *adaptations.values()]
    with blaming(f"methods.{entry.name}"):
        check_suited(components, state.traits, options)
        _check_length(state, options)
    keyed, bookkeeping = split_off_bookkeeping(options_in_effect(options, components, spec.defaults))
    reads_sample = rate.job_fields or any(TERMS[name].needs_own_sample for name in terms)

    job = Train(
        step=corpus.name,
        options=keyed,
        bookkeeping=bookkeeping,
        loss_terms=terms,
        adapter=StepAdapter in adaptations.values(),
        adaptations=[
            name for name, adaptation in adaptations.items() if not is_switched_on(adaptation, options)
        ],
        data=spec.data,
        data_bin=inputs.data_bin(corpus),
        model=state.model,
        teacher=teacher,
        original=state.original if any(TERMS[name].needs_original for name in terms) else None,
        sample=state.sample if reads_sample else None,
        **rate.job_fields,
        **length.job_fields,
        **_replay_fields(memory, entry),
        **_joint_fields(state, spec, inputs),
        **_component_fields(components, spec),
        **model_fields(state.traits),
    )
    shown = {key: choices.get(key, Choice(value, THE_DEFAULT)) for key, value in keyed.items()}
    return job, shown | length.choices


def _rated_model(state: State, spec: StepSpec, inputs: Inputs) -> RatedModel:
    is_held = _is_later_step(state, spec) and set(spec.entry.protecting) <= set(state.adaptations)
    if state.traits.output and not spec.defaults.later_rate_for_outputs:
        is_held = False  # the curvature is that of the language-model loss
    sample = None
    if state.sample and spec.defaults.rate_by_tolerance and not state.traits.output:
        sample = inputs.graph.job_set.folder(state.sample)
    return RatedModel(state.traits.objective, partial(inputs.width, state), is_held, sample)


def _wanted_terms(state: State, spec: StepSpec) -> dict[str, float]:
    """An embedder or a classifier is held by its output, and not by the LM head that we have given it."""
    terms = spec.entry.method.loss_terms
    if state.traits.output:
        terms = spec.defaults.output_protection | terms
    elif state.sample and spec.protects_own_sample and spec.entry.protecting:
        terms = spec.defaults.sample_protection[state.traits.objective] | terms
    for name in terms:
        if TERMS[name].needs_own_sample and not state.sample:
            raise LptError(f"{spec.entry.name}: this model writes no sample for {name}. Take that term out.")
    return terms


def _check_length(state: State, options: Options) -> None:
    positions = state.traits.positions
    if positions and options["tokens_per_sample"] > positions:
        raise LptError(f"The model takes at most {positions} tokens. Lower train.tokens_per_sample.")


def _replay_fields(memory: str | None, entry: MethodEntry) -> dict[str, Any]:
    if memory is None:
        return {}
    if entry.replay.share:
        return {"memory": memory, "replay_share": entry.replay.share}
    return {"memory": memory, "replay_every": entry.replay.every}


def _joint_fields(state: State, spec: StepSpec, inputs: Inputs) -> dict[str, Any]:
    if not spec.entry.method.joint:
        return {}
    return {
        "mixed": [state.steps[corpus.name] for corpus in spec.earlier],
        "mixed_updates": [corpus.updates for corpus in spec.earlier],
        "mixed_bins": [_mixed_bin(corpus, inputs) for corpus in spec.earlier],
    }


def _mixed_bin(corpus: StreamStep, inputs: Inputs) -> dict[str, str] | None:
    data_bin = inputs.data_bin(corpus)
    if not data_bin:
        return None
    step = {"step": corpus.name} if is_stream(Path(data_bin)) else {}
    return {"data": data_bin, **step, **corpus.reading}


# Mending


def _moved_back(stage: Stage, state: State, spec: StepSpec, inputs: Inputs) -> Stage:
    graph = inputs.graph
    training = graph.job_set.get(stage.model, Train)
    adaptations = [*training.adaptations, *(["adapter"] if training.adapter else [])]
    scorers = sorted({target.scorer for target in spec.targets})
    for name in scorers:
        graph.jobs[name] = graph.finished[name]
    job = MoveBack(
        targets=[list(target) for target in spec.targets],
        adaptations=adaptations,
        model=stage.model,
        previous=state.model,
        scorers=scorers,
        **_component_fields([ADAPTATIONS[name] for name in adaptations], spec),
        **model_fields(state.traits),
    )
    halved = [(target.data, target.metric) for target in spec.targets if target.is_halved]
    mending = Mending(stage.model, chosen_on=halved)
    return replace(stage, model=graph.add(job, stage.step), mending=mending)


# The memory


def _write_memory(state: State, spec: StepSpec, inputs: Inputs, trained: str) -> str:
    train, replay = spec.entry.train, spec.entry.replay
    policy = MEMORY_POLICIES[replay.policy]
    job = WriteMemory(
        size=replay.size,
        length=train["tokens_per_sample"],
        seed=train["seed"],
        policy=replay.policy,
        options=_options_of([policy], spec),
        data=spec.data,
        data_bin=inputs.data_bin(spec.corpus),
        memory=state.memory,
        model=trained if policy.needs_model else None,
        **_component_fields([policy], spec),
    )
    return inputs.graph.add(job, spec.corpus.name)


def _options_of(components: list[Any], spec: StepSpec) -> Options:
    """Their own alone, in their own types."""
    options = options_in_effect(spec.entry.train, components, spec.defaults)
    declared = options_of(components)
    return {name: type(declared[name].default)(options[name]) for name in declared.keys() & options.keys()}


def _component_fields(components: list[Any], spec: StepSpec) -> dict[str, Any]:
    for component in components:
        check_listed(component, spec.plugins)
    return component_fields(components, spec.plugins)
