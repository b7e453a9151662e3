"""What keeps validation and held-out text out of training, across all steps.

Every text has one hash. A step validates on its lowest hashes and holds out its highest, so steps that
share texts mostly agree on them. Each step also keeps its hashes on disk, 8 bytes a document. With these a
later step settles the remaining cases exactly, long after the earlier step's text is gone.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lpt_fairseq.data.stream import Step
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import check_format

FORMAT = 1  # of the hash function and the files; a step's info holds it
TRAINED, RESERVED, PAPERS = "trained", "reserved", "papers"  # reserved: validation and held-out


def text_hash(text: str) -> int:
    """64 bits, the same for texts that differ only in letter case and white space."""
    words = b" ".join(text.casefold().encode().split())
    return int.from_bytes(hashlib.blake2b(words, digest_size=8).digest(), "little")


def write_hashes(folder: Path, kind: str, hashes: np.ndarray) -> None:
    np.save(folder / f"hashes-{kind}.npy", np.sort(hashes))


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
        if len(known):
            found |= known.take(np.searchsorted(known, hashes), mode="clip") == hashes
    return found
