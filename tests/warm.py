"""Jobs and fairseq's commands without a cold start: forked from a process that has made the imports."""

import gc
import importlib
import multiprocessing
import os
import signal
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from subprocess import CompletedProcess
from types import SimpleNamespace

import pytest

from lpt_fairseq.execution import children, launch
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.jobs.kinds import KINDS

PRELOADED = (
    "lpt_fairseq.jobs.kinds",
    *(module for kind in KINDS.values() for module in kind.modules),
    "transformers.modeling_utils",
    "transformers.models.bert.modeling_bert",
    "transformers.models.gpt2.modeling_gpt2",
    "peft",
    "pytest",  # multiprocessing imports the main script in every child
)


def warm_up():
    children.warm_up([SimpleNamespace(slow_imports=PRELOADED)], threads=None)


@contextmanager
def warm_runs():
    from matplotlib.figure import Figure

    with_workers = launch._work_here

    def work(console, run, plan, jobs, planned):
        if planned.local.ranks > 1:
            with_workers(console, run, plan, jobs, planned)
        else:
            work_in_turn(console, run, plan, jobs, planned)

    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(launch, "_work_here", work)
        patches.setattr(Figure, "savefig", lambda _, path, **options: Path(path).touch())
        yield


def work_in_turn(console, run, plan, jobs, planned):
    warm_up()
    for job in jobs:
        folder = JobFolder(run, job.name)
        folder.forget_failure()
        try:
            children.attempt(run.absolute(), job, [dict(os.environ)], planned.device)
        except children.JobFailed as failure:
            folder.fail(str(failure))
        else:
            console.print(*job.news(folder.result()), sep="\n")


def run_fairseq(command, *argv, **environment):
    """As `subprocess.run` of fairseq-COMMAND. Its `stdout` has the errors too."""
    warm_up()
    argv = [f"fairseq-{command}", *map(str, argv)]
    with tempfile.NamedTemporaryFile("r") as output:
        process = multiprocessing.get_context("forkserver").Process(
            target=_run_here, args=(command, argv, os.environ | environment, output.name)
        )
        process.start()
        process.join(300)  # only so that a fault ends the test
        process.kill()
        process.join()
        return CompletedProcess(argv, process.exitcode, output.read())


def _run_here(command, argv, environment, output):
    # The process starts as the fork server is set up for jobs.
    gc.freeze()
    gc.enable()
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    multiprocessing.set_start_method(None, force=True)

    os.environ.update(environment)
    children._log_to(Path(output))
    sys.argv = argv
    importlib.import_module(f"fairseq_cli.{command}").cli_main()
