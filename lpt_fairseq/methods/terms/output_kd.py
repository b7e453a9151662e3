"""Keeping what an embedder or a classifier is for."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from lpt_fairseq.errors import LptError
from lpt_fairseq.methods.component import StepContext
from lpt_fairseq.methods.option import Option
from lpt_fairseq.methods.passes import Passes
from lpt_fairseq.methods.registry import register_term
from lpt_fairseq.methods.term import ORIGINAL_MODEL, Term
from lpt_fairseq.models.description import Traits


@register_term("output_kd")
class OutputKD(Term):
    """The squared drift of the model's embeddings or scores from the original's, on unmasked text."""

    needs_teacher = False  # it imitates the published model at every step, so that drifts don't add up
    needs_original = True

    output_kd_examples = Option(16, "how many examples of a micro-batch are compared", above=0)
    original_model = ORIGINAL_MODEL

    @classmethod
    def check_model(cls, traits: Traits, options: Mapping[str, Any]) -> None:
        if not traits.output:
            raise LptError(
                "output_kd keeps an embedder's or a classifier's output. For this model, use logit_kd."
            )

    def before_training(self, step: StepContext) -> None:
        self.original = step.load_original(self.original_model)

    def __call__(self, passes: Passes) -> Tensor:
        from lpt_fairseq.models.huggingface.own_output import as_in_use, own_output, squared_drift

        model = passes.model
        texts = as_in_use(passes.batch, model.description, self.output_kd_examples)
        with torch.no_grad():
            original = own_output(self.original, texts)
        return squared_drift(own_output(model, texts), original) * passes.masked_tokens
