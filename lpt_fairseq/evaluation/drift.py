"""The evaluator of how far an embedder's or a classifier's output is from the original's.

That is a share of the size of all the outputs on a step's validation set, so the whole set is its one item.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch

from lpt_fairseq.data.loading import ValidationSet
from lpt_fairseq.data.stream import Step
from lpt_fairseq.evaluation.evaluator import Evaluator
from lpt_fairseq.evaluation.metrics import OUTPUT_DRIFT
from lpt_fairseq.evaluation.model import ScoredModel
from lpt_fairseq.models.huggingface.own_output import as_in_use, own_output, squared_drift

BATCH_SIZE, BATCHES = 16, 16


@dataclass
class OutputDrift(Evaluator):
    original: ScoredModel

    metrics = (OUTPUT_DRIFT,)

    def score(self, model: ScoredModel, step: Step) -> dict[str, list[float]]:
        valid = ValidationSet(step, model.turn_to(step), model.length)
        numbers = np.arange(min(len(valid), BATCH_SIZE * BATCHES))
        outputs, originals = [], []
        for first in range(0, len(numbers), BATCH_SIZE):
            batch = valid.batch(numbers[first : first + BATCH_SIZE]).to(model.backbone.device)
            texts = as_in_use(batch, model.backbone.description, BATCH_SIZE)
            outputs.append(own_output(model.backbone, texts))
            originals.append(own_output(self.original.backbone, texts))
        return {OUTPUT_DRIFT.name: [math.sqrt(squared_drift(torch.cat(outputs), torch.cat(originals)))]}
