"""An evaluator reads a set, and scores a model on it. docs/extending.md shows how to write one.

A subclass declares `metrics` and defines `score`. Once it is registered, its name is a `kind` of `evaluate`
entries and of `lpt score`, and the gate, the report and the card take all they need from its metrics.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch

from lpt_fairseq.corpora.formats.recognising import records_in
from lpt_fairseq.corpora.formats.record import Reading, Record
from lpt_fairseq.corpora.labelled.kinds import KINDS
from lpt_fairseq.errors import LptError, nearest
from lpt_fairseq.evaluation.intervals import Values
from lpt_fairseq.evaluation.metrics import DRIFT, LOSS, OBJECTIVES, Metric
from lpt_fairseq.methods.component import Component
from lpt_fairseq.methods.registry import Registry

if TYPE_CHECKING:
    from lpt_fairseq.corpora.source import Source
    from lpt_fairseq.evaluation.model import ScoredModel
    from lpt_fairseq.models.description import Traits

READING_KEYS = ("format", "encoding", "element", "sheet")  # those of a corpus that a set has too


class Evaluator(Component):
    metrics: Sequence[Metric] = ()
    fields: ClassVar[Sequence[str]] = ()  # that `read` takes from each record

    @classmethod
    def check_model(cls, traits: Traits) -> None:
        """Raise LptError if it can't score such a model. Called before any work."""

    def read(self, source: Source) -> list[Any]:
        """The set's items, as values that JSON can hold. A run reads them once, and keeps them."""
        reading = Reading(
            source.encoding, columns=tuple(self.fields), element=source.element, sheet=source.sheet
        )
        items = []
        for file in source.files:
            for record in records_in(file, source.format, reading):
                if not record.is_blank:
                    items.append({name: _field(record, name) for name in self.fields})
        return items

    def score(self, model: ScoredModel, items: Any) -> Mapping[str, Sequence[float] | np.ndarray | Values]:
        """For each metric's name, a value for each item, in the same order for every model."""
        raise NotImplementedError

    @torch.no_grad()
    def measure(self, model: ScoredModel, items: Any) -> dict[str, Values]:
        """`score`, checked."""
        scores = self.score(model, items)
        measured = {}
        for metric in self.metrics:
            given = scores.get(metric.name, [])
            values = given if isinstance(given, Values) else Values.of(given)
            if values.totals.ndim != 1 or not values.weights.any():
                raise LptError(f"{type(self).__name__}.score must give {metric.name} a value for each item.")
            if not np.isfinite(values.totals).all():
                raise LptError(f"Can't score {model.name}: its {metric.name} is not finite.")
            measured[metric.name] = values
        return measured


def _field(record: Record, name: str) -> Any:
    """A number is given as text, since a CSV file would give it so."""
    value = record.get(name)
    if value is None or not str(value).strip():
        raise LptError(f"{record.place} has no {name}. Each record of this set needs that field.")
    return value if isinstance(value, list | dict) else str(value)


# The reserved names are in the column `kind` of results.csv already.
EVALUATORS = Registry(
    Evaluator, "evaluator", prefix="evaluator ", reserved=(LOSS.name, DRIFT.name, *OBJECTIVES, *KINDS)
)
register_evaluator = EVALUATORS.register


def evaluator_of(kind: str) -> type[Evaluator]:
    if kind not in EVALUATORS:
        kinds = [LOSS.name, *EVALUATORS]
        raise LptError(
            f"There is no kind {kind!r}.{nearest(kind, kinds)} Known: {', '.join(kinds)}. "
            "For one of your own, list its file under plugins."
        )
    if not EVALUATORS[kind].metrics:
        raise LptError(f"The evaluator {kind} measures nothing. Declare its `metrics`.")
    return EVALUATORS[kind]
