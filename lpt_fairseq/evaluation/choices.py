"""The evaluator of multiple choice: is the right choice the one that the model finds likeliest?

A masked model is scored by pseudo-likelihood (Salazar et al. 2020): each token is masked in turn.
"""

from __future__ import annotations

import re
from string import ascii_uppercase
from typing import TYPE_CHECKING, Any

import numpy as np

from lpt_fairseq.corpora.formats.record import Record
from lpt_fairseq.errors import LptError
from lpt_fairseq.evaluation import reading
from lpt_fairseq.evaluation.evaluator import Evaluator, Shown, check_is_language_model, register_evaluator
from lpt_fairseq.evaluation.gaps import Gap, fit, tokenized
from lpt_fairseq.evaluation.intervals import Values
from lpt_fairseq.evaluation.metrics import ACCURACY, ACCURACY_BY_LENGTH, ANSWER_LOSS
from lpt_fairseq.evaluation.replies import PLAIN_PROMPT

if TYPE_CHECKING:
    from lpt_fairseq.corpora.source import Source
    from lpt_fairseq.evaluation.model import ScoredModel
    from lpt_fairseq.models.description import Traits

CHOICE_COLUMN = r"(choice|option)[ _]?(\d+|[a-z])|[a-j]"


@register_evaluator("choices")
class Choices(Evaluator):
    metrics = (ACCURACY, ACCURACY_BY_LENGTH, ANSWER_LOSS)

    @classmethod
    def check_model(cls, traits: Traits) -> None:
        check_is_language_model(traits, "choices")

    def read(self, source: Source) -> list[Any]:
        items = []
        for record in reading.records_of(source, ("question", "context", "choices", "answer")):
            choices = _choices(record)
            items.append({"prompt": _prompt(record), "choices": choices, "label": _label(record, choices)})
        return items

    def describe(self, items: Any) -> list[Shown]:
        before, after = PLAIN_PROMPT.split("{}")
        return [
            Shown(item["prompt"].removeprefix(before).removesuffix(after), item["choices"][item["label"]])
            for item in items
        ]

    def score(self, model: ScoredModel, items: Any) -> dict[str, Any]:
        gaps = [Gap(item["prompt"], f" {choice}") for item in items for choice in item["choices"]]
        fitted = fit(model, tokenized(model, gaps), one_by_one=True)
        counts = np.array([len(item["choices"]) for item in items])
        starts, labels = counts.cumsum() - counts, np.array([item["label"] for item in items])

        chosen, chosen_by_length = [], []
        for item, nats in zip(items, np.split(fitted.nats, starts[1:]), strict=True):
            chosen.append(nats.argmin())
            chosen_by_length.append(np.argmin(nats / [len(choice) for choice in item["choices"]]))
        texts = [item["choices"][number] for item, number in zip(items, chosen, strict=True)]
        return {
            ACCURACY.name: Values.of(100 * (labels == chosen), given=texts),
            ACCURACY_BY_LENGTH.name: 100 * (labels == chosen_by_length),
            ANSWER_LOSS.name: Values(fitted.nats[starts + labels], fitted.tokens[starts + labels]),
        }


def _prompt(record: Record) -> str:
    """A question, a context that the choices continue, or a question on a context."""
    if reading.find(record, "context") is None:
        return PLAIN_PROMPT.format(reading.text_in(record, "question"))
    context = reading.text_in(record, "context")
    if reading.find(record, "question") is None:
        return context
    return f"{context}\n{PLAIN_PROMPT.format(reading.text_in(record, 'question'))}"


def _cell_or_columns(record: Record) -> list[Any]:
    cell = reading.find(record, "choices", "options")
    if cell is None:
        return reading.numbered_columns(record, CHOICE_COLUMN)
    listed = reading.as_list(cell)
    return cell.split("|") if isinstance(cell, str) and len(listed) == 1 else listed


def _choices(record: Record) -> list[str]:
    listed = _cell_or_columns(record)
    while listed and reading.is_empty(listed[-1]):  # a table has as many columns as its longest row needs
        listed.pop()
    if len(listed) < 2 or any(map(reading.is_empty, listed)):
        raise LptError(
            f"{record.place} needs two choices or more, and none may be empty. Give `choices` as a list "
            "or as first|second, or use the columns A, B and so on."
        )
    return [reading.as_text(choice, record) for choice in listed]


def _label(record: Record, choices: list[str]) -> int:
    """A number in `label` is a place. In `answer` it is a place unless it is a choice, as in `"3"` or `3`."""
    written = reading.text_in(record, "label", "answer", "answerKey")
    is_number = bool(re.fullmatch(r"\d{1,9}(\.0*)?", written))
    is_no_choice = type(record.get("answer")) is int and record.get("answer") not in _cell_or_columns(record)
    is_place = reading.find(record, "label") is not None or is_no_choice
    own_letters = record.get("choices.label")  # as in ARC
    letters = own_letters if isinstance(own_letters, list) else list(ascii_uppercase[: len(choices)])

    if written in choices and not (is_number and is_place) and letters is not own_letters:
        return choices.index(written)
    if written.upper() in letters[: len(choices)]:
        return letters.index(written.upper())
    if is_number and float(written) < len(choices):
        return int(float(written))
    raise LptError(
        f"{record.place}: {written!r:.60} is none of its {len(choices)} choices. Give the right one's text, "
        "its letter, or its place counted from 0."
    )
