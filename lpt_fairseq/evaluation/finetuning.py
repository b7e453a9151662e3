"""The evaluator that fine-tunes a model on a labelled set, and scores it on that set's test split.

F1 is no mean over examples, so an item is one whole fine-tuning. The gate pairs them by their seeds.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from lpt_fairseq.corpora.labelled.kinds import METRICS
from lpt_fairseq.evaluation.evaluator import Evaluator
from lpt_fairseq.evaluation.metrics import TEST_SCORE
from lpt_fairseq.evaluation.model import ScoredModel
from lpt_fairseq.tasks.downstream.finetune import finetune


class FineTuning(Evaluator):
    def __init__(self, kind: str, **settings: Any) -> None:
        """The arguments are those of `finetune`."""
        self.settings = {"kind": kind, **settings}
        self.metrics = [replace(TEST_SCORE, name=name) for name in METRICS[kind]]
        self.chosen: dict[str, Any] = {}  # the best epoch of the latest fine-tuning, and its scores

    @torch.enable_grad()
    def score(self, model: ScoredModel, labelled_set: Path) -> dict[str, list[float]]:
        self.chosen = finetune(labelled_set, model.checkpoint, **self.settings)
        return {name: [value] for name, value in self.chosen["test"].items()}
