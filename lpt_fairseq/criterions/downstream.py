"""The `lifelong_downstream` criterion: cross-entropy, or the squared error, on a labelled set."""

import math
from typing import Any

import torch.nn.functional as F
from fairseq.criterions import FairseqCriterion
from fairseq.logging import metrics
from torch import Tensor

from lpt_fairseq.models.backbone import Backbone

UNKNOWN_LABEL = -100  # the target for a label that train doesn't have


class DownstreamCriterion(FairseqCriterion):
    """Summed over examples, or over words for tagging. fairseq divides by their number."""

    def forward(
        self, model: Backbone, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        return model(sample, loss=self._loss)

    def _loss(self, model: Backbone, sample: dict[str, Any]) -> tuple[Tensor, int, dict[str, Any]]:
        logits = model.label_logits(**sample["net_input"]).float()  # [positions read, labels]
        target = sample["target"]
        if self.task.kind == "regression":
            loss = F.mse_loss(logits, target, reduction="sum")
        elif target.is_floating_point():  # multilabel: each label is a yes or a no of its own
            loss = F.binary_cross_entropy_with_logits(logits, target, reduction="sum")
        else:
            loss = F.cross_entropy(logits, target, ignore_index=UNKNOWN_LABEL, reduction="sum")
        log = {
            "loss": loss.detach(),
            **{key: sample[key] for key in ("sample_size", "ntokens", "nsentences")},
        }
        if not model.training:
            log["logits"] = logits  # for the task's metrics
        return loss, sample["sample_size"], log

    @staticmethod
    def reduce_metrics(logs: list[dict[str, Any]]) -> None:
        """The loss is logged in base 2, like fairseq's own."""
        loss, size = (float(sum(log[key] for log in logs)) for key in ("loss", "sample_size"))
        metrics.log_scalar("loss", loss / max(size, 1) / math.log(2), size, round=4)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True
