"""The evaluator of a text with a gap: is the missing word the model's likeliest, as in LAMBADA and LAMA?"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lpt_fairseq.corpora.formats.record import Record
from lpt_fairseq.errors import LptError
from lpt_fairseq.evaluation import reading
from lpt_fairseq.evaluation.evaluator import Evaluator, Shown, check_is_language_model, register_evaluator
from lpt_fairseq.evaluation.gaps import GAP_MARK, Gap, fit, tokenized
from lpt_fairseq.evaluation.intervals import Values
from lpt_fairseq.evaluation.metrics import ACCURACY, ANSWER_LOSS

if TYPE_CHECKING:
    from lpt_fairseq.corpora.source import Source
    from lpt_fairseq.evaluation.model import ScoredModel
    from lpt_fairseq.models.description import Traits


@register_evaluator("cloze")
class Cloze(Evaluator):
    metrics = (ACCURACY, ANSWER_LOSS)

    @classmethod
    def check_model(cls, traits: Traits) -> None:
        check_is_language_model(traits, "cloze")

    def read(self, source: Source) -> list[Any]:
        return [_gap(record)._asdict() for record in reading.records_of(source, ("context", "answer"))]

    def describe(self, items: Any) -> list[Shown]:
        return [Shown(f"{item['before']}____{item['after']}", item["answer"]) for item in items]

    def score(self, model: ScoredModel, items: Any) -> dict[str, Any]:
        # With nothing after the gap, a masked model would fill it with a full stop.
        gaps = [Gap(item["before"], item["answer"], item["after"] or ".") for item in items]
        fitted = fit(model, tokenized(model, gaps))
        guesses = [model.tokenizer.decode(tokens).strip() for tokens in fitted.likeliest]
        return {
            ACCURACY.name: Values.of(100 * fitted.is_likeliest, given=guesses),
            ANSWER_LOSS.name: Values(fitted.nats, fitted.tokens),
        }


def _gap(record: Record) -> Gap:
    answer = reading.text_in(record, "answer")
    if reading.find(record, "context") is not None:
        return Gap(reading.text_in(record, "context") + " ", answer)
    parts = GAP_MARK.split(reading.text_in(record, "text"))
    if len(parts) != 2:
        raise LptError(
            f"{record.place} has {len(parts) - 1} gaps in its text. Mark one with [MASK], or name the field "
            "`context` if the answer is the next word."
        )
    return Gap(parts[0].replace("\N{NO-BREAK SPACE}", " "), answer, parts[1])
