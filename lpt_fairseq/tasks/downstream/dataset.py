"""Windows in batches, and a model's outputs for them back in the order of the examples."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from fairseq.data import FairseqDataset

from lpt_fairseq.corpora.labelled.kinds import Example
from lpt_fairseq.criterions.downstream import UNKNOWN_LABEL
from lpt_fairseq.data import rng
from lpt_fairseq.data.batches import pad
from lpt_fairseq.data.tokenizers import Tokenizer, load_tokenizer
from lpt_fairseq.errors import LptError
from lpt_fairseq.models.description import Description, Head
from lpt_fairseq.tasks.downstream.windows import cut_windows

POOL = 8  # training batches whose windows are sorted by length together


def tokenizer_of(description: Description) -> Tokenizer:
    if "dict.txt" not in description.files or len(description.files) < 2:
        raise LptError(
            "This checkpoint carries no tokenizer, so it can't read labelled text. "
            "Put the tokenizer beside it, and make a model folder with `lpt import`."
        )
    with TemporaryDirectory() as folder:
        description.write_files(Path(folder))
        return load_tokenizer(Path(folder))


class LabelledDataset(FairseqDataset):
    """An item is the number of a window."""

    def __init__(self, split: str, examples: Sequence[Example], head: Head, tokenizer: Tokenizer) -> None:
        self.split, self.examples, self.head = split, examples, head
        texts = [example.text for example in examples]
        self.windows = cut_windows(texts, tokenizer, head.settings["tokens_per_sample"])
        self.lengths = np.array([len(window.tokens) for window in self.windows])

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, number: int) -> int:
        return int(number)

    def sorted_batches(self, size: int) -> list[np.ndarray]:
        return self._by_length(np.arange(len(self)), size)

    def shuffled_batches(self, size: int, seed: int, epoch: int) -> list[np.ndarray]:
        """New batches in each epoch. Sorting only within small pools saves padding and keeps them mixed."""
        order = rng.permutation(rng.key("windows", seed, epoch), len(self))
        pools = (order[start : start + POOL * size] for start in range(0, len(order), POOL * size))
        batches = [batch for pool in pools for batch in self._by_length(pool, size)]
        return [batches[i] for i in rng.permutation(rng.key("batches", seed, epoch), len(batches))]

    def _by_length(self, numbers: np.ndarray, size: int) -> list[np.ndarray]:
        numbers = numbers[np.argsort(self.lengths[numbers], kind="stable")]
        return [numbers[start : start + size] for start in range(0, len(numbers), size)]

    def inputs(self, numbers: Sequence[int]) -> dict[str, torch.Tensor]:
        """The arguments of the model's `features`."""
        windows = [self.windows[number] for number in numbers]
        batch = pad([window.tokens for window in windows])
        width = batch["src_tokens"].size(1)
        read = np.concatenate([row * width + window.read for row, window in enumerate(windows)])
        return {**batch, "read": torch.from_numpy(read)}

    def collater(self, numbers: Any) -> dict[str, Any]:
        if not len(numbers):  # a rank with no batch left
            return {}
        target = np.concatenate([self._target(number) for number in numbers])
        return {
            "net_input": self.inputs(numbers),
            "target": torch.from_numpy(target),
            "sample_size": len(target) if target.ndim == 2 else int((target != UNKNOWN_LABEL).sum()),
            "ntokens": int(self.lengths[numbers].sum()),
            "nsentences": len(numbers),
            "split": self.split,
            "windows": list(numbers),
        }

    @cached_property
    def _label_index(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.head.labels)}

    def _target(self, number: int) -> np.ndarray:
        """A label's index for each position read or, for multilabel, one row of zeros and ones."""
        window = self.windows[number]
        labels = self.examples[window.example].labels
        if self.head.kind == "multilabel":
            row = np.zeros((1, len(self.head.labels)), np.float32)
            row[0, [self._label_index[label] for label in labels if label in self._label_index]] = 1
            return row
        labels = labels[window.first_word : window.first_word + len(window.read)]
        return np.array([self._label_index.get(label, UNKNOWN_LABEL) for label in labels], np.int64)

    def window_outputs(self, numbers: Sequence[int], logits: torch.Tensor) -> dict[int, list]:
        """Each window's best label at each position read or, for multilabel, its logits."""
        if self.head.kind == "multilabel":
            return dict(zip(numbers, logits.float().tolist(), strict=True))
        best = logits.argmax(-1).cpu().split([len(self.windows[number].read) for number in numbers])
        return {number: labels.tolist() for number, labels in zip(numbers, best, strict=True)}

    def example_outputs(self, by_window: Mapping[int, list]) -> list[list]:
        outputs: list[list] = [[] for _ in self.examples]
        for number, window in enumerate(self.windows):
            outputs[window.example] += by_window[number]
        return outputs
