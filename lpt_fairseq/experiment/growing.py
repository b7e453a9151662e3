"""A step that selects from growing files, as by `period`, stays done while its documents are the same."""

from array import array
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from lpt_fairseq.corpora import hashes
from lpt_fairseq.corpora.documents import documents
from lpt_fairseq.corpora.source import Source
from lpt_fairseq.data.stream import open_step
from lpt_fairseq.errors import LptError
from lpt_fairseq.experiment.sections import Corpus
from lpt_fairseq.jobs.base import JobSet
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.jobs.kinds import stored_job
from lpt_fairseq.jobs.prepare import Prepare


def content_as_prepared(run: Path, corpus: Corpus, files: Sequence[str], content: str) -> str:
    """The digest that the files had when these documents were prepared from them, or else `content`."""
    jobs = _finished_corpora(run)
    candidates = [
        job for job in jobs.of_kind(Prepare) if (job.step, job.reading) == (corpus.name, corpus.reading)
    ]
    if not candidates or any(job.content == content for job in candidates):
        return content
    source = Source(files=tuple(map(Path, files)), **corpus.reading)
    by_letters, exactly = array("Q"), array("Q")
    for text in documents(source, vets=False):
        by_letters.append(hashes.text_hash(text))
        exactly.append(hashes.exact_hash(text))
    is_gone = not exactly  # the user has deleted its rows, as they may delete a file
    for job in candidates:
        with suppress(LptError):  # a damaged step can't vouch for anything
            if job.content and (
                is_gone or _was_made_from(jobs, job, np.unique(by_letters), np.asarray(exactly))
            ):
                return job.content
    return content


def _finished_corpora(run: Path) -> JobSet:
    jobs = {}
    for marker in sorted(run.glob("jobs/prepare-*/done.json"), key=lambda path: -path.stat().st_mtime_ns):
        with suppress(LptError):
            jobs[marker.parent.name] = stored_job(JobFolder.at(marker.parent))
    return JobSet(run, jobs)


def _was_made_from(jobs: JobSet, job: Prepare, by_letters: np.ndarray, exactly: np.ndarray) -> bool:
    step, *earlier = (open_step(jobs.folder(name).stream) for name in (job.name, *job.earlier_steps))
    if "documents_digest" in step.info:
        return step.info["documents_digest"] == hashes.digest_of(exactly)
    # By its hashes, it has each of the documents and no other, less those that an earlier step validates on.
    held = np.union1d(hashes.read_hashes(step, hashes.TRAINED), hashes.read_hashes(step, hashes.RESERVED))
    new = by_letters[~hashes.is_in(by_letters, held)]
    return bool(
        hashes.is_in(held, by_letters).all() and hashes.Known(earlier, hashes.RESERVED).has(new).all()
    )
