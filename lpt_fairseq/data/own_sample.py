"""Text that a model has written itself. It stands in for the text that taught the model, which nobody has.

One part of it protects the model, and the other judges it, so no model is judged on what it was held to.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError

from lpt_fairseq.data import rng
from lpt_fairseq.data.batch import Batch, Sample
from lpt_fairseq.data.objectives import Objective
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import read_json, write_json

FORMAT = 1


@dataclass(frozen=True)
class Written:
    """One example: a piece of prose, or a chat."""

    tokens: list[int]  # from `<s>` on
    answer_start: int | None = None  # in a chat, the place of the first token of the model's answer


@dataclass(frozen=True)
class OwnSample:
    protecting: list[Written]
    judging: list[Written]
    end_of_turn: int | None = None  # the token, for a chat model

    def save(self, path: Path) -> None:
        write_json(path, {"format": FORMAT, **_STORED.dump_python(self)})

    @classmethod
    def load(cls, path: Path) -> "OwnSample":
        try:
            return _STORED.validate_python(read_json(path, FORMAT))
        except ValidationError:
            raise LptError(f"{path} is not a model's own sample. Name a run's sample.json.") from None

    def protecting_batches(self, objective: Objective, count: int, size: int = 1) -> Iterator[Sample]:
        """Up to `count` examples, `size` at a time."""
        numbers = range(min(count, len(self.protecting)))
        for first in numbers[::size]:
            yield batch_of(self.protecting, numbers[first : first + size], objective).as_sample()


_STORED = TypeAdapter(OwnSample)


def batch_of(examples: Sequence[Written], numbers: Sequence[int], objective: Objective) -> Batch:
    """Numbers beyond the last example go round again, and a masked model then gets other masks."""
    rows = [np.array(examples[number % len(examples)].tokens) for number in numbers]
    return objective.batch(rows, rng.bits(rng.key("mask", "own sample"), np.asarray(numbers)))
