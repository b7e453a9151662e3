"""What a model is asked to predict."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch

from lpt_fairseq.data.batch import Batch, unpadded_positions
from lpt_fairseq.data.vocabulary import Vocabulary


class Objective(ABC):
    """Turns examples, each `<s> ... </s>`, into a model's input, its targets and its sentence vectors."""

    first_target = 0  # the place in an example, `<s>` being 0, of the token that the first column predicts
    ends_documents = True  # whether their `</s>` can be a target

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary

    @abstractmethod
    def inputs_and_targets(
        self, examples: Sequence[np.ndarray], keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Both [examples, length]. A target is `<pad>` where nothing is to be predicted.

        An example's random choices come from its key alone, and not from the batch that it is in.
        """

    @abstractmethod
    def sentence_columns(self, inputs: np.ndarray) -> np.ndarray:
        """In each row, the token whose hidden state stands for the example."""

    def places(self, examples: Sequence[np.ndarray]) -> np.ndarray | None:
        """As in `Batch`."""
        return None

    def batch(self, examples: Sequence[np.ndarray], keys: np.ndarray) -> Batch:
        inputs, targets = self.inputs_and_targets(examples, keys)
        row_starts = np.arange(len(inputs)) * inputs.shape[1]
        slots = unpadded_positions(targets)
        places = self.places(examples)
        return Batch(
            tokens=torch.from_numpy(inputs),
            real=unpadded_positions(inputs),
            sentences=torch.from_numpy(row_starts + self.sentence_columns(inputs)),
            target=torch.from_numpy(targets),
            slots=slots,
            target_count=len(slots),
            places=None if places is None else torch.from_numpy(places),
        )
