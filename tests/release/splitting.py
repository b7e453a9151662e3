"""The releases validated on 5% of any corpus. Their losses can be matched only on the same split."""

from contextlib import contextmanager

import pytest

from lpt_fairseq.corpora import split
from lpt_fairseq.execution import children, launch
from lpt_fairseq.jobs.prepare import Prepare
from tests.warm import warm_runs


@contextmanager
def splitting_as_released():
    """Corpora are prepared in this process, where the patch holds. All other jobs run as in `warm`."""
    in_a_child = children.attempt

    def attempt(run, job, *arguments):
        if isinstance(job, Prepare):
            launch.do_in_this_process(run, job)
        else:
            in_a_child(run, job, *arguments)

    with pytest.MonkeyPatch.context() as patch, warm_runs():
        patch.setattr(split, "ENOUGH_ITEMS", 0)
        patch.setattr(children, "attempt", attempt)
        yield
