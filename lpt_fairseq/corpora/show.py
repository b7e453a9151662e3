"""A step's documents as the model will see them."""

import re
from collections.abc import Iterator

import numpy as np

from lpt_fairseq.corpora.records import records_in
from lpt_fairseq.corpora.step_writer import HOLDOUT_FILE
from lpt_fairseq.data.stream import Step
from lpt_fairseq.data.tokenizers import load_tokenizer


def decoded(step: Step, split: str | None = None) -> Iterator[str]:
    """The documents of `train`, `valid` or `holdout`. Without a split, those of the first two."""
    if split == "holdout":
        if step.info.get("held_out"):
            yield from (record.get("text") for record in records_in(step.folder / HOLDOUT_FILE))
        return
    tokenizer = load_tokenizer(step.dictionary.parent)
    shards = [*step.train] if split != "valid" else []
    if step.valid and split != "train":
        shards.append(step.valid)
    for shard in shards:
        tokens, sizes = shard.open()
        for end, size in zip(np.cumsum(sizes, dtype=np.int64), sizes, strict=True):
            yield tokenizer.decode(tokens[end - size : end].tolist())


def one_line(text: str) -> str:
    """Line breaks become spaces, and the characters that would steer a terminal are spelled out."""
    return re.sub(
        r"[\0-\x08\x0e-\x1f\x7f-\x9f]", lambda c: f"\\x{ord(c[0]):02x}", " ".join(text.splitlines())
    )
