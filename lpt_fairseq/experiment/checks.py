"""All that can be checked of the missing jobs before any long work."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console

from lpt_fairseq.data.shards import shard_files
from lpt_fairseq.data.stream import open_step
from lpt_fairseq.errors import LptError
from lpt_fairseq.experiment import commands
from lpt_fairseq.experiment.jobs import Job, JobFolder, forgotten_jobs
from lpt_fairseq.experiment.options import uncommon
from lpt_fairseq.experiment.plan import Plan
from lpt_fairseq.experiment.work import preparation
from lpt_fairseq.files import digest
from lpt_fairseq.models.convert.source import locate


def jobs_to_run(run: Path, plan: Plan) -> list[Job]:
    """The jobs that are not done, and those whose deleted shards a job that is not done will read."""
    missing = {job.name for job in plan.missing(run)}
    readers = {name: job for job in plan.missing(run) for name in job.texts}
    forgotten = {job.settings.get("name") for job in forgotten_jobs(run)}
    for name, reader in readers.items():
        data = plan.jobs[name]
        if data.settings["name"] in forgotten:
            cure = "Keep the settings with which that step was done, or go on with continue_from."
            raise LptError(
                f"The job `{reader.label}` needs the text of {data.settings['name']}, which `lpt forget` has "
                f"deleted. {'Take joint training out of `methods`.' if name in reader.mixed else cure}"
            )
        if name not in missing and reader.kind != "hashtags" and not _has_shards(run, data):
            if not data.extras["files"]:
                raise LptError(
                    f"The job `{reader.label}` needs the text of {data.extras['where']}, but its files "
                    "and shards are gone. Restore them, or go on from a finished step with continue_from."
                )
            missing.add(name)
    return [job for name, job in plan.jobs.items() if name in missing]


def _has_shards(run: Path, data: Job) -> bool:
    if "data_bin" in data.extras:
        return bool(data.extras["files"])
    step = open_step(JobFolder(run, data.name).stream)
    return all(file.exists() for shard in step.train for file in shard_files(shard.prefix))


def check_jobs(jobs: list[Job], ranks: int) -> None:
    for job in jobs:
        if job.extras.get("files") == []:
            raise LptError(
                f"{job.extras['where']}: its files are gone, and the job `{job.label}` was not done with "
                "these settings. Restore the files, or the earlier settings."
            )
        if job.kind == "train":
            commands.split_batch(job, ranks)
        elif "data_bin" in job.settings:
            with _blaming(job.extras["where"]):
                open_step(job.extras["data_bin"])
        elif job.kind == "prepare":
            with _blaming(job.extras["where"]):
                preparation.source_of(job).check()
    _check_fairseq_options(jobs, ranks)


def _check_fairseq_options(jobs: list[Job], ranks: int) -> None:
    """One job stands for each set of options. Importing fairseq takes seconds, so only if need be."""
    doubtful: dict[str, Job] = {}
    for job in jobs:
        if job.kind in ("train", "finetune"):
            options = uncommon({**job.settings.get("options", {}), **job.extras["bookkeeping"]}, job.kind)
            doubtful |= {digest([job.kind, options]): job} if options else {}
    for job in doubtful.values():
        from lpt_fairseq.tasks.training import check_options

        with _blaming(job.kind):
            check_options(
                commands.train_argv(job, 1, ranks) if job.kind == "train" else commands.finetune_command(job)
            )


def read_labelled_sets(console: Console, run: Path, jobs: list[Job]) -> None:
    """Reading them into the run is their check. What was odd about them is said now, not hours later."""
    for job in jobs:
        if job.kind == "labelled":
            folder = JobFolder(run, job.name)
            with _blaming(job.extras["where"]):
                folder.do_here(job, preparation.labelled)
            for note in folder.result()["summary"]["notes"]:
                console.print(f"{job.extras['where']}: {note}")


def fetch_models(jobs: list[Job]) -> None:
    """Compute nodes are often offline."""
    for job in jobs:
        if "hub" in job.settings:
            job.extras["path"] = str(locate(job.settings["hub"]).absolute())


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except LptError as error:
        raise LptError(f"{key}: {error}") from None
