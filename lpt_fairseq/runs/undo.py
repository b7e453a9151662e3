"""`lpt undo`: making another accepted step the one that the next update and export start from."""

import shlex
from pathlib import Path

from lpt_fairseq.errors import LptError, nearest
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.runs.history import History, is_updated
from lpt_fairseq.runs.locking import UPDATE_LOCK, locked
from lpt_fairseq.runs.records import BASE


def undo(run: Path, to: str | None) -> str:
    """Go back one step, or to the step `to`, which may be one that was undone. It deletes nothing."""
    if not is_updated(run):
        raise LptError(
            f"{run} was made from an experiment file. Take the step out of that, and run it again."
        )
    with locked(run, UPDATE_LOCK):
        history = History.load(run)
        last = history.last_accepted
        if to is None and last is None:
            raise LptError(f"{run} has no accepted step to undo.")
        head = last.parent if last and to is None else _place_of(history, str(to))
        if head == history.head:
            return f"The run is at {_in_words(history)} already."
        if head is not None and not JobFolder(run, history.attempts[head].job).weights.exists():
            step = history.attempts[head].step
            raise LptError(
                f"The weights after {step} have been pruned. `lpt status {run}` shows those that are left."
            )
        history.head, history.unconcluded = head, False
        history.save()
    way_back = shlex.join(["lpt", "undo", str(run), "--to", last.step if last else BASE])
    return (
        f"The next update and export start from {_in_words(history)}. An earlier export is not changed.\n"
        f"To return: `{way_back}`"
    )


def _place_of(history: History, step: str) -> int | None:
    """Where a name was used again after an undo, the step on the present path stands, or else the latest."""
    if step == BASE:
        return None
    passed = [place for place, attempt in enumerate(history.attempts) if attempt.passed]
    places = {history.attempts[place].step: place for place in [*passed, *history.path_to(history.head)]}
    if step not in places:
        raise LptError(
            f"{history.run} has accepted no step {step!r}.{nearest(step, places)} "
            f"It has: {', '.join([BASE, *places])}."
        )
    return places[step]


def _in_words(history: History) -> str:
    last = history.last_accepted
    return f"the model after {last.step}" if last else "the starting model"
