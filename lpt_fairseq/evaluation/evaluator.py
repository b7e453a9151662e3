"""An evaluator reads a set, and scores a model on it. docs/extending.md shows how to write one.

A subclass declares `metrics` and defines `score`. Once it is registered, its name is a `kind` of `evaluate`
entries and of `lpt score`, and the gate, the report and the card take all they need from its metrics.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import torch

from lpt_fairseq.corpora.formats.record import Record
from lpt_fairseq.corpora.labelled.kinds import KINDS
from lpt_fairseq.errors import LptError
from lpt_fairseq.evaluation import reading
from lpt_fairseq.evaluation.intervals import Values
from lpt_fairseq.evaluation.metrics import DRIFT, LOSS, OBJECTIVES, Metric
from lpt_fairseq.methods.component import Component
from lpt_fairseq.methods.registry import Registry

if TYPE_CHECKING:
    from lpt_fairseq.corpora.source import Source
    from lpt_fairseq.evaluation.model import ScoredModel
    from lpt_fairseq.models.description import Traits

READING_KEYS = ("format", "encoding", "element", "sheet")  # those of a corpus that a set has too


class Shown(NamedTuple):
    """An item as the report's page lists it."""

    prompt: str
    answer: str = ""


class Evaluator(Component):
    metrics: Sequence[Metric] = ()
    fields: ClassVar[Sequence[str]] = ()  # that `read` takes from each record
    has_named_tasks: ClassVar[bool] = False  # then `read_task` gives a set that has no files

    @classmethod
    def check_model(cls, traits: Traits) -> None:
        """Raise LptError if it can't score such a model. Called before any work."""

    def read(self, source: Source) -> Any:
        """The set's items, as values that JSON can hold. A run reads them once, and keeps them."""
        records = reading.records_of(source, self.fields)
        return [{name: _field(record, name) for name in self.fields} for record in records]

    def read_task(self, task: str) -> Any:
        raise NotImplementedError

    def first(self, items: Any, count: int) -> Any:
        """The set, cut to so many items."""
        return items[:count]

    def describe(self, items: Any) -> list[Shown]:
        """One for each item."""
        shown = []
        for item in items:
            values = item.values() if isinstance(item, dict) else [item]
            shown.append(Shown(" / ".join(map(str, values))))
        return shown

    def metrics_for(self, items: Any) -> Sequence[Metric]:
        """For an evaluator that can't declare its `metrics`, since they depend on the set."""
        return self.metrics

    def score(self, model: ScoredModel, items: Any) -> Mapping[str, Sequence[float] | np.ndarray | Values]:
        """For each metric's name, a value for each item, in the same order for every model."""
        raise NotImplementedError

    def read_set(self, source: Source, task: str | None, max_items: int | None) -> Any:
        items = self.read(source) if task is None else self.read_task(task)
        return items if max_items is None else self.first(items, max_items)

    @torch.no_grad()
    def measure(self, model: ScoredModel, items: Any) -> dict[str, Values]:
        """`score`, checked."""
        scores = self.score(model, items)
        measured = {}
        for metric in self.metrics_for(items):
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
        raise reading.missing(record, name)
    return value if isinstance(value, list | dict) else str(value)


def check_is_language_model(traits: Traits, kind: str) -> None:
    if traits.output:
        raise LptError(
            f"{kind} needs a language model, and this one gives {traits.output}. "
            "For an embedder use the kind retrieval, and for a classifier a downstream set."
        )


# The reserved names are in the column `kind` of results.csv already.
EVALUATORS = Registry(
    Evaluator, "evaluator", prefix="evaluator ", reserved=(LOSS.name, DRIFT.name, *OBJECTIVES, *KINDS)
)
register_evaluator = EVALUATORS.register
