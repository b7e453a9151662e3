"""The training and validation data in the forms that fairseq's trainer takes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from fairseq.data import FairseqDataset
from fairseq.data.iterators import BufferedIterator, CountingIterator, EpochBatchIterating
from torch.utils.data import DataLoader

from lpt_fairseq.data import rng
from lpt_fairseq.data.batch import Batch, Sample
from lpt_fairseq.data.examples import ShardExamples
from lpt_fairseq.data.objectives import Objective
from lpt_fairseq.data.replay import ReplayMix
from lpt_fairseq.data.stream import Step
from lpt_fairseq.errors import LptError
from lpt_fairseq.preemption import loader_setup


class MicroBatches(FairseqDataset):
    """The training data. An item is a whole micro-batch, and `per_update` of them make an update."""

    def __init__(self, mix: ReplayMix, objective: Objective, size: int, per_update: int) -> None:
        self.mix = mix
        self.objective = objective
        self.batch_size = size
        self.per_update = per_update
        self.whole_batch = size * per_update
        self.reshape: Callable[[Batch], Batch] | None = None

    def numbers_in(self, epoch: int) -> range:
        updates = self.mix.updates_in(epoch, self.whole_batch)
        return range(updates.start * self.per_update, updates.stop * self.per_update)

    def __getitem__(self, number: int) -> Sample:
        update, part = divmod(number, self.per_update)
        rows = range(part * self.batch_size, (part + 1) * self.batch_size)
        drawn = self.mix.draw(update, rows, self.whole_batch)

        memory = None
        if 0 < drawn.from_memory < len(rows):  # for a teacher that sees these alone, with the same masks
            replayed = slice(-drawn.from_memory, None)
            memory = self.objective.batch(drawn.examples[replayed], drawn.mask_keys[replayed])

        batch = self.objective.batch(drawn.examples, drawn.mask_keys)
        batch = replace(batch, from_memory=drawn.from_memory, memory=memory, nth_update=drawn.nth_update)
        batch = replace(batch, first_example=number * self.batch_size)
        return (self.reshape(batch) if self.reshape else batch).as_sample()


def batches_of(
    step: Step, objective: Objective, length: int, count: int, size: int = 1, *, seed: int
) -> Iterator[Sample]:
    """The first `count` examples that training on a step with this seed meets, `size` at a time."""
    mix = ReplayMix(step, None, length=length, every=0, seed=seed)
    batches = MicroBatches(mix, objective, min(size, count), per_update=1)
    return (batches[number] for number in range(math.ceil(count / size)))


class UpdateIterator(EpochBatchIterating):
    """Hands micro-batches to the ranks in turn. fairseq's iterator would list and shuffle them all."""

    def __init__(self, batches: MicroBatches, epoch: int, rank: int, ranks: int, workers: int) -> None:
        self.batches = batches
        self.epoch = epoch
        self.rank, self.ranks = rank, ranks
        self.workers = workers
        self.update_freq = batches.per_update // ranks
        self._current: CountingIterator | None = None
        self._skip = 0  # this rank's micro-batches that a resumed epoch has had

    def _numbers(self) -> range:
        return self.batches.numbers_in(self.epoch)[self.rank :: self.ranks]

    def __len__(self) -> int:
        return len(self._numbers())

    @property
    def first_batch(self) -> Sample:
        return self.batches[self._numbers()[self._skip]]

    @property
    def next_epoch_idx(self) -> int:
        return self.epoch + 1 if self.end_of_epoch() else self.epoch

    @property
    def iterations_in_epoch(self) -> int:
        return self._skip if self._current is None else self._current.n

    def end_of_epoch(self) -> bool:
        return self._current is not None and not self._current.has_next()

    def next_epoch_itr(self, *_: Any, **__: Any) -> CountingIterator:
        self.epoch = self.next_epoch_idx
        loader: DataLoader[Sample] = DataLoader(
            self.batches,
            batch_size=None,
            sampler=self._numbers()[self._skip :],
            num_workers=self.workers,
            pin_memory=self.workers > 0,
            worker_init_fn=loader_setup(),
        )
        self._current = CountingIterator(BufferedIterator(8, loader) if self.workers else loader, self._skip)
        self._skip = 0
        return self._current

    def state_dict(self) -> dict[str, int]:
        """The place is kept in updates, so a run may resume with the whole batch split another way."""
        done = 0 if self.end_of_epoch() else self.iterations_in_epoch
        return {
            "epoch": self.next_epoch_idx,
            "iterations_in_epoch": done,
            "updates": done // self.update_freq,
        }

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.epoch = state["epoch"]
        self._skip = state.get("updates", 0) * self.update_freq


class ValidationSet(FairseqDataset):
    """A step's validation examples, with the same masks for every method, seed and batch size."""

    def __init__(self, step: Step, objective: Objective, length: int) -> None:
        if step.valid is None or step.valid.tokens <= step.valid.documents:
            raise LptError(
                f"{step.folder} has no validation set. Give fairseq-preprocess a --validpref, "
                "or train with --disable-validation."
            )
        self.examples = ShardExamples(step.valid, step.examples, length)
        self.objective = objective
        self.document_count = step.valid.documents
        self._document_ends = np.cumsum(step.valid.open()[1], dtype=np.int64)

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, number: int) -> int:
        return number

    def batches(self, size: int) -> list[np.ndarray]:
        """Examples of like length go together, to save padding."""
        order = np.argsort(self.examples.starts - self.examples.ends, kind="stable")
        return [order[start : start + size] for start in range(0, len(order), size)]

    def batch(self, numbers: np.ndarray) -> Batch:
        keys = rng.bits(rng.key("mask", "valid"), numbers)
        return self.objective.batch([self.examples[number] for number in numbers], keys)

    def documents_of_targets(self, numbers: np.ndarray, batch: Batch) -> np.ndarray:
        """The document that each target of `batch(numbers)` is in. A packed example may hold several."""
        rows, columns = np.divmod(batch.slots.numpy(), batch.tokens.shape[1])
        after_bos = columns + self.objective.first_target - 1
        places = self.examples.starts[numbers][rows] + after_bos  # in the shard
        return np.searchsorted(self._document_ends, places, side="right")

    def collater(self, numbers: Any) -> Sample:
        if not len(numbers):  # a rank with no batch left
            return {}
        return self.batch(np.asarray(numbers)).as_sample()
