"""The evaluator of how far an embedder's or a classifier's output is from the original's.

An item is one output: a text's embedding, or the scores of a text or of a token.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from lpt_fairseq.data.batch import Batch
from lpt_fairseq.data.loading import ValidationSet
from lpt_fairseq.data.stream import Step
from lpt_fairseq.evaluation.evaluator import Evaluator
from lpt_fairseq.evaluation.intervals import Values
from lpt_fairseq.evaluation.metrics import OUTPUT_DRIFT
from lpt_fairseq.evaluation.model import ScoredModel
from lpt_fairseq.models.huggingface.own_output import as_in_use, own_output

BATCH_SIZE, BATCHES = 16, 16


@dataclass
class OutputDrift(Evaluator):
    original: ScoredModel

    metrics = (OUTPUT_DRIFT,)

    def score(self, model: ScoredModel, batches: Iterable[Batch]) -> dict[str, Values]:
        distances, sizes = [], []
        for batch in batches:
            texts = as_in_use(batch.to(model.backbone.device), model.backbone.description, BATCH_SIZE)
            original = own_output(self.original.backbone, texts)
            distances.append((own_output(model.backbone, texts) - original).square().sum(1))
            sizes.append(original.square().sum(1).clamp(min=1e-12))
        squared_distances, squared_sizes = (torch.cat(parts).double().cpu() for parts in (distances, sizes))
        return {OUTPUT_DRIFT.name: Values(squared_distances.numpy(), squared_sizes.numpy(), are_squares=True)}


def first_batches(model: ScoredModel, step: Step) -> Iterator[Batch]:
    """Of a step's validation set."""
    valid = ValidationSet(step, model.turn_to(step), model.length)
    numbers = np.arange(min(len(valid), BATCH_SIZE * BATCHES))
    for first in numbers[::BATCH_SIZE]:
        yield valid.batch(numbers[first : first + BATCH_SIZE])
