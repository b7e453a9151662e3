"""The evaluator of how far a model has moved from the starting one, on the text that the starting one wrote.

That is KL(starting model, model) at each target. It estimates what the model has lost on the text that
taught it. An item is one example of the sample's judging part.
"""

from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F

from lpt_fairseq.data.objectives import Objective
from lpt_fairseq.data.own_sample import OwnSample, Written, batch_of
from lpt_fairseq.evaluation import output_drift
from lpt_fairseq.evaluation.evaluator import Evaluator
from lpt_fairseq.evaluation.intervals import Values
from lpt_fairseq.evaluation.metrics import ANSWER_DRIFT, DRIFT, END_OF_TURN, OUTPUT_DRIFT
from lpt_fairseq.evaluation.model import ScoredModel
from lpt_fairseq.methods.passes import Passes
from lpt_fairseq.models.opening import exact_objective


@dataclass(frozen=True)
class _Targets:
    """Of one example. Each array is [targets]."""

    divergences: np.ndarray
    end_chances: np.ndarray  # that the starting model ends its turn here
    end_losses: np.ndarray  # by how many nats the model is less likely to


class Drift(Evaluator):
    def __init__(self, original: ScoredModel, sample: OwnSample) -> None:
        self.original, self.sample = original, sample
        self.objective: Objective = exact_objective(original.backbone.description)
        if original.backbone.description.traits.output:  # its LM head is ours, and is no measure of it
            self.metrics = [OUTPUT_DRIFT]
        elif any(example.answer_start for example in sample.judging):
            self.metrics = [DRIFT, ANSWER_DRIFT, END_OF_TURN]
        else:
            self.metrics = [DRIFT]

    def score(self, model: ScoredModel, examples: list[Written]) -> dict[str, Values]:
        if OUTPUT_DRIFT in self.metrics:
            numbers, size = range(len(examples)), output_drift.BATCH_SIZE
            batches = (
                batch_of(examples, numbers[first : first + size], self.objective) for first in numbers[::size]
            )
            return output_drift.OutputDrift(self.original).score(model, batches)

        model.backbone.use_adapter("")  # the newest
        prose: list[_Targets] = []
        answers: list[_Targets] = []
        for number, example in enumerate(examples):
            targets = self._compare(model, examples, number)
            if example.answer_start is None:
                prose.append(targets)
            else:
                answers.append(targets)
        ends = [(targets.end_chances @ targets.end_losses, targets.end_chances.sum()) for targets in answers]
        return {
            DRIFT.name: _divergences(prose),
            ANSWER_DRIFT.name: _divergences(answers),
            END_OF_TURN.name: Values(*np.reshape(ends, (-1, 2)).T),
        }

    def _compare(self, model: ScoredModel, examples: list[Written], number: int) -> _Targets:
        """In a chat, only the answer counts."""
        passes = Passes(batch_of(examples, [number], self.objective), model.backbone, self.original.backbone)
        places = passes.batch.slots + self.objective.first_target
        counts = places >= (examples[number].answer_start or 0)
        log_p = passes.teacher.logits[counts].log_softmax(-1)
        log_q = passes.student.logits[counts].log_softmax(-1)
        divergences = F.kl_div(log_q, log_p, log_target=True, reduction="none").sum(-1)

        end = model.backbone.logit_columns(places.new_tensor(self.sample.end_of_turn or 0))
        parts = (divergences, log_p[:, end].exp(), log_p[:, end] - log_q[:, end])
        return _Targets(*(part.double().cpu().numpy() for part in parts))


def _divergences(examples: list[_Targets]) -> Values:
    totals = [targets.divergences.sum() for targets in examples]
    return Values(np.array(totals), np.array([len(targets.divergences) for targets in examples], float))
