"""The jobs of one attempt at a step, up to its verdict."""

from dataclasses import dataclass, replace
from pathlib import Path

from lpt_fairseq.corpora.prepare import ReadFile
from lpt_fairseq.corpora.split import FEWEST_TO_SPLIT
from lpt_fairseq.data.stream import open_step
from lpt_fairseq.errors import LptError
from lpt_fairseq.execution.launch import Launcher, check_complete
from lpt_fairseq.files import remove
from lpt_fairseq.intervals import FEWEST_DOCUMENTS
from lpt_fairseq.jobs.base import JobSet
from lpt_fairseq.jobs.kinds import forgotten_jobs
from lpt_fairseq.jobs.prepare import Prepare, files_read
from lpt_fairseq.jobs.train import Train
from lpt_fairseq.planning.planner import Planned
from lpt_fairseq.planning.sources import Sources
from lpt_fairseq.review.checking import check_step
from lpt_fairseq.runs.ledger import Attempt
from lpt_fairseq.runs.locking import locked
from lpt_fairseq.runs.plan import Plan, is_run
from lpt_fairseq.runs.results import collect
from lpt_fairseq.updating import defaults
from lpt_fairseq.updating.inbox import Inbox
from lpt_fairseq.updating.planning import plan_update
from lpt_fairseq.updating.settings import Settings

READINGS = 3  # of an inbox that changes under the reader, at most


@dataclass(frozen=True)
class NothingNew:
    """Earlier steps have every document of these files."""

    read: list[ReadFile]


def try_step(
    launcher: Launcher, accepted: list[Attempt], attempt: Attempt, will_export: bool
) -> Attempt | NothingNew:
    run = launcher.run
    if any(job.corpus_name == attempt.step for job in forgotten_jobs(run).values()):
        raise LptError(f"`lpt forget` has deleted the text of {attempt.step}. Give this step another name.")
    plan_before = Plan.load(run) if is_run(run) else None
    attempt, planned = _prepared(launcher, accepted, attempt, will_export)

    jobs = JobSet(run, planned.plan.jobs)
    corpus = jobs.get(planned.plan.chains[0].stages[-1].data, Prepare)
    if not jobs.folder(corpus.name).result()["documents"]:
        read = files_read(jobs.folder(corpus.name))
        _withdraw(run, attempt, jobs.folder(corpus.name).path, plan_before)
        return NothingNew(read)
    _check_can_be_judged(jobs, planned.plan)

    attempt = replace(attempt, defaults=attempt.defaults | _sized_defaults(run, planned.plan))
    planned = plan_update(run, accepted, attempt, is_read=True)
    launcher.checked_jobs(planned._replace(notes=[]))
    launcher.work(planned, wait=True)
    collect(run)
    check_complete(run, planned.plan)
    return replace(
        attempt,
        job=planned.plan.chains[0].stages[-1].model,
        judges_digest=corpus.judges_digest,
        verdict=check_step(run, attempt.step).as_json(),
    )


def _prepared(
    launcher: Launcher, accepted: list[Attempt], attempt: Attempt, will_export: bool
) -> tuple[Attempt, Planned]:
    """A file that is moved or half written while it is read is no reason to fail."""
    readings_left = READINGS
    while True:
        inbox = Inbox.look_at(attempt.files, may_be_gone=True)
        now = replace(attempt, files=inbox.patterns or attempt.files)
        try:
            planned = plan_update(launcher.run, accepted, now)
            if will_export:
                _check_can_be_exported(JobSet(launcher.run, planned.plan.jobs))
            launcher.checked_jobs(planned)
            launcher.prepare(planned)
            return now, planned
        except (LptError, FileNotFoundError):
            readings_left -= 1
            if not readings_left or Inbox.look_at(attempt.files, may_be_gone=True) == inbox:
                raise


def _withdraw(run: Path, attempt: Attempt, corpus: Path, plan_before: Plan | None) -> None:
    """Leave the run as if the step had never been asked for."""
    with locked(run):
        sources = Sources(run)
        sources.forget(f"stream.{attempt.step}", attempt.files)
        sources.save()
        if plan_before is None:
            remove(run / "plan.json")
        else:
            plan_before.save(run)
        remove(corpus)


def _check_can_be_exported(jobs: JobSet) -> None:
    if any(job.adapter for job in jobs.of_kind(Train)):
        raise LptError("A model with adapters can't be exported. Leave out --export, or use another method.")


def _check_can_be_judged(jobs: JobSet, plan: Plan) -> None:
    chain = plan.chains[0]
    step = chain.stages[-1]
    for name, data in {step.step: step.data, **chain.evaluate}.items():
        folder = jobs.folder(data)
        valid = None if folder.forgotten else open_step(folder.stream).valid
        if valid is None or valid.documents >= FEWEST_DOCUMENTS:
            continue
        needed = FEWEST_TO_SPLIT if data == step.data else FEWEST_DOCUMENTS
        raise LptError(
            f"{name} has too few new documents to judge a model by, so nothing was trained. It takes at "
            f"least {needed} documents, or as many paragraphs of long ones. Add text, and run this again."
        )


def _sized_defaults(run: Path, plan: Plan) -> Settings:
    """Those that depend on the model and on the text, now that both are in the run."""
    from lpt_fairseq.models.checkpoint import read_checkpoint

    chain, jobs = plan.chains[0], JobSet(run, plan.jobs)
    # Any of its models will do, and a user may have deleted the oldest.
    names = [chain.start.model, chain.start.tokenizer, *(stage.model for stage in chain.stages)]
    weights = [jobs.folder(name).weights for name in names]
    description, _ = read_checkpoint(next(filter(Path.exists, weights), weights[0]))
    training = jobs.get(chain.stages[-1].model, Train)
    updates = training.updates or defaults.updates_for(training.examples(jobs), training.whole_batch)
    return {
        "train.lr": defaults.rate_for(description),
        "updates": updates,
        "train.warmup_updates": defaults.warm_up_for(updates),
    }
