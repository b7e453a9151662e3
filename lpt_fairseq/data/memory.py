"""The replay memory: copies of unmasked examples, in equal shares from every time step so far.

A memory is a folder with memory.json and one shard for each step. A step's examples are stored in
random order, so when its share shrinks, the first ones are still a uniform sample.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lpt_fairseq.data import rng
from lpt_fairseq.data.examples import ShardExamples, count_in_shard
from lpt_fairseq.data.shards import Shard, write_shard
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
        self.parts, self.ends = parts, np.cumsum([0, *map(len, parts)])

    def __len__(self) -> int:
        return int(self.ends[-1])

    def __getitem__(self, number: int) -> np.ndarray:
        part = int(np.searchsorted(self.ends, number, side="right")) - 1
        return self.parts[part][number - self.ends[part]]


def equal_shares(available: list[int], size: int) -> list[int]:
    """Split `size` evenly. What a small corpus can't fill goes to the others."""
    shares = [0] * len(available)
    for done, index in enumerate(np.argsort(available, kind="stable")):
        shares[index] = min(available[index], (size - sum(shares)) // (len(available) - done))
    return shares


def write_memory(
    out: Path, step: Step, *, previous: Path | None, length: int, size: int, seed: int
) -> Memory:
    """Write the memory as it is after `step`. It reads that step's shards and the previous memory only."""
    vocabulary = Vocabulary.read(step.dictionary)
    earlier: dict[str, Shard] = {}
    if previous is not None:
        memory = Memory.read(previous)
        memory.check_dictionary(vocabulary, step.dictionary)
        earlier = memory.shards
        if out.resolve() == previous.resolve():
            raise LptError(f"The new memory would replace the one being replayed, {out}. Name a new folder.")
    if step.name in earlier:
        raise LptError(f"The memory {previous} already has a step {step.name!r}. Give this one another name.")
    if out.exists() and not (out / "memory.json").is_file() and (out.is_file() or any(out.iterdir())):
        raise LptError(f"{out} exists and is not a replay memory. Name a new folder.")

    counts = [count_in_shard(shard, step.examples, length) for shard in step.train]
    *kept, new = equal_shares([*(shard.documents for shard in earlier.values()), sum(counts)], size)
    with replacing(out) as partial:
        partial.mkdir()
        for place, (shard, share) in enumerate(zip(earlier.values(), kept, strict=True)):
            tokens, sizes = shard.open()
            write_shard(
                partial / f"step{place}", tokens[: sizes[:share].sum()], sizes[:share], len(vocabulary)
            )
        chosen = rng.sample(rng.key("memory", seed, len(earlier)), sum(counts), new)
        items = _copy_examples(step, counts, chosen, length)
        tokens, sizes = np.concatenate(items or [np.zeros(0)]), np.array([len(item) for item in items])
        write_shard(partial / f"step{len(earlier)}", tokens, sizes, len(vocabulary))
        names = [[name, f"step{place}"] for place, name in enumerate([*earlier, step.name])]
        write_json(
            partial / "memory.json", {"format": FORMAT, "dictionary": vocabulary.digest, "steps": names}
        )
    return Memory.read(out)


def forget_step(folder: Path, name: str) -> None:
    """Empty one step's share. The next memory gives its room to the other steps."""
    prefix = Memory.read(folder).shards[name].prefix.name
    with replacing(folder) as partial:
        shutil.copytree(folder, partial, ignore=shutil.ignore_patterns(f"{prefix}.*"))
        write_shard(partial / prefix, np.zeros(0), np.zeros(0), vocabulary_size=0)


def _copy_examples(step: Step, counts: list[int], chosen: np.ndarray, length: int) -> list[np.ndarray]:
    """The chosen examples, numbered through all shards, in the order given. Each shard is opened once."""
    starts = np.cumsum([0, *counts])
    homes = np.searchsorted(starts, chosen, side="right") - 1
    items = {}
    for home in np.unique(homes):
        examples = ShardExamples(step.train[home], step.examples, length)
        for number in chosen[homes == home]:
            items[number] = examples[number - starts[home]][1:].astype(np.uint32)
    return [items[number] for number in chosen]
