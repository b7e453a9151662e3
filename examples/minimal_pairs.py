"""An evaluator: does a decoder prefer the right sentence to a wrong one that is nearly the same?

It reads the files of BLiMP (Warstadt et al., 2020), or any CSV or JSON lines with the same two fields.
"""

from lpt_fairseq import LptError
from lpt_fairseq.extend import Evaluator, Metric, register_evaluator


@register_evaluator("minimal_pairs")
class MinimalPairs(Evaluator):
    """How often, and by how much, the good sentence of a pair is the likelier one."""

    fields = ("sentence_good", "sentence_bad")
    metrics = (
        Metric("accuracy", "points", higher_is_better=True, limit=5, digits=1),
        Metric("margin", "nats", higher_is_better=True),  # without a limit, it is reported and not judged
    )

    @classmethod
    def check_model(cls, traits):
        if traits.objective != "clm":
            raise LptError("minimal_pairs compares the probabilities of sentences, so it needs a decoder.")

    def score(self, model, items):
        good = model.losses([item["sentence_good"] for item in items]).totals
        bad = model.losses([item["sentence_bad"] for item in items]).totals
        return {"accuracy": 100 * (good < bad), "margin": bad - good}
