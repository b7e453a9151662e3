"""Keeping what a model came with, on text that it wrote itself."""

import math
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from lpt_fairseq.data.own_sample import OwnSample, batch_of
from lpt_fairseq.errors import LptError
from lpt_fairseq.methods.component import StepContext
from lpt_fairseq.methods.option import Option
from lpt_fairseq.methods.passes import Passes
from lpt_fairseq.methods.registry import register_term
from lpt_fairseq.methods.term import ORIGINAL_MODEL, Term
from lpt_fairseq.models.sharding import has_shards


@register_term("sample_kd")
class SampleKD(Term):
    """KL(original, student) on the original's own writing. It is the drift that the gate judges."""

    can_be_sharded = True
    needs_teacher = False  # it imitates the starting model at every step, so that drifts don't add up
    needs_original = True
    needs_own_sample = True
    has_own_passes = True

    sample_kd_every = Option(8, "one of the sample's examples goes with so many of the step's", above=0)
    own_sample = Option("", "the sample.json that the original has written")
    original_model = ORIGINAL_MODEL

    def before_training(self, step: StepContext) -> None:
        from lpt_fairseq.models.opening import exact_objective  # imports fairseq, which planning avoids

        if not self.own_sample:
            raise LptError("sample_kd needs --own-sample: the sample.json in a run's job `write`.")
        self.examples = OwnSample.load(Path(self.own_sample)).protecting
        self.original = step.load_original(self.original_model)
        self.is_sharded = has_shards(step.model)
        self.objective = exact_objective(step.model.description)

    def __call__(self, passes: Passes) -> Tensor:
        model, every = passes.model, self.sample_kd_every
        first = passes.batch.first_example
        numbers = range(math.ceil(first / every), math.ceil((first + len(passes.batch)) / every))
        if not self.examples or not (numbers or self.is_sharded):
            return torch.zeros((), device=model.device)

        # Ranks that shard a model must all make the same passes, also one that has no example to count.
        batch = batch_of(self.examples, numbers or [0], self.objective)
        on_sample = Passes(batch, model, self.original)
        with torch.no_grad():
            log_p = on_sample.teacher.logits.log_softmax(-1)
        model.eval()  # under dropout, even the original would differ from itself
        log_q = on_sample.student.logits.log_softmax(-1)
        model.train()
        divergences = F.kl_div(log_q, log_p, log_target=True, reduction="none").sum(-1)  # [targets]

        # Each of these examples stands for `every` of the step's.
        targets_of_each = every * passes.masked_tokens / len(passes.batch) if numbers else 0
        return on_sample.batch.mean_by_example(divergences).sum() * targets_of_each
