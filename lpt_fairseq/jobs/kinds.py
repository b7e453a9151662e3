"""Reading stored jobs back as their classes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lpt_fairseq.errors import LptError
from lpt_fairseq.jobs.base import Job
from lpt_fairseq.jobs.evaluate import Evaluate, ReadItems
from lpt_fairseq.jobs.finetune import Finetune
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.jobs.inherit import Inherit
from lpt_fairseq.jobs.labelled import MakeHashtagSet, ReadLabelledSet
from lpt_fairseq.jobs.memory import WriteMemory
from lpt_fairseq.jobs.move_back import MoveBack
from lpt_fairseq.jobs.own_sample import MeasureDrift, WriteSample
from lpt_fairseq.jobs.prepare import Prepare
from lpt_fairseq.jobs.protect import Protect
from lpt_fairseq.jobs.score import Score
from lpt_fairseq.jobs.starting import ImportModel, MakeTokenizer, NewModel
from lpt_fairseq.jobs.train import Train

_CLASSES: list[type[Job]] = [
    *(ImportModel, MakeTokenizer, NewModel, Inherit),
    *(Prepare, ReadItems, ReadLabelledSet, MakeHashtagSet, WriteMemory),
    *(WriteSample, Protect, Train, MoveBack),
    *(Score, MeasureDrift, Evaluate, Finetune),
]
KINDS = {each.kind: each for each in _CLASSES}


def job_from_record(record: Mapping[str, Any], path: Path) -> Job:
    try:
        return KINDS[record["kind"]].from_record(record)
    except (KeyError, TypeError) as error:
        raise LptError(f"{path} is damaged, or from a later release ({error!r}). Restore it.") from None


def stored_job(folder: JobFolder) -> Job:
    return job_from_record(folder.record(), folder.path / "job.json")


def stored_jobs(run: Path) -> list[Job]:
    """Every job that a run has started, under today's settings or earlier ones."""
    return [stored_job(JobFolder.at(path.parent)) for path in sorted(run.glob("jobs/*/job.json"))]


def forgotten_jobs(run: Path) -> dict[str, Job]:
    """Those of them whose text `lpt forget` has deleted, by name."""
    jobs = [stored_job(JobFolder.at(path.parent)) for path in sorted(run.glob("jobs/*/forgotten.json"))]
    return {job.name: job for job in jobs}
