"""Where a run holds text, and which of its copies are of the same documents.

A step's name says little: it can be renamed, reused, or scored under another. So text is known by the hashes
of its documents, which stay when the text is deleted.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lpt_fairseq.corpora import hashes
from lpt_fairseq.data.memory import holds_step, step_names
from lpt_fairseq.data.stream import Step, is_stream, steps
from lpt_fairseq.errors import LptError
from lpt_fairseq.jobs.base import Job
from lpt_fairseq.jobs.folder import TRAINING, VALIDATION, JobFolder
from lpt_fairseq.jobs.kinds import stored_jobs

_KINDS_HELD = {TRAINING: [hashes.TRAINED], VALIDATION: [hashes.RESERVED, hashes.EXCERPTED]}


@dataclass(frozen=True)
class Copy:
    """A corpus as one job has prepared or inherited it."""

    job: Job
    folder: JobFolder
    step: Step

    @property
    def parts(self) -> list[str]:
        """Those that are still there."""
        there = {
            TRAINING: any(self.step.folder.glob("train*.bin")),
            VALIDATION: (self.step.folder / "valid.bin").exists(),
        }
        return [part for part, is_there in there.items() if is_there]

    def hashes_of(self, kinds: Iterable[str]) -> np.ndarray:
        return np.concatenate(
            [np.zeros(0, np.uint64), *(hashes.read_hashes(self.step, kind) for kind in kinds)]
        )


def copies_in(run: Path, jobs: Sequence[Job]) -> list[Copy]:
    found = []
    for job in jobs:
        folder = JobFolder(run, job.name)
        if is_stream(folder.stream):
            with suppress(LptError):  # `forget` deletes a damaged one by its name
                found += [Copy(job, folder, step) for step in steps(folder.stream)]
    return found


class KnownDocuments:
    """All the documents that some copies were made from."""

    def __init__(self, copies: Sequence[Copy]) -> None:
        kinds = (hashes.TRAINED, hashes.RESERVED, hashes.LEFT_OUT)
        self._hashes = np.unique(
            np.concatenate([np.zeros(0, np.uint64), *(each.hashes_of(kinds) for each in copies)])
        )
        self._validation_sets = {each.step.valid_digest for each in copies}

    def share_of(self, copy: Copy) -> tuple[int, float]:
        """How many of the documents that a copy still holds are among these, and their share of it."""
        held = np.unique(copy.hashes_of(kind for part in copy.parts for kind in _KINDS_HELD[part]))
        if len(held):
            count = int(hashes.is_in(held, self._hashes).sum())
            return count, count / len(held)
        if copy.parts and copy.step.valid and copy.step.valid_digest in self._validation_sets:
            return copy.step.valid.documents, 1  # a data-bin has no hashes
        return 0, 0


def kept_text(run: Path) -> dict[str, str]:
    """What the run holds of each corpus, in words, under today's settings or earlier ones."""
    jobs = stored_jobs(run)
    words = {TRAINING: "its training text", VALIDATION: "its validation set"}
    kept: dict[str, set[str]] = {}
    for copy in sorted(copies_in(run, jobs), key=lambda copy: copy.step.name):
        kept.setdefault(copy.step.name, set()).update(words[part] for part in copy.parts)
    for job in jobs:
        memory = JobFolder(run, job.name).memory
        for name in step_names(memory):
            if holds_step(memory, name):
                kept.setdefault(name, set()).add("examples in a replay memory")
    in_words = {name: ", ".join(sorted(parts)) or "nothing" for name, parts in kept.items()}
    if any(JobFolder(run, job.name).data.exists() for job in jobs):
        in_words["downstream tasks"] = "their labelled sets and predictions"
    if any(JobFolder(run, job.name).items.exists() for job in jobs):
        in_words["evaluators"] = "the items of their sets"
    return in_words
