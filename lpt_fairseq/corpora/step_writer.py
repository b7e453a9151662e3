"""The second pass: one step's documents into training shards, a validation set and held-out text."""

import json
from array import array
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lpt_fairseq.corpora import hashes
from lpt_fairseq.corpora.changes import EDITED, NEW, UNCHANGED
from lpt_fairseq.corpora.split import Split
from lpt_fairseq.corpora.spool import PARAGRAPHS
from lpt_fairseq.corpora.workers import Advance, parallel_map
from lpt_fairseq.data.shards import Shard, write_shard
from lpt_fairseq.data.tokenizers.base import Tokenizer
from lpt_fairseq.data.tokenizers.chat_template import ChatTemplate
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError

HOLDOUT_FILE = "holdout.jsonl"
SHARD_TOKENS = 1 << 24
BATCH_BYTES = 1 << 20  # of text for one worker at a time
MAX_UNKNOWN = 0.1  # a larger share of <unk> means a tokenizer for other text

VALID_TOKENS = (50_000, 500_000)  # a thousandth of the corpus, within these bounds
VALID_DOCUMENT_TOKENS = 1024  # so that a few long papers don't make up the whole set
BYTES_PER_TOKEN = 4  # roughly; it only sizes the validation set


class _Tokenized(NamedTuple):
    tokens: np.ndarray  # the documents that have any, end to end and each with its `</s>`
    sizes: np.ndarray


class _Batch(NamedTuple):
    """What a worker makes of some documents."""

    tokenized: _Tokenized
    has_text: np.ndarray  # by document; a page may have nothing new
    trained: np.ndarray  # the hashes of the documents' parts
    read: np.ndarray
    pages: Counter[str]  # by state


class StepWriter:
    """Call `hold_out`, `write_validation` and `write_training` in that order: each takes its share."""

    def __init__(
        self, name: str, folder: Path, split: Split, tokenizer: Tokenizer, template: ChatTemplate
    ) -> None:
        self.template = template
        self.has_chats = bool(split.is_chat[split.documents].any())
        self.name, self.folder, self.split, self.tokenizer = name, folder, split, tokenizer
        self.tokens = self.unknown = self.held_out = 0
        self.pages: Counter[str] = Counter()
        self._hashes = {hashes.PAPERS: split.papers, hashes.TRAINED: split.hashes[:0]}  # by kind

    def hold_out(self, holdout: float) -> None:
        """Set documents aside, as text, for hashtag prediction."""
        documents = self.split.hold_out(holdout, self.name)
        self.held_out = len(documents)
        with (self.folder / HOLDOUT_FILE).open("w", encoding="utf-8", newline="\n") as file:
            for text in self.split.spool.texts(documents):
                file.write(json.dumps({"text": text}) + "\n")

    def write_validation(self, tokens_wanted: int | None) -> Shard:
        """Take items until there are enough tokens. By default that depends on the corpus."""
        split = self.split
        candidates = split.candidates()
        corpus_tokens = int(split.spool.sizes[split.documents].sum(dtype=np.int64)) // BYTES_PER_TOKEN
        wanted = tokens_wanted or int(np.clip(corpus_tokens // 1000, *VALID_TOKENS))
        longest = max(VALID_DOCUMENT_TOKENS, wanted // max(len(candidates), 1))
        items: list[np.ndarray] = []
        for candidate in candidates:
            text = split.reserve(candidate)
            if not split.is_chat[split.documents[candidate.place]]:
                items.append(self.tokenizer.encode([text])[0][:longest])
            elif text:
                items.append(self.template.encode(text))  # whole, since its answers come last
            else:
                continue
            wanted -= len(items[-1])
            if wanted <= 0:
                break
        valid = self._count(_join(items), len(items))
        if not len(valid.sizes):
            cure = "Lower holdout." if self.held_out else "Add text, and run this again."
            raise LptError(
                f"The step {self.name!r} has no document left to validate on: that takes a new document or "
                f"paragraph, and code is never held out. {cure}"
            )
        if self.tokens > 10_000:  # enough to judge by, before the long work
            self.check_unknown()
        if split.validation_only:
            split.skipped["trained on by a step"] += int(split.is_trained_elsewhere.sum())
        self._hashes[hashes.RESERVED] = split.hashes[split.is_reserved]
        self._hashes[hashes.EXCERPTED] = split.hashes[split.is_excerpted]
        self._hashes[hashes.JUDGING] = split.judging_hashes()
        return write_shard(self.folder / "valid", *valid, len(self.tokenizer.vocabulary))

    def write_training(self, workers: int, stage: Callable[[int], Advance]) -> list[Shard]:
        """Take all the rest, in the order of the files. `stage(total)` starts the display of progress."""
        split = self.split
        is_trained = split.is_trained()
        documents = np.sort(split.documents[is_trained])
        ends = np.cumsum(split.spool.sizes[documents] + 32, dtype=np.int64)  # a document's own overhead
        batches = np.split(documents, np.flatnonzero(np.diff(ends // BATCH_BYTES)) + 1)
        shards: list[Shard] = []
        pending: list[_Tokenized] = []
        done: list[_Batch] = []
        with parallel_map(self._tokenize, batches, workers, stage(len(documents))) as results:
            for batch, result in zip(batches, results, strict=True):
                pending.append(self._count(result.tokenized, int(result.has_text.sum())))
                done.append(result._replace(tokenized=_join([])))
                held = sum(len(part.tokens) for part in pending)
                if held >= SHARD_TOKENS or (held and batch is batches[-1]):
                    shards.append(self._write_shard(f"train{len(shards)}", pending))
                    pending.clear()
        if not shards:
            raise LptError(
                f"The step {self.name!r} has no document left to train on: all that is new in it must be "
                "kept for validation. Give it more text, or cut it up (format: lines or blocks)."
            )
        self._count_pages(is_trained, done)
        self._note_hashes(is_trained, documents, done)
        return shards

    def _tokenize(self, documents: np.ndarray, advance: Advance) -> _Batch:
        texts: list[str] = []
        trained, read = array("Q"), array("Q")
        pages: Counter[str] = Counter()
        for document in self.split.training_texts(documents):
            texts.append(document.text)
            trained.extend(document.trained)
            if document.state:
                read.extend(document.read)
                pages[document.state] += 1
        encoded = []
        for text, is_chat in zip(texts, self.split.is_chat[documents].tolist(), strict=True):
            if text:
                encoded += [self.template.encode(text)] if is_chat else self.tokenizer.encode([text])
        advance(len(documents))
        has_text = np.array(list(map(bool, texts)), bool)
        return _Batch(_join(encoded), has_text, np.asarray(trained), np.asarray(read), pages)

    def _count_pages(self, is_trained: np.ndarray, batches: list[_Batch]) -> None:
        split = self.split
        is_page = split.is_page[split.documents]
        self.pages[NEW] = int((is_page & split.is_reserved).sum())
        self.pages[UNCHANGED] = int((is_page & ~split.is_reserved & ~is_trained).sum())
        for batch in batches:
            self.pages.update(batch.pages)

    def _note_hashes(self, is_trained: np.ndarray, documents: np.ndarray, batches: list[_Batch]) -> None:
        split = self.split
        has_text = np.concatenate([batch.has_text for batch in batches])
        trained = split.spool.hashes[documents[has_text]]
        left_out = [split.hashes[~is_trained & ~split.is_reserved], split.spool.hashes[documents[~has_text]]]
        parts = np.concatenate([batch.trained for batch in batches])
        self._hashes[hashes.TRAINED] = trained
        self._hashes[hashes.TRAINED_EXACTLY] = split.spool.duplicate_hashes[documents]
        self._hashes[hashes.TRAINED_PASSAGES] = np.setdiff1d(parts, trained)
        self._hashes[hashes.LEFT_OUT] = np.concatenate(left_out)
        read = np.concatenate([np.array(split.read_hashes, np.uint64), *(batch.read for batch in batches)])
        if len(read):
            self._hashes[hashes.READ] = read

    def _write_shard(self, name: str, parts: list[_Tokenized]) -> Shard:
        self.check_unknown()
        tokens = np.concatenate([part.tokens for part in parts])
        sizes = np.concatenate([part.sizes for part in parts])
        return write_shard(self.folder / name, tokens, sizes, len(self.tokenizer.vocabulary))

    def _count(self, tokenized: _Tokenized, documents: int) -> _Tokenized:
        self.split.skipped["no tokens"] += documents - len(tokenized.sizes)
        self.tokens += len(tokenized.tokens) - len(tokenized.sizes)
        self.unknown += int(np.count_nonzero(tokenized.tokens == Vocabulary.unk))
        return tokenized

    def check_unknown(self) -> None:
        if self.unknown > MAX_UNKNOWN * self.tokens:
            raise LptError(
                f"{self.unknown / self.tokens:.0%} of the tokens of the step {self.name!r} are <unk>, and "
                f"the limit is {MAX_UNKNOWN:.0%}. Check that the model's tokenizer and dictionary belong "
                "together and know this language."
            )

    def finish(self) -> dict[str, Any]:
        """Write the hashes, and return what was counted."""
        self.check_unknown()
        for kind, values in self._hashes.items():
            hashes.write_hashes(self.folder, kind, values)
        has_files = (self.split.spool.formats[self.split.documents] > PARAGRAPHS).any()
        rarer: dict[str, Any] = {}
        if self.pages[EDITED] or (has_files and self.pages.total()):
            rarer["pages"] = {state: self.pages[state] for state in (NEW, EDITED, UNCHANGED)}
        if self.has_chats:
            rarer["chats"] = True
        return {
            **rarer,
            "hashes": hashes.FORMAT,
            "more_hashes": sorted(self._hashes.keys() - set(hashes.KINDS)),
            "documents_digest": self.split.digest,
            "held_out": self.held_out,
            "unknown_share": self.unknown / self.tokens,
            "duplicates": self.split.duplicates,
        }


def _join(documents: Sequence[np.ndarray]) -> _Tokenized:
    sizes = np.array([len(ids) for ids in documents if len(ids)], np.int64)
    tokens = np.concatenate([np.zeros(0, np.int32), *documents], dtype=np.int32)
    ends = np.cumsum(sizes)
    is_chat = tokens[ends - sizes] < 0  # whose first token is no target
    return _Tokenized(np.insert(tokens, ends, np.where(is_chat, ~Vocabulary.eos, Vocabulary.eos)), sizes + 1)
