"""`lpt score`: any model on any files, outside a run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lpt_fairseq.corpora.documents import DocumentReader
from lpt_fairseq.corpora.prepare import prepare_step
from lpt_fairseq.corpora.show import decoded
from lpt_fairseq.corpora.source import Source
from lpt_fairseq.errors import LptError
from lpt_fairseq.evaluation.intervals import Interval, Values
from lpt_fairseq.evaluation.metrics import LOSS, Metric
from lpt_fairseq.files import folder_for_text
from lpt_fairseq.jobs.components import built_with
from lpt_fairseq.models.chat_template import chat_tokenizer
from lpt_fairseq.models.io.source import locate
from lpt_fairseq.runs.plan import is_run
from lpt_fairseq.runs.results import choose_checkpoint

if TYPE_CHECKING:
    from lpt_fairseq.data.stream import Step
    from lpt_fairseq.evaluation.model import ScoredModel
    from lpt_fairseq.models.description import Description

USUAL_LENGTH, CHAT_LENGTH = 128, 2048  # tokens in an example; most chats fit in the second


@dataclass(frozen=True, repr=False)
class Measurement:
    """A loss in nats per predicted token, with its 95% interval. One document gives no interval."""

    model: str
    loss: float
    low: float | None
    high: float | None
    tokens: int  # that were predicted
    documents: int
    nats_per_byte: float | None = None  # of a decoder
    against: Measurement | None = None
    difference: Interval | None = None  # this loss less the other's, on the same targets
    notes: tuple[str, ...] = ()

    def as_json(self) -> dict[str, Any]:
        record = asdict(self) | {"against": self.against and self.against.as_json()}
        record["metrics"] = {LOSS.name: asdict(Interval(self.loss, self.low, self.high))}
        return {key: value for key, value in record.items() if value is not None or key in ("low", "high")}

    def __repr__(self) -> str:
        lines = [each._line() for each in (self, self.against) if each]
        if self.difference:
            lines.append(f"Difference: {self.difference:+.4f}. Below 0, the first is better.")
        return "\n".join([*lines, *self.notes])

    def _line(self) -> str:
        per_byte = f", {self.nats_per_byte:.4f} per byte" if self.nats_per_byte else ""
        return (
            f"{self.model}: {Interval(self.loss, self.low, self.high):.4f} nats per token{per_byte}; "
            f"{self.tokens:,} tokens predicted in {self.documents:,} documents"
        )


@dataclass(frozen=True, repr=False)
class Evaluation:
    """An evaluator's metrics by name, each with its 95% interval."""

    model: str
    kind: str
    items: int
    metrics: dict[str, Interval]
    declared: Sequence[Metric]
    against: Evaluation | None = None
    difference: dict[str, Interval] | None = None  # this model's less the other's, item by item
    notes: tuple[str, ...] = ()

    def as_json(self) -> dict[str, Any]:
        record = asdict(self) | {"against": self.against and self.against.as_json()}
        return {key: value for key, value in record.items() if value is not None and key != "declared"}

    def __repr__(self) -> str:
        lines = []
        for metric in self.declared:
            lines.append(f"{metric.name} on {self.items:,} items, in {metric.unit}; {metric.direction}")
            for evaluation in filter(None, (self, self.against)):
                lines.append(f"  {evaluation.model}: {evaluation.metrics[metric.name]:.{metric.digits}f}")
            if self.difference:
                lines.append(f"  Difference: {self.difference[metric.name]:+.{metric.digits}f}")
        return "\n".join([*lines, *self.notes])


@dataclass(frozen=True)
class _Imported:
    name: str
    folder: Path
    description: Description
    scratch: Path

    def open(self, length: int = 0) -> ScoredModel:
        from lpt_fairseq.evaluation.model import ScoredModel

        return ScoredModel(self.folder / "model.pt", length, self.name)


@dataclass(frozen=True)
class _Scored:
    name: str
    text: Step
    objective: tuple[str, int, bool]  # its name, which token comes first, and whether ends are targets
    losses: Values
    nats_per_byte: float | None

    def has_targets_of(self, other: _Scored) -> bool:
        same_tokens = self.text.dictionary.read_bytes() == other.text.dictionary.read_bytes()
        return same_tokens and (self.objective, self.text.valid_digest) == (
            other.objective,
            other.text.valid_digest,
        )

    def measurement(self, **more: Any) -> Measurement:
        interval, targets = self.losses.interval(), self.losses.weights
        counts = int(targets.sum()), int((targets > 0).sum())
        return Measurement(
            self.name, interval.mean, interval.low, interval.high, *counts, self.nats_per_byte, **more
        )


def measure(
    model: str,
    source: Source,
    against: str | None,
    length: int | None,
    max_tokens: int,
    choice: dict[str, Any],
) -> Measurement:
    """`choice` picks one of a run's models, for `model` alone."""
    usual_length = CHAT_LENGTH if DocumentReader(source).starts_with_chats else USUAL_LENGTH
    with opened_models(_paths(model, against, choice)) as models:
        length = length or min(usual_length, *(imported.description.sizes.positions for imported in models))
        first, *others = (_score(imported, source, length, max_tokens) for imported in models)
        notes = _notes_on_the_text(first, max_tokens)
        if not others:
            return first.measurement(notes=notes)
        (other,) = others
        if first.has_targets_of(other):
            difference = first.losses.rise_from(other.losses)
            return first.measurement(against=other.measurement(), difference=difference, notes=notes)
        return first.measurement(against=other.measurement(), notes=(*notes, _why_unpaired(first, other)))


def evaluate(
    model: str,
    source: Source,
    against: str | None,
    kind: str,
    task: str | None,
    max_items: int | None,
    choice: dict[str, Any],
) -> Evaluation:
    """As `measure`, with another evaluator than the loss. A `task` takes the place of the source's files."""
    from lpt_fairseq.evaluation.evaluator import READING_KEYS
    from lpt_fairseq.evaluation.kinds import evaluator_of

    for key, value in vars(source).items():
        if value and key not in ("files", *READING_KEYS):
            raise LptError(f"{key} is for the kind loss. Leave it out.")
    evaluator = built_with(evaluator_of(kind), {})
    items = evaluator.read_set(source, task, max_items)
    count, metrics = len(evaluator.describe(items)), evaluator.metrics_for(items)
    if not count:
        raise LptError(f"There are no items in {task or source.files[0]}. Name a set that has some.")

    evaluations, values = [], []
    with opened_models(_paths(model, against, choice)) as models:
        for imported in models:
            evaluator.check_model(imported.description.traits)
        for imported in models:
            values.append(evaluator.measure(imported.open(), items))
            intervals = {metric.name: metric.interval(values[-1][metric.name]) for metric in metrics}
            evaluations.append(Evaluation(imported.name, kind, count, intervals, metrics))
    if against is None:
        return evaluations[0]
    difference = {name: values[0][name].rise_from(values[1][name]) for name in values[0]}
    return replace(evaluations[0], against=evaluations[1], difference=difference)


def named_task(kind: str, words: Sequence[str]) -> str | None:
    """What stands in the place of files, if it is the name of one of the evaluator's tasks."""
    from lpt_fairseq.evaluation.kinds import evaluator_of

    if evaluator_of(kind).has_named_tasks and len(words) == 1 and not Path(words[0]).suffix:
        return words[0]
    return None


def find_model(model: str, choice: dict[str, Any]) -> Path:
    path = Path(model).expanduser()
    return choose_checkpoint(path, choice) if is_run(path) or choice else locate(model)


def _paths(model: str, against: str | None, choice: dict[str, Any]) -> list[tuple[str, Path]]:
    paths = [(model, find_model(model, choice))]
    if against is not None:
        paths.append((against, find_model(against, {})))
    return paths


@contextmanager
def opened_models(paths: list[tuple[str, Path]]) -> Iterator[list[_Imported]]:
    """Each is given by its name and its path. A run's model is read in place, and any other is imported."""
    from lpt_fairseq.models.io.convert import import_model
    from lpt_fairseq.models.store import read_description

    with folder_for_text() as scratch:
        models = []
        for number, (name, path) in enumerate(paths):
            own_scratch = scratch / str(number)
            own_scratch.mkdir()
            if path.name == "model.pt" and any(map(is_run, path.parents)):
                models.append(_Imported(name, path.parent, read_description(path), own_scratch))
            else:
                folder = own_scratch / "model"
                models.append(_Imported(name, folder, import_model(path, folder), own_scratch))
        yield models


def _score(imported: _Imported, source: Source, length: int, max_tokens: int) -> _Scored:
    from lpt_fairseq.evaluation.loss import document_losses

    model, folder = imported.open(length), imported.folder
    model.check_has_loss()
    text = prepare_step(
        source,
        imported.scratch / "stream",
        "text",
        folder,
        validation_only=True,
        tokens=max_tokens,
        chat_tokenizer=chat_tokenizer,
    )
    losses = document_losses(model, text)
    objective = imported.description.traits.objective
    nats_per_byte = None
    if objective == "clm" and text.valid and not text.info.get("chats"):
        size = sum(len(document.encode()) + 1 for document in decoded(text))
        nats_per_byte = losses.mean * text.valid.tokens / size
    reading = model.turn_to(text)
    targets = (objective, reading.first_target, reading.ends_documents)
    return _Scored(model.name, text, targets, losses, nats_per_byte)


def _notes_on_the_text(scored: _Scored, max_tokens: int) -> tuple[str, ...]:
    notes = list(scored.text.info["notes"])
    if scored.text.valid and scored.text.valid.tokens >= max_tokens:
        notes.append(f"This is a sample of about {max_tokens:,} tokens. For more, raise --max-tokens.")
    if scored.losses.interval().low is None:
        notes.append("One document gives no interval. If the file holds several, set --format.")
    return tuple(notes)


def _why_unpaired(first: _Scored, other: _Scored) -> str:
    if first.nats_per_byte and other.nats_per_byte:
        return "Their targets differ, so losses per token can't be compared. Those per byte can, roughly."
    cause = "tokenizers" if first.objective == other.objective else "objectives"
    return (
        f"The {cause} differ, so these losses can't be compared. Each model can be compared with its own "
        "earlier versions, and the two with each other on a downstream task."
    )
