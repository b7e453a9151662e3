"""Which jobs must run, and all that can be checked of them before any long work."""

from pathlib import Path

from lpt_fairseq.errors import LptError, Problems, blaming
from lpt_fairseq.files import digest, free_bytes
from lpt_fairseq.jobs.base import Job, JobSet
from lpt_fairseq.jobs.folder import JobFolder, size_of
from lpt_fairseq.jobs.kinds import forgotten_jobs
from lpt_fairseq.runs.plan import Plan


def jobs_to_run(run: Path, plan: Plan) -> list[Job]:
    """The jobs that are not done, and those whose lost or damaged output one of them will read."""
    forgotten = _forgotten_corpora(run, plan)
    to_run = {job.name for job in plan.missing(run)}
    damage: dict[str, str] = {}  # why a finished job is to be done again
    for reader in reversed(plan.jobs.values()):  # each before its inputs
        if reader.name not in to_run:
            continue
        try:
            _check_text_is_kept(plan, reader, forgotten)
            for name in set(reader.inputs) - to_run:
                problem = _output_problem(run, plan.jobs[name], reader)
                if problem:
                    _check_can_be_remade(run, plan.jobs[name], reader, problem, forgotten)
                    damage[name] = problem
                    to_run.add(name)
        except LptError:
            if reader.name not in damage:
                raise
            raise _beyond_repair(run, reader, damage[reader.name]) from None
    return [job for name, job in plan.jobs.items() if name in to_run]


def _forgotten_corpora(run: Path, plan: Plan) -> set[str | None]:
    """Their names. That of a copy which the experiment has dropped is free for other text."""
    return {
        job.corpus_name
        for name, job in forgotten_jobs(run).items()
        if job.corpus_name and (name in plan.jobs or JobFolder(run, name).was_forgotten_by_name)
    }


def _check_text_is_kept(plan: Plan, reader: Job, forgotten: set[str | None]) -> None:
    for name in reader.text_inputs:
        corpus = plan.jobs[name].corpus_name
        if corpus in forgotten:
            raise LptError(
                f"The job `{reader.label}` needs the text of {corpus}, which `lpt forget` has deleted. "
                + reader.cure_for_deleted_text(name)
            )


def _output_problem(run: Path, job: Job, reader: Job) -> str | None:
    try:
        job.check_output(JobFolder(run, job.name), reader)
    except LptError as error:
        return str(error).removesuffix(" Prepare it again.")
    return None


def _check_can_be_remade(run: Path, job: Job, reader: Job, problem: str, forgotten: set[str | None]) -> None:
    if job.can_be_remade and job.corpus_name not in forgotten:
        return
    if job.name in reader.text_inputs:
        raise LptError(
            f"The job `{reader.label}` needs the text of stream.{job.corpus_name}, but its files "
            "and shards are gone. Restore them, or go on from a finished step with continue_from."
        )
    raise _beyond_repair(run, job, problem)


def _beyond_repair(run: Path, job: Job, problem: str) -> LptError:
    cure = job.cure_for_damage(JobFolder(run, job.name))
    return LptError(f"The output of `{job.label}` is needed. {problem} Restore it from a backup, or {cure}.")


def check_disk(jobs: list[Job], among: JobSet) -> None:
    """Refuse a job that can't be done even alone. Between jobs, `lpt prune` can make room."""
    free = free_bytes(among.run)
    for job in jobs:
        needed = job.kept_bytes(among) + job.temporary_bytes(among)
        if needed > free and needed > free + size_of(among.folder(job.name).path):
            raise LptError(
                f"`{job.label}` needs {needed / 1e9:,.1f} GB of disk, and {among.run} has "
                f"{free / 1e9:,.1f} GB free. Free some with `lpt prune`, name a folder on another disk, or "
                "add lora to the method's adaptations, which stores only its factors."
            )


def check_jobs(jobs: list[Job], among: JobSet, ranks: int) -> None:
    problems = Problems()
    for job in jobs:
        with problems.noting():
            job.check(ranks)
    problems.raise_any()

    # One job stands for each set of options, and fairseq is imported only if need be: that takes seconds.
    samples = {
        digest([job.kind, job.options_needing_parser()]): job for job in jobs if job.options_needing_parser()
    }
    for job in samples.values():
        from lpt_fairseq.tasks.command_line import check_options

        with problems.noting(), blaming(job.kind):
            check_options(job.command(among, ranks) or [])
    problems.raise_any()
