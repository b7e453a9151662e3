"""`lpt score`: any model on any files, outside a run."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lpt_fairseq.corpora.documents import DocumentReader
from lpt_fairseq.corpora.prepare import prepare_step
from lpt_fairseq.corpora.show import decoded
from lpt_fairseq.corpora.source import Source
from lpt_fairseq.errors import LptError
from lpt_fairseq.evaluation.intervals import DocumentLosses, Interval
from lpt_fairseq.files import folder_for_text
from lpt_fairseq.models.convert.source import locate
from lpt_fairseq.runs.plan import is_run
from lpt_fairseq.runs.results import choose_checkpoint

if TYPE_CHECKING:
    from lpt_fairseq.data.stream import Step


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


@dataclass(frozen=True)
class _Scored:
    name: str
    text: Step
    objective: tuple[str, int]  # its name, and which token comes first
    losses: DocumentLosses
    nats_per_byte: float | None

    def has_targets_of(self, other: _Scored) -> bool:
        same_tokens = self.text.dictionary.read_bytes() == other.text.dictionary.read_bytes()
        return same_tokens and (self.objective, self.text.valid_digest) == (
            other.objective,
            other.text.valid_digest,
        )

    def measurement(self, **more: Any) -> Measurement:
        interval, targets = self.losses.interval(), self.losses.targets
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
    """`choice` picks one of a run's models, for `model` alone. `length` defaults to 128, if they take it."""
    DocumentReader(source)  # checks it
    paths = {"model": _find(model, choice)}
    if against is not None:
        paths["against"] = _find(against, {})

    with folder_for_text() as scratch:
        folders = [_imported(path, scratch / role) for role, path in paths.items()]
        length = length or min(128, *(positions for _, positions in folders))
        first, *others = (
            _score(name or "", folder, source, length, max_tokens)
            for name, (folder, _) in zip((model, against), folders, strict=False)
        )
        notes = _notes_on_the_text(first, max_tokens)
        if not others:
            return first.measurement(notes=notes)
        (other,) = others
        if first.has_targets_of(other):
            difference = (first.losses - other.losses).interval()
            return first.measurement(against=other.measurement(), difference=difference, notes=notes)
        return first.measurement(against=other.measurement(), notes=(*notes, _why_unpaired(first, other)))


def _find(model: str, choice: dict[str, Any]) -> Path:
    path = Path(model).expanduser()
    return choose_checkpoint(path, choice) if is_run(path) or choice else locate(model)


def _imported(path: Path, folder: Path) -> tuple[Path, int]:
    """The model folder, and the longest example that the model takes."""
    from lpt_fairseq.models.convert.importing import import_model

    description = import_model(path, folder / "model")
    if description.traits.needs_head or description.head:
        raise LptError(
            f"{path} has no language-model head, and so no loss. Score a run that started from it, "
            "which has fitted one."
        )
    return folder / "model", description.sizes.positions


def _score(name: str, folder: Path, source: Source, length: int, max_tokens: int) -> _Scored:
    from lpt_fairseq.evaluation.scorer import Scorer

    scorer = Scorer(folder / "model.pt", length, name)
    text = prepare_step(
        source, folder.with_name("stream"), "text", folder, validation_only=True, tokens=max_tokens
    )
    losses = scorer.losses(text)
    objective = scorer.model.description.traits.objective
    nats_per_byte = None
    if objective == "clm" and text.valid:
        size = sum(len(document.encode()) + 1 for document in decoded(text))
        nats_per_byte = losses.mean * text.valid.tokens / size
    return _Scored(name, text, (objective, scorer.turn_to(text).first_target), losses, nats_per_byte)


def _notes_on_the_text(scored: _Scored, max_tokens: int) -> tuple[str, ...]:
    notes = list(scored.text.info["notes"])
    if scored.text.valid and scored.text.valid.tokens >= max_tokens:
        notes.append(f"This is a sample of about {max_tokens:,} tokens. For more, raise --max-tokens.")
    if scored.losses.interval().low is None:
        notes.append("One document gives no interval. If the file holds several, set --format.")
    return tuple(notes)


def _why_unpaired(first: _Scored, other: _Scored) -> str:
    if first.nats_per_byte and other.nats_per_byte:
        return "The tokenizers differ, so losses per token can't be compared. Those per byte can, roughly."
    cause = "tokenizers" if first.objective == other.objective else "objectives"
    return (
        f"The {cause} differ, so these losses can't be compared. Each model can be compared with its own "
        "earlier versions, and the two with each other on a downstream task."
    )
