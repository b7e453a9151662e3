"""Planning one method's training and memories, step by step.

Only what takes effect at a step goes into its job's key, so most methods share their first one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lpt_fairseq.config.experiment import Experiment, MethodEntry
from lpt_fairseq.config.fairseq_options import TRAIN_DEFAULTS, Options, split_for_key
from lpt_fairseq.config.schema import whole_if_possible
from lpt_fairseq.config.sections import ProtectedText, StreamStep
from lpt_fairseq.data.stream import is_stream
from lpt_fairseq.errors import LptError, blaming
from lpt_fairseq.jobs.components import component_fields
from lpt_fairseq.jobs.memory import DEFAULT_POLICY, WriteMemory
from lpt_fairseq.jobs.protect import Protect
from lpt_fairseq.jobs.runs_model import model_fields
from lpt_fairseq.jobs.train import Train
from lpt_fairseq.methods.adaptation import Adaptation
from lpt_fairseq.methods.adaptations.adapter import StepAdapter
from lpt_fairseq.methods.component import Component, TrainingComponent
from lpt_fairseq.methods.registry import (
    ADAPTATIONS,
    MEMORY_POLICIES,
    TERMS,
    all_components,
    options_of,
    users_options,
)
from lpt_fairseq.methods.suitability import check_suited
from lpt_fairseq.methods.table import FIRST, OUTPUT_PROTECTION, PREVIOUS
from lpt_fairseq.methods.user_code import check_listed
from lpt_fairseq.models.description import Traits
from lpt_fairseq.planning.inputs import Inputs
from lpt_fairseq.runs.plan import Stage, Start


@dataclass(frozen=True)
class StepInputs:
    """What a step starts from. Strings are the names of jobs."""

    model: str
    memory: str | None
    teacher: str | None
    preserves_model: bool  # there is an earlier step to keep, or the user asks to keep the starting model
    rate_factor: float  # times `train.lr`
    mixed: list[StreamStep]  # the earlier corpora, for joint training


@dataclass(frozen=True)
class StagePlanner:
    inputs: Inputs
    entry: MethodEntry
    steps: dict[str, str]  # the job that prepares each, by name
    plugins: list[str]
    protect: str | ProtectedText | None
    gate: dict[str, float]

    def stages(self, start: Start, stream: list[StreamStep]) -> list[Stage]:
        self._check(start, stream)
        entry, method = self.entry, self.entry.method
        outside_teacher = None
        if method.teacher not in (PREVIOUS, FIRST):
            outside_teacher = self.inputs.model(method.teacher, f"methods.{entry.name}.teacher")

        protected = self._protected(start) if stream else None
        model, first_model = protected or start.model, start.first
        memory = start.memory if self._has_memory else None
        stages: list[Stage] = []
        for place, corpus in enumerate(stream):
            has_past = not self._starts_afresh and bool(start.steps or stages)
            preserves_model = has_past or entry.protect_first_step or protected is not None
            teacher = outside_teacher
            if teacher is None and preserves_model:
                teacher = first_model if method.teacher == FIRST and first_model else model
            mixed = stream[:place] if method.joint else []

            # A higher rate is safe only once the method's adaptations have measured what to keep.
            has_states = protected or model != start.model or set(self._protecting) <= set(start.adaptations)
            rate_factor = method.later_rate if preserves_model and has_states else 1

            inputs = StepInputs(model, memory, teacher, preserves_model, rate_factor, mixed)
            trained = self._train(corpus, start, inputs)
            if self._has_memory:  # after the last step too: its shards may be gone when another is added
                memory = self._memory(corpus, memory, trained)
            first_model = first_model or trained
            older_teacher = first_model if method.teacher == FIRST and first_model != trained else None
            data = self.steps[corpus.name]
            stages.append(Stage(corpus.name, data, trained, memory, older_teacher, entry.row_name, self.gate))
            if not self._starts_afresh:
                model = trained
        return stages

    @property
    def _starts_afresh(self) -> bool:
        """At each step, from the starting model."""
        return self.entry.method.joint or self.entry.method.role == "task_specific"

    @property
    def _has_memory(self) -> bool:
        return self.entry.method.replay and self.entry.replay.size > 0

    @property
    def _protecting(self) -> list[str]:
        """The method's adaptations that measure what to keep of a model."""
        return [name for name in self.entry.method.adaptations if ADAPTATIONS[name].takes_protect]

    def _protected(self, start: Start) -> str | None:
        """The job that gives the starting model the states of the method's adaptations, from `protect`."""
        names = self._protecting
        if not (names and self.protect):
            return None
        adaptations = [ADAPTATIONS[name] for name in names]
        job = Protect(
            adaptations=names,
            options=_own_options(adaptations, self.entry.train),
            length=self.entry.train["tokens_per_sample"],
            model=start.model,
            **self._component_fields(adaptations),
            **model_fields(start.traits),
        )
        if isinstance(self.protect, ProtectedText):
            data = self.inputs.corpus(self.protect, start.tokenizer)
            job = replace(job, data=data, data_bin=self.inputs.data_bin(self.protect))
        elif start.traits.objective != "clm":
            raise LptError("protect: only a decoder can generate its own sample. Name files of general text.")
        return self.inputs.graph.add(job)

    def _check(self, start: Start, stream: list[StreamStep]) -> None:
        name, method = self.entry.name, self.entry.method
        if method.teacher == FIRST and start.steps and not start.first:
            raise LptError(f"{name} needs the first step's model, which the run in continue_from has lost.")
        if self._starts_afresh and method.teacher in (PREVIOUS, FIRST) and not self.entry.protect_first_step:
            distils = any(TERMS[term].needs_teacher for term in method.loss_terms)
            if distils or method.later_steps:
                raise LptError(
                    f"Each step of {name} is a first step, with no teacher and no later_steps. "
                    "Remove them, or set protect_first_step."
                )
        if method.joint:
            if start.steps:
                raise LptError(f"{name} needs every step's text, so it can't be used with continue_from.")
            for corpus in stream:
                if corpus.updates is None:
                    raise LptError(
                        f"{name} mixes the corpora by their updates. Set {corpus.dotted_path}.updates."
                    )

    def _train(self, corpus: StreamStep, start: Start, inputs: StepInputs) -> str:
        method, replay = self.entry.method, self.entry.replay
        later_steps = method.later_steps if inputs.preserves_model else {}
        rate = {"lr": self.entry.train["lr"] * inputs.rate_factor}
        options = self.entry.train | rate | later_steps | corpus.train

        teacher_sees_nothing = options.get("distill_share") == 0 and not inputs.memory
        terms = self._terms(
            start, inputs.preserves_model, has_teacher=bool(inputs.teacher) and not teacher_sees_nothing
        )
        distils = any(TERMS[name].needs_teacher for name in terms)
        if not distils:
            options.pop("distill_share", None)

        adaptations = self._adaptations(options, inputs.preserves_model)
        components = [*(TERMS[name] for name in terms), *adaptations.values()]
        with blaming(f"methods.{self.entry.name}"):
            _check_model(components, start.traits, options)
        defaults = TRAIN_DEFAULTS | {"global_batch_size": options["batch_size"]}
        defaults |= {name: option.default for name, option in users_options().items()}
        keyed, bookkeeping = split_for_key(_in_effect(options, components), defaults)

        job = Train(
            step=corpus.name,
            updates=corpus.updates,
            options=keyed,
            bookkeeping=bookkeeping,
            loss_terms=terms,
            adapter=StepAdapter in adaptations.values(),
            adaptations=[name for name, each in adaptations.items() if not _is_switched_on(each, options)],
            data=self.steps[corpus.name],
            data_bin=self.inputs.data_bin(corpus),
            model=inputs.model,
            teacher=inputs.teacher if distils else None,
            original=start.original if any(TERMS[name].needs_original for name in terms) else None,
            mixed=[self.steps[earlier.name] for earlier in inputs.mixed],
            mixed_updates=[earlier.updates or 0 for earlier in inputs.mixed],
            mixed_bins=[self._mixed_bin(earlier) for earlier in inputs.mixed],
            **self._component_fields(components),
            **model_fields(start.traits),
        )
        if inputs.memory and replay.share:
            job = replace(job, memory=inputs.memory, replay_share=replay.share)
        elif inputs.memory:
            job = replace(job, memory=inputs.memory, replay_every=replay.every)
        return self.inputs.graph.add(job, self.entry.name, corpus.name)

    def _terms(self, start: Start, preserves_model: bool, has_teacher: bool) -> dict[str, float]:
        """The weights of the terms that are on in a step."""
        wanted = self.entry.method.loss_terms
        if start.traits.output:
            wanted = OUTPUT_PROTECTION | wanted
        weights: dict[str, float] = {}
        for name, weight in sorted(wanted.items()):
            if name in self.entry.terms_turned_off:
                continue
            if TERMS[name].needs_teacher and not has_teacher:
                continue
            if TERMS[name].idle_in_first_step and not preserves_model:
                weight = 1  # it has no effect here, and a fixed one lets all weights share the job
            weights[name] = whole_if_possible(weight)
        return weights

    def _adaptations(self, options: Options, preserves_model: bool) -> dict[str, type[Adaptation]]:
        """Those that are on in a step: the method's, and any that an option switches on."""
        method = self.entry.method
        chosen = {name: ADAPTATIONS[name] for name in method.adaptations}
        for name, adaptation in ADAPTATIONS.items():
            if options.get(adaptation.switch) or (method.adapters and adaptation is StepAdapter):
                chosen[name] = adaptation
        return {name: each for name, each in chosen.items() if preserves_model or not each.needs_earlier_step}

    def _memory(self, corpus: StreamStep, previous: str | None, trained: str) -> str:
        train, replay = self.entry.train, self.entry.replay
        policy = MEMORY_POLICIES[replay.policy]
        job = WriteMemory(
            size=replay.size,
            length=train["tokens_per_sample"],
            seed=train["seed"],
            policy=None if replay.policy == DEFAULT_POLICY else replay.policy,
            options=_own_options([policy], train),
            data=self.steps[corpus.name],
            data_bin=self.inputs.data_bin(corpus),
            memory=previous,
            model=trained if policy.needs_model else None,
            **self._component_fields([policy]),
        )
        return self.inputs.graph.add(job, corpus.name)

    def _component_fields(self, components: list[Any]) -> dict[str, Any]:
        for component in components:
            check_listed(component, self.plugins)
        return component_fields(components, self.plugins)

    def _mixed_bin(self, corpus: StreamStep) -> dict[str, str] | None:
        data_bin = self.inputs.data_bin(corpus)
        step = {"step": corpus.name} if data_bin and is_stream(Path(data_bin)) else {}
        return {"data": data_bin, **step, **corpus.reading} if data_bin else None


def stages_under_changing_settings(
    planner: StagePlanner, start: Start, stream: list[StreamStep], by_step: Mapping[str, Experiment]
) -> list[Stage]:
    """Each step goes on from the last, as a run would by `continue_from`."""
    stages, protected = [], None
    for corpus in stream:
        settings = by_step[corpus.name]
        entry = settings.methods[0]
        protect = settings.protect if settings.protect != protected else None  # each text is measured once
        if any(ADAPTATIONS[name].takes_protect for name in entry.method.adaptations):
            protected = settings.protect
        elif protect:
            raise LptError(f"protect has no effect on {entry.row_name}. Use laplace, or set protect=null.")
        (stage,) = replace(planner, entry=entry, protect=protect, gate=settings.gate).stages(start, [corpus])
        stages.append(stage)
        start = replace(
            start,
            model=stage.model,
            memory=stage.memory or start.memory,
            first=start.first or stage.model,
            steps=start.steps | {stage.step: stage.data},
            adaptations=list(entry.method.adaptations),
        )
    return stages


def fit_head(inputs: Inputs, experiment: Experiment, start: Start, data: str) -> str:
    """The job that trains a new LM head alone. Sweeps of the rate or the seed share it."""
    corpus = experiment.stream[0]
    shared = ("tokens_per_sample", "batch_size", "precision", "cpu")
    options = {key: value for key, value in experiment.train.items() if key in shared}
    keyed, _ = split_for_key(options | {"lr": experiment.new_head.lr}, TRAIN_DEFAULTS)
    job = Train(
        step=corpus.name,
        updates=experiment.new_head.updates,
        options=keyed,
        adaptations=["new_head"],
        data=data,
        data_bin=inputs.data_bin(corpus),
        model=start.model,
        **model_fields(start.traits),
    )
    return inputs.graph.add(job, "new_head", corpus.name)


def _check_model(components: Sequence[type[TrainingComponent]], traits: Traits, options: Options) -> None:
    check_suited(components, traits, options)
    if traits.positions and options["tokens_per_sample"] > traits.positions:
        raise LptError(f"The model takes at most {traits.positions} tokens. Lower train.tokens_per_sample.")


def _own_options(components: Sequence[type[Component]], train: Options) -> Options:
    """The options of these components that differ from their defaults, in their own types."""
    options = {}
    for name, option in options_of(components).items():
        value = train.get(name, False)
        if value is not False and value != option.default:
            options[name] = type(option.default)(value)
    return options


def _is_switched_on(adaptation: type[Adaptation], options: Options) -> bool:
    """Whether a flag of its own turns it on, so that the command need not name it."""
    return adaptation is StepAdapter or bool(options.get(adaptation.switch))


def _in_effect(options: Options, components: Sequence[type[Component]]) -> Options:
    """The options, less those of the components that are off."""
    if any(each in TERMS.values() and not each.is_built_in() for each in components):
        components = [*components, *TERMS.built_in()]  # a user's term may read any of theirs
    idle = options_of(all_components()).keys() - options_of(components).keys()
    return {key: value for key, value in options.items() if key not in idle}
