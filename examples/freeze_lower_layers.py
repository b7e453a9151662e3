"""An adaptation: after the first step, train only the upper layers.

plugins: [freeze_lower_layers.py]
methods: [frozen]
train: {frozen_layers: 1}

fairseq-train ... --plugins freeze_lower_layers.py --adaptations freeze_lower --frozen-layers 1
"""

from lpt_fairseq import LptError
from lpt_fairseq.extend import Adaptation, Method, Option, register_adaptation, register_method


@register_adaptation("freeze_lower")
class FreezeLowerLayers(Adaptation):
    """Freezes the embeddings and the lowest layers."""

    needs_earlier_step = True  # a first step has nothing to keep, and trains everything

    frozen_layers = Option(1, "how many layers above the embeddings are frozen", at_least=0)

    def prepare_model(self, model):
        if self.frozen_layers > len(model.layers):
            raise LptError(f"The model has {len(model.layers)} layers. Lower frozen_layers.")
        model.embeddings.requires_grad_(False)
        for layer in model.layers[: self.frozen_layers]:
            layer.requires_grad_(False)


register_method("frozen", Method(adaptations=["freeze_lower"]))
