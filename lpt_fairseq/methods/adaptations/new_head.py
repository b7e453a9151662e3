"""Fitting the LM head that import has attached to a model without one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from lpt_fairseq.errors import LptError
from lpt_fairseq.methods.adaptation import Adaptation
from lpt_fairseq.methods.registry import register_adaptation
from lpt_fairseq.models.description import Description, Traits

if TYPE_CHECKING:
    from lpt_fairseq.models.backbone import Backbone


@register_adaptation("new_head")
class NewHead(Adaptation):
    """Trains a new LM head alone, so that a random head's gradients never reach the body."""

    can_be_sharded = True

    @classmethod
    def check_model(cls, traits: Traits, options: Mapping[str, Any]) -> None:
        if not traits.output:
            raise LptError("This model came with its LM head, so there is no new_head to fit.")

    def describe(self, description: Description) -> Description:
        if description.published is None:
            return description
        return replace(description, published=replace(description.published, needs_head=False))

    def prepare_model(self, model: Backbone) -> None:
        published = model.description.published
        for name, weight in model.named_parameters():
            weight.requires_grad_(published is not None and name in published.new_weights)
