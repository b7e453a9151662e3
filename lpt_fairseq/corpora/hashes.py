"""What keeps a step from training on text that judges, or that an earlier step has trained on.

Every text has one hash. A step validates on its lowest hashes and holds out its highest. It keeps its hashes
on disk, 8 bytes each, so that a later step can tell its documents long after their text is gone.
"""

import hashlib
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lpt_fairseq.data.stream import Step
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import check_format

FORMAT = 1  # of the hash function and the files; a step's info holds it

# The kinds of hashes that every step has.
TRAINED, RESERVED, PAPERS = KINDS = "trained", "reserved", "papers"  # reserved: validation and held-out
# Those that a step lists in its info.
LEFT_OUT = "left-out"  # the documents that another corpus has in their place
EXCERPTED = "excerpted"  # the documents of which the validation set has only passages
JUDGING = "judging"  # the validation set's passages and sentences, and all of a corpus that is only scored
TRAINED_PASSAGES = "trained-passages"  # and, of pages, the sentences
READ = "read"  # what else tells whether a page has changed: see changes.py
TRAINED_EXACTLY = "trained-exactly"  # by `duplicate_hash`, so that a change of punctuation makes a text new

_NOT_ASCII = re.compile(r"[^\0-\x7f][^\0-\x7f]*")  # `re` finds this twice as fast as with a plus
_SIGNS = bytes(code for code in range(128) if not chr(code).isalnum())


def text_hash(text: str) -> int:
    """Decides a text's split."""
    return hash_of(letters_of(text))


def letters_of(text: str) -> bytes:
    """And its digits. A tokenizer such as BERT's drops accents, spacing and emoji too."""
    text = text if text.isascii() else _NOT_ASCII.sub(_bare_letters, text)
    return text.casefold().encode().translate(None, _SIGNS)


def duplicate_hash(text: str) -> int:
    """The same for texts that differ only in letter case and in the amount of white space."""
    return hash_of(b" ".join(text.casefold().encode().split()))


def exact_hash(text: str) -> int:
    return hash_of(text.encode())


def digest_of(exact_hashes: np.ndarray) -> str:
    """Of a set of documents, whatever their order."""
    return hashlib.sha256(np.unique(exact_hashes).tobytes()).hexdigest()


def _bare_letters(run: re.Match[str]) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", run[0])))


def hash_of(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little")


def write_hashes(folder: Path, kind: str, hashes: np.ndarray) -> None:
    np.save(folder / f"hashes-{kind}.npy", np.unique(hashes))


def read_hashes(step: Step, kind: str) -> np.ndarray:
    """None for a data-bin, or where the file is gone."""
    path = step.folder / f"hashes-{kind}.npy"
    try:
        return np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError):
        return np.zeros(0, np.uint64)


def is_in(hashes: np.ndarray, known: np.ndarray) -> np.ndarray:
    """np.isin for a `known` that is sorted, without its copies of both arrays."""
    if not len(known):
        return np.zeros(len(hashes), bool)
    return known.take(np.searchsorted(known, hashes), mode="clip") == hashes


def has_kind(step: Step, kind: str) -> bool:
    """A data-bin has no text, and so no hashes."""
    return "hashes" in step.info and kind in (*KINDS, *step.info.get("more_hashes", ()))


class Known:
    """The hashes of some kinds that any of some steps has."""

    def __init__(self, steps: Sequence[Step], *kinds: str) -> None:
        self._arrays = []
        for step in steps:
            self._arrays += [_required_hashes(step, kind) for kind in kinds if has_kind(step, kind)]

    def has(self, hashes: np.ndarray) -> np.ndarray:
        found = np.zeros(len(hashes), bool)
        for known in self._arrays:
            found |= is_in(hashes, known)
        return found


def _required_hashes(step: Step, kind: str) -> np.ndarray:
    path = step.folder / f"hashes-{kind}.npy"
    check_format(path, step.info["hashes"], FORMAT)
    try:
        return np.asarray(np.load(path, mmap_mode="r"))
    except (OSError, ValueError, EOFError):
        raise LptError(
            f"{path} is missing or damaged, so the step {step.name!r} can't be kept apart from a new "
            "one. Restore the file, or prepare that step again."
        ) from None
