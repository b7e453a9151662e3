"""The replay memory: copies of unmasked examples, in equal shares from every time step so far.

A memory is a folder with memory.json and one shard for each step. A step's examples are stored in the
order in which they were chosen, and when its share shrinks, the first ones stay.
"""

import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lpt_fairseq.data import rng
from lpt_fairseq.data.examples import ShardExamples, count_in_shard
from lpt_fairseq.data.shards import Shard, is_whole, shard_files, write_shard
from lpt_fairseq.data.stream import Step
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import read_json, replacing, write_json

FORMAT = 1


@dataclass(frozen=True)
class Memory:
    folder: Path
    dictionary: str  # its digest
    shards: dict[str, Shard]  # by step, oldest first; an item is an example less its `<s>`

    @classmethod
    def read(cls, folder: Path) -> "Memory":
        if not (folder / "memory.json").is_file():
            raise LptError(f"{folder} is not a replay memory. Name a folder that --write-memory wrote.")
        record = read_json(folder / "memory.json", FORMAT)
        shards = {name: Shard.at(folder / prefix) for name, prefix in record["steps"]}
        return cls(folder, record["dictionary"], shards)

    def __len__(self) -> int:
        return sum(shard.documents for shard in self.shards.values())

    def check_dictionary(self, vocabulary: Vocabulary, path: Path) -> None:
        if self.dictionary != vocabulary.digest:
            raise LptError(
                f"The memory {self.folder} was made with another dictionary than {path}. "
                "Use a memory from this stream."
            )

    def examples(self, length: int) -> "MemoryExamples":
        return MemoryExamples([ShardExamples(shard, "document", length) for shard in self.shards.values()])


class MemoryExamples:
    """All of a memory's examples by number."""

    def __init__(self, parts: list[ShardExamples]) -> None:
        self.parts = parts
        self.starts = np.cumsum([0, *map(len, parts)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, number: int) -> np.ndarray:
        part = int(np.searchsorted(self.starts, number, side="right")) - 1
        return self.parts[part][number - self.starts[part]]


class StepExamples:
    """A step's training examples, numbered through all its shards."""

    def __init__(self, step: Step, length: int, key: int) -> None:
        self.step, self.length, self.key = step, length, key
        counts = [count_in_shard(shard, step.examples, length) for shard in step.train]
        self.starts = np.cumsum([0, *counts])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def sample(self, count: int) -> np.ndarray:
        """Distinct numbers. Every prefix of them is a uniform sample too."""
        return rng.sample(self.key, len(self), count)

    def read(self, numbers: np.ndarray) -> list[np.ndarray]:
        """The examples in the order asked for. Each shard is opened once."""
        shard_of = np.searchsorted(self.starts, numbers, side="right") - 1
        found = {}
        for shard in np.unique(shard_of):
            examples = ShardExamples(self.step.train[shard], self.step.examples, self.length)
            for number in numbers[shard_of == shard]:
                found[number] = examples[number - self.starts[shard]].astype(np.int32)
        return [found[number] for number in numbers]


def equal_shares(available: list[int], size: int) -> list[int]:
    """Split `size` evenly. What a small corpus can't fill goes to the others."""
    shares = [0] * len(available)
    for served, index in enumerate(np.argsort(available, kind="stable")):
        even_share = (size - sum(shares)) // (len(available) - served)
        shares[index] = min(available[index], even_share)
    return shares


def write_memory(
    out: Path,
    step: Step,
    *,
    previous: Path | None,
    length: int,
    size: int,
    seed: int,
    choose: Callable[[StepExamples, int], np.ndarray] = StepExamples.sample,
) -> Memory:
    """Write the memory as it is after `step`. It reads that step's shards and the previous memory only."""
    vocabulary = Vocabulary.read(step.dictionary)
    earlier = check_new_memory(out, step, previous)
    candidates = StepExamples(step, length, rng.key("memory", seed, len(earlier)))
    available = [shard.documents for shard in earlier.values()]
    *earlier_shares, new_share = equal_shares([*available, len(candidates)], size)
    items = [example[1:] for example in candidates.read(choose(candidates, new_share))]

    with replacing(out) as partial:
        partial.mkdir()
        for place, (shard, share) in enumerate(zip(earlier.values(), earlier_shares, strict=True)):
            tokens, sizes = shard.open()
            sizes = sizes[:share]
            write_shard(partial / f"step{place}", tokens[: sizes.sum()], sizes, len(vocabulary))

        tokens = np.concatenate(items) if items else np.zeros(0)
        sizes = np.array([len(item) for item in items])
        write_shard(partial / f"step{len(earlier)}", tokens, sizes, len(vocabulary))

        steps = [[name, f"step{place}"] for place, name in enumerate([*earlier, step.name])]
        record = {"format": FORMAT, "dictionary": vocabulary.digest, "steps": steps}
        write_json(partial / "memory.json", record)
    return Memory.read(out)


def memory_of(
    steps: Sequence[Step], out: Path, scratch: Path, *, length: int, size: int, seed: int
) -> Memory:
    """The memory that training on these steps in turn would have left."""
    if not steps:
        raise LptError("There is no step to sample. Name a stream that has one, or a data-bin.")
    previous = None
    for place, step in enumerate(steps):
        if not step.train:
            raise LptError(f"{step.folder} has no training shard. Leave it out.")
        if step.name in [earlier.name for earlier in steps[:place]]:
            raise LptError(f"Two of the corpora are named {step.name!r}. Name each once.")
        folder = out if place == len(steps) - 1 else scratch / str(place)
        memory = write_memory(folder, step, previous=previous, length=length, size=size, seed=seed)
        previous = folder
    return memory


def check_new_memory(out: Path, step: Step, previous: Path | None) -> dict[str, Shard]:
    """Check that `out` can be written as `previous` plus `step`. Return the previous memory's shards."""
    earlier: dict[str, Shard] = {}
    if previous is not None:
        memory = Memory.read(previous)
        memory.check_dictionary(Vocabulary.read(step.dictionary), step.dictionary)
        earlier = memory.shards
        if out.resolve() == previous.resolve():
            raise LptError(f"The new memory would replace the one being replayed, {out}. Name a new folder.")
    if step.name in earlier:
        raise LptError(f"The memory {previous} already has a step {step.name!r}. Give this one another name.")
    is_taken = out.exists() and (out.is_file() or any(out.iterdir()))
    if is_taken and not (out / "memory.json").is_file():
        raise LptError(f"{out} exists and is not a replay memory. Name a new folder.")
    return earlier


def step_names(folder: Path) -> list[str]:
    """None where there is no memory."""
    return list(_prefixes(folder)) if (folder / "memory.json").is_file() else []


def holds_step(folder: Path, name: str) -> bool:
    """Whether a memory has any of a step's text. A damaged shard may."""
    prefix = _prefixes(folder).get(name)
    if prefix is None:
        return False
    tokens_file, _ = shard_files(folder / prefix)
    return not is_whole(folder / prefix) or tokens_file.stat().st_size > 0


def damaged_steps(folder: Path) -> list[str]:
    """Those whose shard can't be read, as far as the memory's own record can."""
    damaged = []
    with suppress(LptError):
        for name, prefix in _prefixes(folder).items():
            if not is_whole(folder / prefix):
                damaged.append(name)
    return damaged


def forget_step(folder: Path, name: str) -> None:
    """Empty one step's share. The next memory gives its room to the other steps."""
    prefix = _prefixes(folder)[name]
    with replacing(folder) as partial:
        shutil.copytree(folder, partial, ignore=shutil.ignore_patterns(f"{prefix}.*"))
        write_shard(partial / prefix, np.zeros(0), np.zeros(0), vocabulary_size=0)


def _prefixes(folder: Path) -> dict[str, str]:
    """The name of each step's shard."""
    return dict(read_json(folder / "memory.json", FORMAT)["steps"])
