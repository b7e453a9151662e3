"""Jobs and fairseq's commands without a cold start: forked from a process that has made the imports."""

import gc
import multiprocessing
import os
import pkgutil
import signal
import socket
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from subprocess import CompletedProcess
from types import SimpleNamespace

import pytest

from lpt_fairseq.execution import children, local
from lpt_fairseq.jobs.kinds import KINDS

PRELOADED = (
    "lpt_fairseq.jobs.kinds",
    *(module for kind in KINDS.values() for module in kind.modules),
    "transformers.modeling_utils",
    "transformers.models.bert.modeling_bert",
    "transformers.models.gpt2.modeling_gpt2",
    "torch.distributed.fsdp",
    "torch.distributed.checkpoint",
    "pytest",  # multiprocessing imports the main script in every child
)


def warm_up():
    children.warm_up([SimpleNamespace(slow_imports=PRELOADED)], threads=None)


class WarmWorker(local.Worker):
    def _environments(self, job):
        """The fork server has the variables of an earlier test."""
        return [os.environ | environment for environment in super()._environments(job)]


@contextmanager
def working_in_this_process(run, jobs, resources, device):
    warm_up()
    WarmWorker(run.absolute(), jobs, resources, number=0, lifeline="", gpus=None, device=device).work()
    yield lambda: False


@contextmanager
def warm_runs():
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(local, "working", working_in_this_process)
        patches.setattr("lpt_fairseq.report.write.write_images", lambda *_: [])
        yield


def run_fairseq(command, *argv, **environment):
    """As `subprocess.run` of fairseq-COMMAND. Its `stdout` has the errors too."""
    return run_warm(f"fairseq_cli.{command}:cli_main", *argv, **environment)


def run_warm(function, *argv, **environment):
    """The same for any program's main function, named as `module:function`."""
    warm_up()
    argv = [function, *map(str, argv)]
    with tempfile.NamedTemporaryFile("r") as output:
        process = multiprocessing.get_context("forkserver").Process(
            target=_run_here, args=(function, argv, os.environ | environment, output.name)
        )
        process.start()
        process.join(300)  # only so that a fault ends the test
        process.kill()
        process.join()
        return CompletedProcess(argv, process.exitcode, output.read())


def on_two_ranks(function, *argv):
    on_ranks(2, function, *argv)


def on_ranks(count, function, *argv):
    """With torchrun's variables. The tests of fine-tuning start torchrun itself."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    warm_up()
    with ThreadPoolExecutor(count) as pool:
        ranks = []
        for environment in children.rank_environments(count, "127.0.0.1", port):
            ranks.append(pool.submit(run_warm, function, *argv, **environment))
    for rank in ranks:
        assert rank.result().returncode == 0, rank.result().stdout


def _run_here(function, argv, environment, output):
    # The process starts as the fork server is set up for jobs.
    gc.freeze()
    gc.enable()
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    multiprocessing.set_start_method(None, force=True)

    os.environ.update(environment)
    children._log_to(Path(output))
    sys.argv = argv
    pkgutil.resolve_name(function)()
