"""Batching a labelled set's windows, and gathering the model's outputs for them by example."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from fairseq.data import FairseqDataset

from lpt_fairseq.corpora.labelled.kinds import Example
from lpt_fairseq.criterions.downstream import UNKNOWN_LABEL
from lpt_fairseq.data import rng
from lpt_fairseq.data.batch import pad
from lpt_fairseq.data.tokenizers import load_tokenizer
from lpt_fairseq.data.tokenizers.base import Tokenizer
from lpt_fairseq.errors import LptError
from lpt_fairseq.models.description import Description, Head
from lpt_fairseq.tasks.downstream.windows import cut_windows

BATCHES_PER_POOL = 8  # training batches whose windows are sorted by length together


def tokenizer_of(description: Description) -> Tokenizer:
    if "dict.txt" not in description.files or len(description.files) < 2:
        raise LptError(
            "This checkpoint carries no tokenizer, so it can't read labelled text. "
            "Put the tokenizer beside it, and make a model folder with `lpt import`."
        )
    with description.tokenizer_folder() as folder:
        return load_tokenizer(folder)


class LabelledDataset(FairseqDataset):
    """A split's windows. An item is only a window's index: `collater` builds the tensors of a batch."""

    def __init__(self, split: str, examples: Sequence[Example], head: Head, tokenizer: Tokenizer) -> None:
        self.split = split
        self.examples = examples
        self.head = head
        texts = [example.text for example in examples]
        self.windows = cut_windows(texts, tokenizer, head.settings["tokens_per_sample"], head.pair_separators)
        self.lengths = np.array([len(window.tokens) for window in self.windows])

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, index: int) -> int:
        return int(index)

    def sorted_batches(self, size: int) -> list[np.ndarray]:
        return self._batches_by_length(np.arange(len(self)), size)

    def shuffled_batches(self, size: int, seed: int, epoch: int) -> list[np.ndarray]:
        """New batches in each epoch. Sorting only within small pools saves padding and keeps them mixed."""
        order = rng.permutation(rng.key("windows", seed, epoch), len(self))
        pool_size = BATCHES_PER_POOL * size
        batches = []
        for start in range(0, len(order), pool_size):
            batches += self._batches_by_length(order[start : start + pool_size], size)
        batch_order = rng.permutation(rng.key("batches", seed, epoch), len(batches))
        return [batches[index] for index in batch_order]

    def _batches_by_length(self, indices: np.ndarray, size: int) -> list[np.ndarray]:
        indices = indices[np.argsort(self.lengths[indices], kind="stable")]
        return [indices[start : start + size] for start in range(0, len(indices), size)]

    def inputs(self, indices: Sequence[int]) -> dict[str, torch.Tensor]:
        """The arguments of the model's `label_logits`."""
        windows = [self.windows[index] for index in indices]
        batch = pad([window.tokens for window in windows])
        length = batch["src_tokens"].size(1)
        # The positions that the head reads, in the flattened [batch * length] tokens.
        read = np.concatenate([row * length + window.read for row, window in enumerate(windows)])
        return {**batch, "read": torch.from_numpy(read)}

    def collater(self, indices: Any) -> dict[str, Any]:
        if not len(indices):  # a rank with no batch left
            return {}
        target = np.concatenate([self._target(index) for index in indices])
        return {
            "net_input": self.inputs(indices),
            "target": torch.from_numpy(target),
            "sample_size": self._sample_size(target),
            "ntokens": int(self.lengths[indices].sum()),
            "nsentences": len(indices),
            "split": self.split,
            "windows": list(indices),
        }

    @cached_property
    def _label_index(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.head.labels)}

    def _target(self, index: int) -> np.ndarray:
        """A label's index for each position read; or one row, of a number or of zeros and ones."""
        window = self.windows[index]
        labels = self.examples[window.example].labels
        if self.head.kind == "regression":
            return np.array([labels], np.float32)
        if self.head.kind == "multilabel":
            row = np.zeros((1, len(self.head.labels)), np.float32)
            for label in labels:
                if label in self._label_index:
                    row[0, self._label_index[label]] = 1
            return row
        labels = labels[window.first_word : window.first_word + len(window.read)]
        return np.array([self._label_index.get(label, UNKNOWN_LABEL) for label in labels], np.int64)

    def _sample_size(self, target: np.ndarray) -> int:
        """`target` is [windows, labels] or [positions read]."""
        if target.ndim == 2:
            return len(target)
        return int((target != UNKNOWN_LABEL).sum())

    def window_outputs(self, indices: Sequence[int], logits: torch.Tensor) -> dict[int, list]:
        """Each window's best label at each position read or, for multilabel and regression, its logits.

        `logits` is [positions read, labels], for all these windows end to end.
        """
        if self.head.kind in ("multilabel", "regression"):
            return dict(zip(indices, logits.float().tolist(), strict=True))
        positions_per_window = [len(self.windows[index].read) for index in indices]
        best = logits.argmax(-1).cpu().split(positions_per_window)
        return {index: labels.tolist() for index, labels in zip(indices, best, strict=True)}

    def example_outputs(self, by_window: Mapping[int, list]) -> list[list]:
        """For each example, the outputs of its windows end to end."""
        outputs: list[list] = [[] for _ in self.examples]
        for index, window in enumerate(self.windows):
            outputs[window.example] += by_window[index]
        return outputs
