"""Prepare, train, score and check one step; then accept or reject it.

Writing the ledger decides the step. All before that is jobs, which a second call finds done or resumes, and
all after it can be repeated. So a kill at any moment loses nothing.
"""

import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from lpt_fairseq.errors import LptError
from lpt_fairseq.execution.launch import Launcher, check_complete
from lpt_fairseq.jobs.base import JobSet
from lpt_fairseq.jobs.kinds import forgotten_jobs, stored_jobs
from lpt_fairseq.jobs.prepare import Prepare
from lpt_fairseq.jobs.train import Train
from lpt_fairseq.planning.sources import Sources, text_files
from lpt_fairseq.review.checking import check_step
from lpt_fairseq.review.verdict import Verdict
from lpt_fairseq.runs.copies import copies_in
from lpt_fairseq.runs.forget import forget
from lpt_fairseq.runs.locking import UPDATE_LOCK, locked
from lpt_fairseq.runs.plan import Plan, is_run
from lpt_fairseq.runs.results import collect
from lpt_fairseq.updating import defaults
from lpt_fairseq.updating.ledger import FILE, Attempt, Ledger
from lpt_fairseq.updating.planning import plan_update
from lpt_fairseq.updating.settings import START_KEYS, Settings, merged, read_settings, section, whole_paths


def update(
    run: Path,
    files: Sequence[str],
    step: str,
    model: str | None,
    overrides: Sequence[str],
    keep: Collection[str] | None,
    cluster: str,
) -> Verdict:
    """`keep` says what to spare when the step's text is deleted. With None it is not deleted."""
    launcher = Launcher(run, cluster)
    if is_run(run) and not (run / FILE).exists():
        raise LptError(
            f"{run} was made from an experiment file. Add the step there, or go on from it in a new folder: "
            f"lpt update NEW_RUN FILE... --step {shlex.quote(step)} --model {shlex.quote(str(run))}"
        )
    asked = read_settings(overrides, model, step)
    files = whole_paths(files)
    if not run.exists():  # a mistake should leave no folder
        launcher.checked_jobs(plan_update(run, [], _attempt(Ledger(), step, files, asked)))

    with locked(run, UPDATE_LOCK):
        ledger = Ledger.load(run)
        attempt = ledger.accepted_as(step)
        notes = []
        if attempt:
            _check_is_the_same(run, attempt, files, asked)
            notes.append(f"The step {step} was done before, so nothing was trained.")
        else:
            ledger.save(run)  # so that the folder is known for an update's
            attempt = _try(launcher, ledger, _attempt(ledger, step, files, asked))
            ledger.record(attempt)
            ledger.save(run)

        verdict = Verdict.from_json(attempt.verdict)
        if verdict.passed:
            _end_trial(run, step)
            notes += _repeated_text(run, step)
            if keep is not None:
                notes += [*forget(run, step, keep).splitlines(), *_rejected_text(run, ledger)]
        else:
            last_good = (
                f"the model after {ledger.accepted[-1].step}" if ledger.accepted else "its starting model"
            )
            notes.append(f"It is rejected: the run keeps {last_good}, and not this step's settings.")
            notes.append(
                "The step's text stays. Try it again with other settings, or delete it with `lpt forget`."
            )
    return replace(verdict, notes=tuple(notes))


def _attempt(ledger: Ledger, step: str, files: list[str], asked: Settings) -> Attempt:
    settings = merged(ledger.settings, asked)
    if ledger.rejected and not section(settings, *START_KEYS):
        # All that a rejected first step leaves is its model.
        settings = section(ledger.rejected[-1].settings, *START_KEYS) | settings
    start, earlier_start = (section(each, *START_KEYS) for each in (settings, ledger.settings))
    if not start:
        raise LptError("The first update needs a model to start from. Name it with --model.")
    if ledger.accepted and start != earlier_start:
        name = earlier_start.get("model") or earlier_start.get("continue_from.run") or "random weights"
        raise LptError(
            f"This run started from {name}, and goes on from its own last model. Leave out --model."
        )
    return Attempt(step, files, settings, defaults.FIXED)


def _try(launcher: Launcher, ledger: Ledger, attempt: Attempt) -> Attempt:
    run = launcher.run
    if any(job.corpus_name == attempt.step for job in forgotten_jobs(run).values()):
        raise LptError(f"`lpt forget` has deleted the text of {attempt.step}. Give this step another name.")
    planned = plan_update(run, ledger.accepted, attempt)
    launcher.checked_jobs(planned)
    launcher.prepare(planned)

    attempt = replace(attempt, defaults=attempt.defaults | _sized_defaults(run, planned.plan))
    planned = plan_update(run, ledger.accepted, attempt)
    launcher.checked_jobs(planned._replace(notes=[]))
    launcher.work(planned, wait=True)
    collect(run)
    check_complete(run, planned.plan)
    job = planned.plan.chains[0].stages[-1].model
    return replace(attempt, job=job, verdict=check_step(run, attempt.step).as_json())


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


def _check_is_the_same(run: Path, done: Attempt, files: list[str], asked: Settings) -> None:
    """A second call for an accepted step must not pass new text or settings off as done."""
    try:
        has_other_text = not Sources(run).holds(f"stream.{done.step}", done.files, text_files(files, Path()))
    except LptError:  # the files have been deleted
        has_other_text = files != done.files
    if has_other_text or merged(done.settings, asked) != done.settings:
        raise LptError(
            f"The step {done.step} has been accepted with other {'text' if has_other_text else 'settings'}, "
            "and can't be changed. Give the new step another name."
        )


def _repeated_text(run: Path, step: str) -> list[str]:
    """As when a feed has failed, and the last quarter's files are still in their place."""
    plan = Plan.load(run)
    corpora = [JobSet(run, plan.jobs).get(stage.data, Prepare) for stage in plan.chains[0].stages]
    own = next(each for each in corpora if each.step == step)
    same = [each.step for each in corpora if (each.content, each.reading) == (own.content, own.reading)]
    return [f"Warning: {step} has the same text as {same[0]}."] if same[0] != step else []


def _rejected_text(run: Path, ledger: Ledger) -> Iterator[str]:
    rejected = {each.step for each in ledger.rejected if not ledger.accepted_as(each.step)}
    held = {copy.step.name for copy in copies_in(run, stored_jobs(run)) if copy.parts} if rejected else set()
    for step in sorted(rejected & held):
        command = shlex.join(["lpt", "forget", str(run), "--step", step])
        yield f"  the text of the rejected step {step}: `{command}`"


def _end_trial(run: Path, step: str) -> None:
    with locked(run):
        plan = Plan.load(run)
        if plan.on_trial == step:
            replace(plan, on_trial=None).save(run)
