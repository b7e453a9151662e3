"""Planning one method's training and memories, step by step.

Only what takes effect at a step goes into its job's key, so most methods share their first one.
"""

from dataclasses import dataclass
from typing import Any

from lpt_fairseq.errors import LptError
from lpt_fairseq.experiment.inputs import Inputs
from lpt_fairseq.experiment.methods import FIRST, PREVIOUS, TERMS
from lpt_fairseq.experiment.options import TRAIN_DEFAULTS, Options, split_for_key, whole
from lpt_fairseq.experiment.plan import Stage, Start
from lpt_fairseq.experiment.settings import Corpus, MethodEntry


@dataclass(frozen=True)
class Past:
    """What a step has to go on. Strings are the names of jobs."""

    model: str
    memory: str | None
    teacher: str | None
    protected: bool  # whether there is an earlier step to keep, or the user asks to keep the starting model
    mixed: list[Corpus]  # for joint training


@dataclass(frozen=True)
class StagePlanner:
    inputs: Inputs
    entry: MethodEntry
    steps: dict[str, str]  # the job that prepares each, by name
    plugins: list[str]

    def stages(self, start: Start, stream: list[Corpus]) -> list[Stage]:
        self._check(start, stream)
        entry, method = self.entry, self.entry.method
        goes_on = method.role == "continual" and not method.joint
        outside = None
        if method.teacher not in (PREVIOUS, FIRST):
            outside = self.inputs.model(method.teacher, f"methods.{entry.name}.teacher")
        model, first = start.model, start.first
        memory = start.memory if method.replay and entry.replay.size else None
        stages: list[Stage] = []
        for place, corpus in enumerate(stream):
            protected = (goes_on and bool(start.steps or stages)) or entry.protect_first_step
            own = (first if method.teacher == FIRST else None) or model
            teacher = outside or (own if protected else None)
            past = Past(model, memory, teacher, protected, stream[:place] if method.joint else [])
            trained, memory = self._train(corpus, past), self._memory(corpus, memory)
            first = first or trained
            older_teacher = first if method.teacher == FIRST and first != trained else None
            stages.append(Stage(corpus.name, self.steps[corpus.name], trained, memory, older_teacher))
            if goes_on:
                model = trained
        return stages

    def _check(self, start: Start, stream: list[Corpus]) -> None:
        name, method = self.entry.name, self.entry.method
        if method.teacher == FIRST and start.steps and not start.first:
            raise LptError(f"{name} needs the first step's model, which the run in continue_from has lost.")
        if method.joint and start.steps:
            raise LptError(f"{name} needs every step's text, so it can't be used with continue_from.")
        starts_afresh = (method.joint or method.role == "task_specific") and method.teacher in (
            PREVIOUS,
            FIRST,
        )
        looks_back = method.later_steps or any(TERMS[term].needs_teacher for term in method.loss_terms)
        if starts_afresh and looks_back and not self.entry.protect_first_step:
            raise LptError(
                f"Each step of {name} is a first step, with no teacher and no later_steps. "
                "Remove them, or set protect_first_step."
            )
        for corpus in stream if method.joint else []:
            if corpus.updates is None:
                raise LptError(f"{name} mixes the corpora by their updates. Set {corpus.where}.updates.")

    def _train(self, corpus: Corpus, past: Past) -> str:
        method, replay = self.entry.method, self.entry.replay
        train = self.entry.train | (method.later_steps if past.protected else {}) | corpus.train
        sees_nothing = train.get("distill_share") == 0 and not past.memory
        teacher = None if sees_nothing else past.teacher
        terms = {
            name: 1 if TERMS[name].waits_a_step and not past.protected else whole(weight)
            for name, weight in sorted(method.loss_terms.items())
            if teacher or not TERMS[name].needs_teacher
        }
        teacher = teacher if any(TERMS[name].needs_teacher for name in terms) else None
        options, bookkeeping = split_for_key(
            self._in_effect(train, terms, teacher, past),
            {**TRAIN_DEFAULTS, "global_batch_size": train["batch_size"]},
        )
        own_terms = {name: TERMS[name].source for name in terms if TERMS[name].source}
        settings = {
            "step": corpus.name,
            "updates": corpus.updates,
            "mixed_updates": [earlier.updates for earlier in past.mixed],
            "options": options,
            "loss_terms": terms,
            "term_sources": own_terms,
            "replay_every": replay.every if past.memory and not replay.share else None,
            "replay_share": replay.share if past.memory and replay.share else None,
            "adapter": method.adapters or None,
        }
        inputs = {"data": self.steps[corpus.name], "model": past.model, "memory": past.memory}
        inputs |= {f"mixed{place}": self.steps[earlier.name] for place, earlier in enumerate(past.mixed)}
        extras: dict[str, Any] = {"bookkeeping": bookkeeping, **self._data_bin(corpus)}
        if own_terms:
            extras["plugins"] = self.plugins
        if past.mixed:
            extras["mixed_bins"] = [self._mixed_bin(earlier) for earlier in past.mixed]
        label = [self.entry.name, corpus.name]
        return self.inputs.graph.add("train", label, settings, inputs | {"teacher": teacher}, **extras)

    def _in_effect(self, train: Options, terms: dict[str, Any], teacher: str | None, past: Past) -> Options:
        idle = {option for term in TERMS.values() for option in term.options}
        idle -= {option for name in terms for option in TERMS[name].options}
        if any(TERMS[name].source for name in terms):  # a user's term may read any of them
            idle.clear()
        if not self.entry.method.adapters:
            idle.add("adapter_reduction")
        if not teacher:
            idle.add("distill_share")
        if not past.protected or train.get("average_share", 0) == 0:
            idle |= {"average_share", "average_every"}
        return {key: value for key, value in train.items() if key not in idle}

    def _memory(self, corpus: Corpus, previous: str | None) -> str | None:
        """The last step gets one too: its shards may be gone by the time that another step is added."""
        entry = self.entry
        if not (entry.method.replay and entry.replay.size):
            return None
        length, seed = entry.train["tokens_per_sample"], entry.train["seed"]
        settings = {"size": entry.replay.size, "length": length, "seed": seed}
        inputs = {"data": self.steps[corpus.name], "memory": previous}
        return self.inputs.graph.add("memory", [corpus.name], settings, inputs, **self._data_bin(corpus))

    def _data_bin(self, corpus: Corpus) -> dict[str, str]:
        extras = self.inputs.graph.jobs[self.steps[corpus.name]].extras
        return {"data_bin": extras["data_bin"]} if corpus.data_bin else {}

    def _mixed_bin(self, corpus: Corpus) -> dict[str, str] | None:
        if not corpus.data_bin:
            return None
        return {"data": self._data_bin(corpus)["data_bin"], **corpus.reading}
