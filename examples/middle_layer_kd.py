"""A loss term with an option of its own: distil a middle layer.

plugins: [middle_layer_kd.py]
methods: [middle_layer_kd]
train: {distilled_layer: 1}

fairseq-train ... --plugins middle_layer_kd.py --loss-terms middle_layer_kd --distilled-layer 1
"""

import torch.nn.functional as F

from lpt_fairseq import LptError
from lpt_fairseq.extend import Method, Option, Term, register_method, register_term


@register_term("middle_layer_kd")
class MiddleLayerKD(Term):
    """Keeps one layer's output close to the teacher's, at every token."""

    reads_layers = True
    needs_equal_width = True

    distilled_layer = Option(0, "the layer to distil, counted from 1; 0 is the middle one", at_least=0)

    def before_training(self, step):
        depth = len(step.model.layers)
        if self.distilled_layer > depth:
            raise LptError(f"The model has {depth} layers. Lower distilled_layer.")
        self.layer = self.distilled_layer or max(1, depth // 2)

    def __call__(self, passes):
        student = passes.student.layers[self.layer]  # [tokens, width]
        teacher = passes.teacher.layers[self.layer]
        return F.mse_loss(student.float(), teacher.float()) * passes.masked_tokens


register_method("middle_layer_kd", Method(replay=True, loss_terms={"middle_layer_kd": 1}))
