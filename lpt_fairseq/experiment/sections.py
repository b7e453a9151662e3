"""The experiment file as the user wrote it, section by section. docs/experiments.md explains each key."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Annotated, Any

from pydantic import AfterValidator, Field, PlainValidator, field_validator, model_validator

from lpt_fairseq.corpora.options import CorpusOptions
from lpt_fairseq.errors import LptError, Problems, blaming
from lpt_fairseq.evaluation.evaluator import READING_KEYS
from lpt_fairseq.evaluation.kinds import evaluator_of
from lpt_fairseq.evaluation.metrics import LOSS, Metric
from lpt_fairseq.experiment.defaults import Defaults
from lpt_fairseq.experiment.downstream import DownstreamSection, FinetuneOptions
from lpt_fairseq.experiment.options import Options, read_options
from lpt_fairseq.experiment.resources import Local, Slurm
from lpt_fairseq.experiment.schema import (
    HERE,
    Amount,
    Count,
    CountOrZero,
    ListOf,
    Name,
    Number,
    Section,
    Switch,
    Text,
    Whole,
    choice_problem,
    refuse,
    validated,
)
from lpt_fairseq.methods.registry import ADAPTATIONS, MEMORY_POLICIES, TERMS
from lpt_fairseq.methods.table import METHODS, Method
from lpt_fairseq.models.description import Sizes
from lpt_fairseq.runs.records import BASE

TrainOptions = Annotated[Options, AfterValidator(partial(read_options, section="train"))]


class Scratch(Section):
    """`model` as a mapping: random weights of these sizes."""

    layers: Count = Sizes.layers
    width: Count = Sizes.width
    ffn_width: Count = Sizes.ffn_width
    heads: Count = Sizes.heads
    positions: Count = Sizes.positions
    norm_eps: Number = Sizes.norm_eps
    activation: Text = Sizes.activation
    tokenizer: Text | None = None
    vocab_size: Whole | None = None  # of a sentencepiece model trained on the first step

    @model_validator(mode="after")
    def _check(self) -> "Scratch":
        if self.width % self.heads:
            refuse("model.width must be a multiple of model.heads.")
        if (self.tokenizer is None) == (self.vocab_size is None):
            refuse("A new model needs either model.tokenizer, or model.vocab_size to train one.")
        return self

    @property
    def sizes(self) -> dict[str, Any]:
        """Those that differ from the defaults."""
        given = self.given(field.name for field in fields(Sizes))
        return {key: value for key, value in given.items() if value != getattr(Sizes, key)}


def _name_or_scratch(value: Any) -> str | Scratch:
    if isinstance(value, dict):
        return Scratch.model_validate(value)
    if type(value) not in (str, int):
        refuse(f"{HERE} should be a model's name or path, or a mapping of sizes, not {value!r:.80}.")
    return str(value)


class ContinueFrom(Section):
    run: Text
    method: Text | None = None
    step: Text | None = None
    variant: Text | None = None
    seed: Whole | None = None


class Corpus(Section, CorpusOptions):
    """What the entries of `stream` and `evaluate` share."""

    name: Name
    files: ListOf[Text] = []
    data_bin: Text | None = None

    @property
    def dotted_path(self) -> str:
        """How messages and overrides name this entry."""
        return f"evaluate.{self.name}"

    @property
    def reading(self) -> dict[str, Any]:
        return self.given(CorpusOptions.model_fields)

    @property
    def named_task(self) -> str | None:
        """What an evaluator reads in place of files."""
        return None

    @model_validator(mode="after")
    def _check(self) -> "Corpus":
        problems = Problems()
        if self.name == BASE:
            problems.messages.append(f"{HERE}: `{BASE}` stands for the starting model. Choose another name.")
        if bool(self.files) == bool(self.data_bin) and not self.named_task:
            problems.messages.append(f"{HERE} needs either `files` or `data_bin`.")
        elif self.data_bin:
            for key in self.reading.keys() - {"examples"}:
                problems.messages.append(f"{HERE}.{key} is for `files`. A data_bin is read as it is.")
        refuse(*problems.messages)
        return self


class EvaluateEntry(Corpus):
    """A corpus whose loss is scored, or the set of another evaluator."""

    kind: Text = LOSS.name
    limits: dict[str, Number] = {}  # by metric, in place of the evaluator's
    step: Text | None = None  # that it belongs to: that step should gain on it, and later ones keep that
    task: Text | None = None  # in place of files
    max_items: Count | None = None

    @property
    def is_corpus(self) -> bool:
        return self.kind == LOSS.name

    @property
    def named_task(self) -> str | None:
        if self.is_corpus or self.files or not evaluator_of(self.kind).has_named_tasks:
            return None
        return self.task or self.name

    def with_limits(self, declared: Sequence[Metric]) -> list[Metric]:
        """A limit that the user sets is exact: it makes no allowance for luck."""
        names = [metric.name for metric in declared]
        for name in self.limits:
            if problem := choice_problem(name, names, f"A metric in {self.dotted_path}.limits"):
                raise LptError(problem)
        metrics = dict(zip(names, declared, strict=True))
        for name, limit in self.limits.items():
            metrics[name] = replace(metrics[name], limit=limit, noise=0)
        return list(metrics.values())

    @field_validator("kind")
    @classmethod
    def _check_is_known(cls, kind: str) -> str:
        if kind != LOSS.name:
            problems = Problems()
            with problems.noting(), blaming(HERE):
                evaluator_of(kind)
            refuse(*problems.messages)
        return kind

    @model_validator(mode="after")
    def _check_kind(self) -> "EvaluateEntry":
        if self.is_corpus:
            if self.limits:
                refuse(f"{HERE}.limits is for other kinds. The limit of a loss is gate.max_forgetting.")
            others = self.given(["step", "task", "max_items"])
            refuse(*(f"{HERE}.{key} is for other kinds than loss. Set {HERE}.kind." for key in others))
            return self
        problems = []
        for key in self.given([*self.reading, "data_bin"]):
            if key not in READING_KEYS:
                problems.append(f"{HERE}.{key} is for the kind loss. Leave it out.")
        if self.task and not self.named_task:
            problems.append(f"{HERE}.task is for the kind harness, in place of `files`.")
        refuse(*problems)
        return self


SET_KEYS = ("questions", "choices", "cloze", "retrieval")  # a step's own sets; each key is a kind


class StreamStep(Corpus):
    """An entry of `stream`."""

    updates: Count | None = None
    lr: Amount | None = None
    warmup_updates: CountOrZero | None = None
    questions: ListOf[Text] = []
    choices: ListOf[Text] = []
    cloze: ListOf[Text] = []
    retrieval: ListOf[Text] = []

    @property
    def dotted_path(self) -> str:
        return f"stream.{self.name}"

    @property
    def train(self) -> Options:
        """For this step alone."""
        return self.given(["lr", "warmup_updates"])

    @property
    def sets(self) -> list[EvaluateEntry]:
        """The entries of `evaluate` that its keys such as `questions` stand for."""
        return [
            EvaluateEntry.model_construct(name=f"{self.name}_{kind}", kind=kind, files=files, step=self.name)
            for kind, files in self.given(SET_KEYS).items()
            if files
        ]


class ProtectedText(Corpus):
    """`protect` as a mapping: a sample of the text that the starting model should stay good at."""

    name: Name = "protect"

    @property
    def dotted_path(self) -> str:
        return "protect"


GENERATE, NONE = "generate", "none"  # `protect`: the model's own writing alone, or nothing


def _text_or_word(value: Any) -> str | ProtectedText:
    if value in (GENERATE, NONE):
        return value
    return ProtectedText.model_validate(value if isinstance(value, dict) else {"files": value})


class Replay(Section):
    size: CountOrZero = Defaults().replay["size"]
    every: Count = Defaults().replay["every"]
    share: Annotated[Amount, Field(lt=1)] = 0  # of every batch, in place of `every`
    policy: Text = "uniform"

    @field_validator("policy")
    @classmethod
    def _check_policy(cls, name: str) -> str:
        refuse(choice_problem(name, MEMORY_POLICIES))
        return name


class NewHead(Section):
    """Fitting the LM head of a model that came without one."""

    updates: Count = Defaults().new_head["updates"]
    lr: Amount = Defaults().new_head["lr"]


class OwnSampleSection(Section):
    """How many examples the starting model writes."""

    protecting: Count = Defaults().own_sample["protecting"]
    judging: Annotated[Whole, Field(ge=6)] = Defaults().own_sample["judging"]  # each half needs a chat


class GateSection(Section):
    min_gain: Number | None = None  # in nats
    max_gain: Number | None = None  # in nats
    max_forgetting: Number | None = None  # in nats
    max_drift: Number | None = None  # in nats
    max_end_of_turn: Number | None = None  # in nats
    max_output_drift: Number | None = None  # as a share of the output's size
    max_drop: Number | None = None  # in points


class MethodSection(Section):
    """An entry of `methods`: a row of the table of methods, and changes to it."""

    name: Name
    method: Text
    loss_terms: dict[str, Amount | None] = {}
    adaptations: ListOf[Text] = []
    teacher: Text | None = None
    train: TrainOptions = {}
    later_steps: TrainOptions = {}
    replay: Replay = Replay()
    protect_first_step: Switch = False  # treat the starting model as a previous step's

    @model_validator(mode="before")
    @classmethod
    def _name_and_method_default_to_each_other(cls, entry: Any) -> Any:
        if not isinstance(entry, dict):
            entry = {"name": entry}
        name, method = entry.get("name"), entry.get("method")
        return entry | {
            "name": method if name is None else name,
            "method": name if method is None else method,
        }

    @property
    def row(self) -> Method:
        return METHODS[self.method]

    def weights(self, row: Method) -> dict[str, float]:
        """Of the terms that are on."""
        given = {term: weight for term, weight in self.loss_terms.items() if weight is not None}
        return {term: weight for term, weight in (row.loss_terms | given).items() if weight}

    @model_validator(mode="after")
    def _check(self) -> "MethodSection":
        refuse(choice_problem(self.method, METHODS, f"The method of {HERE}"))
        terms = self.row.loss_terms | self.loss_terms
        adaptations = [*self.row.adaptations, *self.adaptations]
        refuse(
            *(choice_problem(term, TERMS, f"A term in {HERE}.loss_terms") for term in terms),
            *(choice_problem(name, ADAPTATIONS, f"{HERE}.adaptations") for name in adaptations),
        )

        problems = []
        has_settings = self.model_fields_set - {"name", "method"}
        if (self.name == BASE) != (self.row.role == "base") or (self.name == BASE and has_settings):
            problems.append(f"{HERE}: `{BASE}` is the starting model. It has no other name, and no settings.")
        if "replay" in self.model_fields_set and not (self.row.replay or self.row.replay_on_request):
            replaying = ", ".join(name for name, row in METHODS.items() if row.replay)
            problems.append(f"{HERE}.replay has no effect on this method. Start from one of {replaying}.")
        if (
            self.row.replay_on_request
            and self.replay.model_fields_set
            and "size" not in self.replay.model_fields_set
        ):
            problems.append(f"{HERE} keeps no memory unless you set {HERE}.replay.size.")
        if self.teacher is not None and not any(TERMS[term].needs_teacher for term in self.weights(self.row)):
            problems.append(
                f"{HERE}.teacher has no effect without a loss term that distils, such as logit_kd."
            )
        for key in self.later_steps.keys() & {"seed", "tokens_per_sample"}:
            problems.append(
                f"{HERE}.later_steps.{key} holds for all of a method's steps. Set it under `train`."
            )
        refuse(*problems)
        return self


class ExperimentFile(Section):
    """One point of the sweep."""

    model: Annotated[str | Scratch, PlainValidator(_name_or_scratch)] | None = None
    continue_from: ContinueFrom | None = None
    stream: ListOf[StreamStep] = Field([], validate_default=True)
    evaluate: ListOf[EvaluateEntry] = []
    protect: Annotated[str | ProtectedText, PlainValidator(_text_or_word)] | None = None
    own_sample: OwnSampleSection = OwnSampleSection()
    methods: ListOf[MethodSection] = []
    train: TrainOptions = {}
    replay: Replay = Replay()
    new_head: NewHead = NewHead()
    downstream: ListOf[DownstreamSection] = []
    finetune: FinetuneOptions = {}
    gate: GateSection = GateSection()
    score_matrix: Text | None = None
    sweep: Any = None  # `document` has expanded it
    local: Local = Local()
    slurm: Slurm = Slurm()
    plugins: ListOf[Text] = []

    @field_validator("stream")
    @classmethod
    def _check_present(cls, entries: list[Any]) -> list[Any]:
        if not entries:
            refuse(f"The key {HERE} is missing or empty. An experiment needs a model and a stream.")
        return entries

    @property
    def all_evaluated(self) -> list[EvaluateEntry]:
        return [*self.evaluate, *(entry for step in self.stream for entry in step.sets)]

    @model_validator(mode="after")
    def _check(self) -> "ExperimentFile":
        problems = [choice_problem(self.score_matrix or "full", ("full", "thin"), "score_matrix")]
        if (self.model is None) == (self.continue_from is None):
            problems.append(
                "An experiment starts from either `model` or `continue_from`. Set one of the two."
            )
        lists: dict[str, list[Any]] = {
            "stream and evaluate": [*self.stream, *self.all_evaluated],
            "methods": self.methods,
            "downstream": self.downstream,
        }
        if isinstance(self.protect, ProtectedText):
            lists["stream and evaluate"].append(self.protect)
        for where, entries in lists.items():
            for name, count in Counter(entry.name for entry in entries).items():
                if count > 1:
                    problems.append(f"The name {name!r} is used twice in {where}. Give each entry its own.")
        refuse(*problems)
        return self


def read_file(values: dict[str, Any], earlier_steps: Sequence[str] = ()) -> ExperimentFile:
    """Check one point of the sweep, and report all of its mistakes together."""
    stream = values.get("stream")
    entries = stream if isinstance(stream, list) else [stream]
    names = [str(entry.get("name")) for entry in entries if isinstance(entry, dict)]
    context = {
        "steps": [*earlier_steps, *names],
        "continues": values.get("continue_from") is not None,
    }
    return validated(ExperimentFile, values, context=context)
