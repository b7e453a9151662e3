"""What keeps validation and held-out text out of training, across all steps.

Every text has one hash. A step validates on its lowest hashes and holds out its highest, so steps that
share texts mostly agree on them. Each step also keeps its hashes on disk, 8 bytes a document. With these a
later step settles the remaining cases exactly, long after the earlier step's text is gone.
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
TRAINED, RESERVED, PAPERS = KINDS = "trained", "reserved", "papers"  # reserved: validation and held-out
LEFT_OUT = "left-out"  # the documents that another step has in their place; only written if there are any

_NOT_ASCII = re.compile(r"[^\0-\x7f]+")
_SIGNS = bytes(code for code in range(128) if not chr(code).isalnum())


def text_hash(text: str) -> int:
    """Decides a text's split, by its letters and digits alone.

    A tokenizer such as BERT's gives the same ids to texts that differ in accents, spacing or emoji.
    """
    text = text if text.isascii() else _NOT_ASCII.sub(_bare_letters, text)
    return _hash(text.casefold().encode().translate(None, _SIGNS))


def duplicate_hash(text: str) -> int:
    """The same for texts that differ only in letter case and in the amount of white space."""
    return _hash(b" ".join(text.casefold().encode().split()))


def _bare_letters(run: re.Match[str]) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", run[0])))


def _hash(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little")


def write_hashes(folder: Path, kind: str, hashes: np.ndarray) -> None:
    np.save(folder / f"hashes-{kind}.npy", np.sort(hashes))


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


def among(hashes: np.ndarray, steps: Sequence[Step], kind: str) -> np.ndarray:
    """Which of `hashes` any of the steps has. A data-bin has no text, and so no hashes."""
    found = np.zeros(len(hashes), bool)
    for step in steps:
        if "hashes" not in step.info:
            continue
        path = step.folder / f"hashes-{kind}.npy"
        check_format(path, step.info["hashes"], FORMAT)
        try:
            known = np.load(path, mmap_mode="r")
        except (OSError, ValueError, EOFError):
            raise LptError(
                f"{path} is missing or damaged, so the step {step.name!r} can't be kept apart from a new "
                "one. Restore the file, or prepare that step again."
            ) from None
        found |= is_in(hashes, known)
    return found
