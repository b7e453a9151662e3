"""The second pass: one step's documents into training shards, a validation set and held-out text."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lpt_fairseq.corpora import hashes
from lpt_fairseq.corpora.spool import Spool
from lpt_fairseq.corpora.workers import Advance, parallel_map
from lpt_fairseq.data.shards import Shard, write_shard
from lpt_fairseq.data.stream import Step
from lpt_fairseq.data.tokenizers.base import Tokenizer
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError

HOLDOUT_FILE = "holdout.jsonl"
SHARD_TOKENS = 1 << 24
BATCH_BYTES = 1 << 20  # of text for one worker at a time
MAX_UNKNOWN = 0.1  # a larger share of <unk> means a tokenizer for other text

VALID_SHARE = 0.05  # of the documents, at most
VALID_TOKENS = (50_000, 500_000)  # a thousandth of the corpus, within these bounds
VALID_DOCUMENT_TOKENS = 1024  # so that a few long papers don't make up the whole set
BYTES_PER_TOKEN = 4  # roughly; it only sizes the validation set


class StepWriter:
    """Holds the documents that have no place yet, in order of their hashes. Each method takes its share."""

    def __init__(
        self, name: str, folder: Path, spool: Spool, step: int, tokenizer: Tokenizer, others: Sequence[Step]
    ) -> None:
        self.name, self.folder, self.spool, self.tokenizer, self.others = (
            name,
            folder,
            spool,
            tokenizer,
            others,
        )
        self.skipped: Counter[str] = Counter()
        self.tokens = self.unknown = self.held_out = 0
        documents = np.flatnonzero(spool.steps == step)
        if len(spool.papers):
            taken = hashes.among(spool.papers[documents], others, hashes.PAPERS)
            self.skipped["papers of another step"] += int(taken.sum())
            documents = documents[~taken]
        hashes.write_hashes(
            folder, hashes.PAPERS, spool.papers[documents] if len(spool.papers) else spool.papers
        )
        self.documents = documents[np.unique(spool.duplicate_hashes[documents], return_index=True)[1]]
        self.duplicates = len(documents) - len(self.documents)
        self.documents = self.documents[np.argsort(spool.hashes[self.documents], kind="stable")]
        self.hashes = spool.hashes[self.documents]
        self.reserved = np.zeros(len(self.documents), bool)
        self.seen_elsewhere = hashes.among(self.hashes, others, hashes.TRAINED)

    def hold_out(self, holdout: float) -> None:
        """Set the highest hashes aside, as text, for hashtag prediction."""
        free = np.flatnonzero(~self.seen_elsewhere)
        if holdout < 1:
            chosen = free[self.hashes[free] >= (1 - holdout) * 2.0**64]
        elif holdout < len(free):
            chosen = free[-int(holdout) :]
        else:
            raise LptError(
                f"The step {self.name!r} can't hold out {holdout:,.0f} of its {len(free):,} documents "
                "and train too. Lower holdout."
            )
        self.reserved[chosen] = True
        self.held_out = len(chosen)
        with (self.folder / HOLDOUT_FILE).open("w", encoding="utf-8", newline="\n") as file:
            for text in self.spool.texts(np.sort(self.documents[chosen])):
                file.write(json.dumps({"text": text}) + "\n")

    def write_validation(self, validation_only: bool, tokens_wanted: int | None) -> Shard:
        """Take the lowest hashes, until there are enough tokens. By default that depends on the corpus."""
        candidates = np.flatnonzero(~self.reserved & ~self.seen_elsewhere)
        if not validation_only:
            candidates = candidates[: int(np.ceil(VALID_SHARE * np.count_nonzero(~self.reserved)))]
        corpus_tokens = int(self.spool.sizes[self.documents].sum(dtype=np.int64)) // BYTES_PER_TOKEN
        wanted = tokens_wanted or int(np.clip(corpus_tokens // 1000, *VALID_TOKENS))
        longest = max(VALID_DOCUMENT_TOKENS, wanted // max(len(candidates), 1))
        items: list[np.ndarray] = []
        for candidate in candidates:
            self.reserved[candidate] = True
            for ids in self.tokenizer.encode(self.spool.texts(self.documents[[candidate]])):
                items.append(ids[:longest])
                wanted -= len(items[-1])
            if wanted <= 0:
                break
        tokens, sizes = self._count(*_join(items), len(items))
        if not len(sizes):
            raise LptError(
                f"The step {self.name!r} has no document left to validate on: other steps have trained on "
                "them, or they are held out. Give it new text, or lower holdout."
            )
        if self.tokens > 10_000:  # enough to judge by, before the long work
            self.check_unknown()
        return write_shard(self.folder / "valid", tokens, sizes, len(self.tokenizer.vocabulary))

    def write_training(self, workers: int, stage: Callable[[int], Advance]) -> list[Shard]:
        """Take all the rest, in the order of the files. `stage(total)` starts the display of progress."""
        trained = ~hashes.among(self.hashes, self.others, hashes.RESERVED)
        if not trained.all():
            hashes.write_hashes(self.folder, hashes.LEFT_OUT, self.hashes[~trained])
        trained &= ~hashes.is_in(self.hashes, self.hashes[self.reserved])
        self.skipped["copies of validation or held-out text"] += int(
            np.count_nonzero(~trained & ~self.reserved)
        )
        hashes.write_hashes(self.folder, hashes.TRAINED, self.hashes[trained])
        documents = np.sort(self.documents[trained])
        ends = np.cumsum(self.spool.sizes[documents] + 32, dtype=np.int64)  # a document's own overhead
        batches = np.split(documents, np.flatnonzero(np.diff(ends // BATCH_BYTES)) + 1)
        shards: list[Shard] = []
        pending: list[tuple[np.ndarray, np.ndarray]] = []
        with parallel_map(self._tokenize, batches, workers, stage(len(documents))) as results:
            for batch, (tokens, sizes) in zip(batches, results, strict=True):
                pending.append(self._count(tokens, sizes, len(batch)))
                held = sum(len(tokens) for tokens, _ in pending)
                if held >= SHARD_TOKENS or (held and batch is batches[-1]):
                    self.check_unknown()
                    tokens, sizes = (np.concatenate(column) for column in zip(*pending, strict=True))
                    prefix = self.folder / f"train{len(shards)}"
                    shards.append(write_shard(prefix, tokens, sizes, len(self.tokenizer.vocabulary)))
                    pending.clear()
        if not shards:
            raise LptError(
                f"The step {self.name!r} has no document left to train on: of {len(self.documents):,}, some "
                "must be kept for validation. Give it more text, or cut it up (format: lines or blocks)."
            )
        return shards

    def _tokenize(self, documents: np.ndarray, advance: Advance) -> tuple[np.ndarray, np.ndarray]:
        joined = _join(self.tokenizer.encode(self.spool.texts(documents)))
        advance(len(documents))
        return joined

    def _count(self, tokens: np.ndarray, sizes: np.ndarray, documents: int) -> tuple[np.ndarray, np.ndarray]:
        self.skipped["no tokens"] += documents - len(sizes)
        self.tokens += len(tokens) - len(sizes)
        self.unknown += int(np.count_nonzero(tokens == Vocabulary.unk))
        return tokens, sizes

    def check_unknown(self) -> None:
        if self.unknown > MAX_UNKNOWN * self.tokens:
            raise LptError(
                f"{self.unknown / self.tokens:.0%} of the tokens of the step {self.name!r} are <unk>, and "
                f"the limit is {MAX_UNKNOWN:.0%}. Check that the model's tokenizer and dictionary belong "
                "together and know this language."
            )

    def finish(self) -> dict[str, Any]:
        """Record the reserved hashes, and return what was counted."""
        self.check_unknown()
        hashes.write_hashes(self.folder, hashes.RESERVED, self.hashes[self.reserved])
        return {
            "hashes": hashes.FORMAT,
            "held_out": self.held_out,
            "unknown_share": self.unknown / self.tokens,
            "duplicates": self.duplicates,
        }


def _join(documents: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The documents that have tokens, end to end and each with its `</s>`, and their sizes."""
    sizes = np.array([len(ids) for ids in documents if len(ids)], np.int64)
    tokens = np.concatenate([np.zeros(0, np.int32), *documents], dtype=np.int32)
    return np.insert(tokens, np.cumsum(sizes), Vocabulary.eos), sizes + 1
