"""One adapter for each time step (section 4.2 of the paper)."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from lpt_fairseq.errors import LptError
from lpt_fairseq.methods.adaptation import Adaptation
from lpt_fairseq.methods.option import Option
from lpt_fairseq.methods.registry import register_adaptation
from lpt_fairseq.models.description import Description, Traits


@register_adaptation("adapter")
class StepAdapter(Adaptation):
    """Trains one adapter, and freezes all else."""

    switch = "adapter"

    adapter = Option(
        "", "the adapter to train, which is added if it is new; an experiment uses the step's name"
    )
    adapter_reduction = Option(16, "how many times narrower than the model an adapter is", at_least=1)

    @classmethod
    def check_model(cls, traits: Traits, options: Mapping[str, Any]) -> None:
        if not traits.own_encoder:
            raise LptError("Adapters are built into our own encoder, for BERT, RoBERTa and XLM-R. Use lora.")

    def describe(self, description: Description) -> Description:
        if not self.adapter:
            raise LptError("Name the adapter to train with --adapter.")
        if self.adapter in description.adapters:
            return description
        if description.adapters and description.adapter_reduction != self.adapter_reduction:
            raise LptError(
                "The model's adapters are all of one size. "
                f"Pass --adapter-reduction {description.adapter_reduction}."
            )
        adapters = (*description.adapters, self.adapter)
        return replace(description, adapters=adapters, adapter_reduction=self.adapter_reduction)

    def prepare_model(self, model: Any) -> None:
        if not hasattr(model, "train_only_adapter"):
            raise LptError("--adapter needs --arch lifelong_roberta.")
        model.train_only_adapter(self.adapter)

    @classmethod
    def move_back(cls, share: float, state: dict[str, Tensor], new_weights: dict[str, Tensor]) -> None:
        for name in new_weights:
            if ".up." in name:  # it starts at 0, and what the adapter adds is linear in it
                new_weights[name] = new_weights[name] * (1 - share)
