"""A step's documents as the model will see them."""

from collections.abc import Iterator

import numpy as np

from lpt_fairseq.corpora.formats.recognising import records_in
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
