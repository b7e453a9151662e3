"""A micro-batch as tensors.

A position is an index into the flattened [examples, length] rectangle. The loader works positions out, so
that a GPU never has to wait for the host.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lpt_fairseq.data.vocabulary import Vocabulary

Sample = dict[str, Any]  # the form in which fairseq's trainer hands a batch around


@dataclass(frozen=True)
class Batch:
    tokens: Tensor  # [examples, length]: the model's input, padded on the right
    real: Tensor  # [real tokens]: the positions that aren't padding, ascending
    sentences: Tensor  # [examples]: the position whose hidden state is the example's vector
    target: Tensor  # [examples, length]: the id to predict, or `<pad>`
    slots: Tensor  # [targets]: the positions at which a prediction is made
    target_count: int  # the slots that count
    slot_weights: Tensor | None = None  # [targets]; None when each is 1
    # [examples, length]: each token's place in its document. None where there are none to keep apart.
    places: Tensor | None = None
    from_memory: int = 0  # how many of the examples are replayed; they come last
    memory: "Batch | None" = None  # those examples alone, when the batch has others too
    nth_update: int = 0  # among the updates on the stream, or among those on the memory alone
    first_example: int = 0  # how many examples the step has had before these, over all ranks
    spare_examples: int = 0  # made up to fill a fixed shape; they follow all others
    spare_tokens: int = 0  # in those

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def example_count(self) -> int:
        return len(self) - self.spare_examples

    @property
    def token_count(self) -> int:
        return len(self.real) - self.spare_tokens

    def weighted(self, values: Tensor, rows: slice = slice(None)) -> Tensor:
        """`values` [slots, ...] times their slots' weights."""
        if self.slot_weights is None:
            return values
        return values * self.slot_weights[rows].view(-1, *[1] * (values.dim() - 1))

    def mean_by_example(self, values: Tensor) -> Tensor:
        """`values` [slots] to [examples]. An example with no target gets 0."""
        owners = self.slots // self.tokens.shape[1]
        zeros = values.new_zeros(len(self))
        counts = zeros.index_add(0, owners, self.weighted(torch.ones_like(values)))
        return zeros.index_add(0, owners, self.weighted(values)) / counts.clamp(min=1)

    def with_slots(self, count: int) -> "Batch":
        """Padded to a fixed number of slots. Spare ones weigh 0 and come first: the memory's stay last."""
        spare = count - len(self.slots)
        weights = self.weighted(torch.ones_like(self.slots, dtype=torch.float32))
        return replace(
            self,
            slots=torch.cat([self.real[:1].expand(spare), self.slots]),
            slot_weights=torch.cat([weights.new_zeros(spare), weights]),
        )

    def tensors(self) -> Iterator[Tensor]:
        yield from (value for value in vars(self).values() if isinstance(value, Tensor))
        if self.memory is not None:
            yield from self.memory.tensors()

    def to(self, device: torch.device | str) -> "Batch":
        movable = {name: value for name, value in vars(self).items() if isinstance(value, Tensor | Batch)}
        moved: dict[str, Any] = {name: value.to(device) for name, value in movable.items()}
        return replace(self, **moved)

    def as_sample(self) -> Sample:
        """Stock `masked_lm`'s form, so that fairseq's own criterions can read it, and our other fields."""
        sample = {
            "net_input": {"src_tokens": self.tokens, "real": self.real},
            "target": self.target,
            "ntokens": self.token_count,
            "nsentences": self.example_count,
            "sentences": self.sentences,
            "masked": self.slots,
            "target_count": self.target_count,
            "slot_weights": self.slot_weights,
            "places": self.places,
            "from_memory": self.from_memory,
            "nth_update": self.nth_update,
            "first_example": self.first_example,
        }
        if self.memory is not None:
            sample["memory"] = self.memory.as_sample()
        return sample

    @classmethod
    def from_sample(cls, sample: Sample) -> "Batch":
        return cls(
            tokens=sample["net_input"]["src_tokens"],
            real=sample["net_input"]["real"],
            sentences=sample["sentences"],
            target=sample["target"],
            slots=sample["masked"],
            target_count=sample["target_count"],
            slot_weights=sample["slot_weights"],
            places=sample["places"],
            from_memory=sample["from_memory"],
            memory=cls.from_sample(sample["memory"]) if "memory" in sample else None,
            nth_update=sample["nth_update"],
            first_example=sample["first_example"],
            spare_examples=len(sample["target"]) - sample["nsentences"],
            spare_tokens=len(sample["net_input"]["real"]) - sample["ntokens"],
        )


def rectangle(examples: Sequence[np.ndarray]) -> np.ndarray:
    """Examples as the rows of [examples, length], padded on the right."""
    lengths = np.array([len(example) for example in examples])
    is_real = np.arange(lengths.max()) < lengths[:, None]
    tokens = np.full(is_real.shape, Vocabulary.pad, np.int64)
    tokens[is_real] = np.concatenate(examples)
    return tokens


def unpadded_positions(tokens: np.ndarray) -> Tensor:
    return torch.from_numpy(np.flatnonzero(tokens != Vocabulary.pad))


def pad(examples: Sequence[np.ndarray]) -> dict[str, Tensor]:
    """Examples as a model's `src_tokens` and `real`."""
    tokens = rectangle(examples)
    return {"src_tokens": torch.from_numpy(tokens), "real": unpadded_positions(tokens)}
