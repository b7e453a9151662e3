"""The evaluator of questions with known answers: does a decoder write the answer, and how likely is it?"""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import regex

from lpt_fairseq.corpora.formats.record import Record
from lpt_fairseq.errors import LptError
from lpt_fairseq.evaluation import reading
from lpt_fairseq.evaluation.evaluator import Evaluator, Shown, register_evaluator
from lpt_fairseq.evaluation.intervals import Values
from lpt_fairseq.evaluation.metrics import ACCURACY, ANSWER_LOSS, EXACT_MATCH
from lpt_fairseq.evaluation.replies import Respondent

if TYPE_CHECKING:
    from lpt_fairseq.corpora.source import Source
    from lpt_fairseq.evaluation.model import ScoredModel
    from lpt_fairseq.models.description import Traits

REPLY_TOKENS = 48  # a chat model often repeats the question before it answers
ARTICLES = ("a", "an", "the")
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"  # scripts in which each character counts as a word
_WORD = regex.compile(rf"[{_UNSPACED}]|\d+(?:\.\d+)?|[^\W\d_{_UNSPACED}]+")


@register_evaluator("questions")
class Questions(Evaluator):
    metrics = (ACCURACY, EXACT_MATCH, ANSWER_LOSS)

    @classmethod
    def check_model(cls, traits: Traits) -> None:
        if traits.objective != "clm" or traits.output:
            raise LptError(
                "Only a decoder can write answers to questions. For a masked model use the kind cloze or "
                "choices, and for an embedder retrieval."
            )

    def read(self, source: Source) -> list[Any]:
        items = []
        for record in reading.records_of(source, ("question", "answer", "answers")):
            for asked in _questions_in(record):
                items.append({"question": reading.text_in(asked, "question"), "answers": _answers(asked)})
        return items

    def describe(self, items: Any) -> list[Shown]:
        return [Shown(item["question"], " / ".join(item["answers"])) for item in items]

    def score(self, model: ScoredModel, items: Any) -> dict[str, Any]:
        respondent = Respondent(model)
        questions = [item["question"] for item in items]
        fit = respondent.fit(questions, [item["answers"][0] for item in items])
        replies = [reply.text for reply in respondent.replies(questions, REPLY_TOKENS)]

        has_answer, is_answer = [], []
        for item, reply in zip(items, replies, strict=True):
            written, answers = _words(reply), [_words(answer) for answer in item["answers"]]
            has_answer.append(100 * any(answer in written for answer in answers))
            is_answer.append(100 * (written in answers))
        return {
            ACCURACY.name: Values.of(has_answer, given=replies),
            EXACT_MATCH.name: is_answer,
            ANSWER_LOSS.name: Values(fit.nats, fit.tokens),
        }


def _questions_in(record: Record) -> Iterator[Record]:
    """A record is one question, or a document with a list of them."""
    listed = record.get("questions")
    if isinstance(listed, list) and all(isinstance(fields, dict) for fields in listed):
        yield from (record._replace(fields=fields) for fields in listed)
    else:
        yield record


def _answers(record: Record) -> list[str]:
    listed = [*reading.as_list(record.get("answer")), *reading.as_list(record.get("answers"))]
    listed += reading.numbered_columns(record, r"answer[ _]?\d+")
    answers = [reading.as_text(answer, record) for answer in listed if not reading.is_empty(answer)]
    if not answers:
        raise reading.missing(record, "answer")
    return list(dict.fromkeys(answers))


def _words(text: str) -> str:
    """Without case, punctuation or articles, as in SQuAD. Each word has a space on both sides."""
    text = regex.sub(r"(?<=\d),(?=\d{3}\b)", "", unicodedata.normalize("NFKC", text).casefold())
    words = _WORD.findall(text) or [text]
    telling = [word for word in words if word not in ARTICLES]
    return f" {' '.join(telling or words)} "
