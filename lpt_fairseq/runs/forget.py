"""`lpt forget`: deleting one step's text from a run, wherever it has been copied."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from lpt_fairseq.corpora.remote import delete_copies
from lpt_fairseq.corpora.step_writer import HOLDOUT_FILE
from lpt_fairseq.data.memory import forget_step, holds_step, step_names
from lpt_fairseq.errors import LptError, nearest
from lpt_fairseq.files import remove, settle
from lpt_fairseq.jobs.base import Job
from lpt_fairseq.jobs.folder import TRAINING, VALIDATION, JobFolder
from lpt_fairseq.jobs.kinds import stored_jobs
from lpt_fairseq.runs.copies import Copy, KnownDocuments, copies_in
from lpt_fairseq.runs.history import is_updated, load_plan
from lpt_fairseq.runs.locking import locked, take_over_from_slurm
from lpt_fairseq.runs.plan import Plan
from lpt_fairseq.runs.remains import MEMORY, remains

NOTHING = "nothing"


def parts_to_keep(keep: Collection[str]) -> set[str]:
    parts = {keep} if isinstance(keep, str) else set(keep)
    if parts == {NOTHING}:
        return set()
    if not parts <= {MEMORY, VALIDATION}:
        raise LptError(
            f"Only {MEMORY!r} and {VALIDATION!r} can be kept, or else {NOTHING!r}; not {list(keep)}."
        )
    return parts


def forget(run: Path, step: str, keep: Collection[str] = ()) -> "Forgotten":
    """Jobs that the experiment no longer has are covered too."""
    keep = parts_to_keep(keep)
    plan = load_plan(run)
    with locked(run):
        take_over_from_slurm(run)
        jobs = stored_jobs(run)
        copies = copies_in(run, jobs)
        named = [copy for copy in copies if copy.step.name == step]
        _check_is_known(run, plan, jobs, named, step)
        doomed = named + _copies_under_other_names(run, plan, copies, named)
        deletion = _Deletion(run, plan, jobs, step, keep, doomed)
        return Forgotten(deletion, deletion.carry_out())


@dataclass(frozen=True)
class Forgotten:
    deletion: "_Deletion"
    deleted: list[str]

    def in_words(self) -> str:
        """What was deleted, and what remains by now."""
        done = self.deletion
        left = remains(done.run, done.plan, done.jobs, done.step, done.keep, done.doomed)
        return "\n".join(
            [_listing(f"Deleted of {done.step}:", self.deleted), _listing("What remains:", left)]
        )


def _listing(heading: str, items: Iterable[str]) -> str:
    return "\n  ".join([heading, *items])


def _check_is_known(run: Path, plan: Plan, jobs: list[Job], named: list[Copy], step: str) -> None:
    if named or any(job.corpus_name == step for job in jobs):
        return
    known = [name for each in plan.variants for name in (*each.earlier_steps, *each.steps, *each.evaluate)]
    cure = "It is not prepared yet." if step in known else f"Its steps: {', '.join(known)}."
    raise LptError(f"{run} has no text of a step {step!r}.{nearest(step, set(known) - {step})} {cure}")


def _copies_under_other_names(run: Path, plan: Plan, copies: list[Copy], named: list[Copy]) -> list[Copy]:
    """Those that go with the step. All other overlaps are listed.

    Another step of the experiment goes only if it holds nothing else. A corpus that the experiment has
    dropped goes if most of it is this text. An `evaluate` corpus stays, since later steps are judged on it.
    So does a step that `lpt update` has accepted.
    """
    as_it_ever_was = KnownDocuments(named)
    as_it_is = KnownDocuments([copy for copy in named if copy.job.name in plan.jobs] or named)
    judges = {data for chain in plan.chains for data in chain.evaluate.values()}
    if is_updated(run):
        judges |= {stage.data for stage in plan.chains[0].stages if stage.step != plan.on_trial}
    found = []
    for copy in copies:
        if copy in named or copy.job.name in judges:
            continue
        if copy.job.name in plan.jobs:
            is_copy = as_it_is.share_of(copy)[1] == 1
        else:
            is_copy = as_it_ever_was.share_of(copy)[1] > 0.5
        if is_copy:
            found.append(copy)
    return found


@dataclass(frozen=True)
class _Deletion:
    run: Path
    plan: Plan
    jobs: list[Job]
    step: str
    keep: set[str]
    doomed: list[Copy]

    def carry_out(self) -> list[str]:
        """Return what was deleted, in words. Corpora go last: after a kill, they lead to the rest again."""
        corpora = {copy.job.name for copy in self.doomed}
        corpora |= {job.name for job in self.jobs if job.corpus_name == self.step}
        sets = {job.name for job in self.jobs if job.copies_text and corpora.intersection(job.text_inputs)}
        unscorable = {copy.job.name for copy in self.doomed if VALIDATION in self._parts(copy)}
        if self.step != self.plan.on_trial:
            self._check_unneeded(corpora, scored_on=sets | unscorable)

        deleted = ["its training shards and held-out text"]
        if VALIDATION not in self.keep:
            deleted.append("its validation set, so later steps are not scored on it")
        for name in sorted({copy.step.name for copy in self.doomed} - {self.step}):
            deleted.append(f"the copy of it that went by the name {name}")
        if sets:
            self._forget_hashtag_sets(sets)
            deleted.append(f"{len(sets)} hashtag sets made from it, and their predictions")
        if MEMORY not in self.keep:
            memories = self._forget_in_memories(corpora)
            if memories:
                deleted.append(f"its examples in {memories} memories")
        if delete_copies(file for job in self.jobs if job.name in corpora for file in job.users_files):
            deleted.append("the copies of its files that were fetched")
        for copy in self.doomed:
            self._forget_corpus(copy)
        self._remove_unusable_jobs()
        return deleted

    def _parts(self, copy: Copy) -> list[str]:
        """What goes of it. A corpus that was only scored has far more in its validation set than a step."""
        is_step = copy.step.name == self.step or bool(copy.step.train)
        return [TRAINING] if VALIDATION in self.keep and is_step else [TRAINING, VALIDATION]

    def _check_unneeded(self, corpora: set[str], scored_on: set[str]) -> None:
        """Only the scores of models that don't exist yet are given up."""
        for job in self.plan.missing(self.run):
            reads_text = job.name in corpora or corpora.intersection(job.text_inputs)
            has_its_model = job.starting_model and JobFolder(self.run, job.starting_model).done
            if reads_text or (has_its_model and scored_on.intersection(job.scored_on)):
                raise LptError(
                    f"The job `{job.label}` still needs the text of {self.step}, so nothing was deleted. "
                    "Finish the run, or take that step out of the experiment and run it again."
                )

    def _forget_corpus(self, copy: Copy) -> None:
        if not copy.folder.done:
            return
        parts = self._parts(copy)
        # First, so that a kill can't lead to the text being prepared again.
        copy.folder.mark_forgotten(parts, as_a_copy=copy.step.name != self.step)
        patterns = ["train*", HOLDOUT_FILE]
        if VALIDATION in parts:
            patterns.append("valid.*")
        for pattern in patterns:
            for path in copy.step.folder.glob(pattern):
                remove(path)

    def _remove_unusable_jobs(self) -> None:
        """What a killed or damaged job holds can't be told. Preparation starts again from nothing anyway."""
        readable = {copy.job.name for copy in self.doomed}
        for job in self.jobs:
            folder = JobFolder(self.run, job.name)
            is_damaged = job.corpus_name == self.step and job.name not in readable
            if is_damaged or (job.prepares and not folder.done):
                remove(folder.path)

    def _forget_hashtag_sets(self, sets: set[str]) -> None:
        for job in self.jobs:
            folder = JobFolder(self.run, job.name)
            if job.name in sets or sets.intersection(job.scored_on):
                if not folder.done:
                    remove(folder.path)
                elif job.name in sets:
                    folder.mark_forgotten([TRAINING, VALIDATION])
                for path in (folder.data, *folder.path.glob("predictions.*")):
                    remove(path)

    def _forget_in_memories(self, corpora: set[str]) -> int:
        by_name = {job.name: job for job in self.jobs}
        shares: dict[str, list[str]] = {}  # the steps to empty, by memory
        for job in self.jobs:
            memory = JobFolder(self.run, job.name).memory
            settle(memory)
            for name in step_names(memory):
                if self._is_doomed(job, name, by_name, corpora) and holds_step(memory, name):
                    shares.setdefault(job.name, []).append(name)
        for job in self.jobs:
            folder = JobFolder(self.run, job.name)
            if job.replayed_memory in shares and not folder.done:
                remove(folder.path)  # it can't resume with another memory
        for memory_job, names in shares.items():
            for name in names:
                forget_step(JobFolder(self.run, memory_job).memory, name)
        return len(shares)

    def _is_doomed(self, memory: Job, name: str, by_name: dict[str, Job], corpora: set[str]) -> bool:
        """Whether a memory's share under a name came from one of the corpora. Each is built on the last."""
        link: Job | None = memory
        while link is not None:
            for data in link.text_inputs:
                if data in by_name and by_name[data].corpus_name == name:
                    return data in corpora
            link = by_name.get(link.replayed_memory or "")
        return name == self.step or any(copy.step.name == name for copy in self.doomed)  # it was inherited
