"""The releases validated on 5% of any corpus. Their losses can be matched only on the same split."""

from contextlib import contextmanager

import pytest

from lpt_fairseq.corpora import split
from lpt_fairseq.execution import children, launch
from lpt_fairseq.files import working_in
from lpt_fairseq.jobs.folder import folder_here
from lpt_fairseq.jobs.prepare import Prepare
from tests.warm import work_in_turn


@contextmanager
def splitting_as_released():
    """Corpora are prepared in this process, where the patch holds. All other jobs run as in `warm`."""
    in_a_child = children.attempt

    def attempt(run, job, *arguments):
        if not isinstance(job, Prepare):
            return in_a_child(run, job, *arguments)
        with working_in(run):
            folder = folder_here(job.name)
            folder.start(job.to_record())
            folder.finish(job.work(folder), seconds=0)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(split, "ENOUGH_ITEMS", 0)
        patch.setattr(children, "attempt", attempt)
        patch.setattr(launch, "_work_here", work_in_turn)
        yield
