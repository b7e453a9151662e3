"""`fairseq-train`, run in this process. Importing this sends all logging to stdout, as that command does."""

from collections.abc import Sequence

import torch._dynamo  # noqa: F401 - optimizers import it, in seconds; a process forked from here is spared that
from fairseq.distributed import utils as distributed_utils
from fairseq_cli.train import main

from lpt_fairseq import compat
from lpt_fairseq.tasks.command_line import check_options


def train(argv: Sequence[str]) -> None:
    """`argv` is fairseq-train's."""
    cfg = check_options(argv)
    compat.forget_earlier_runs()
    distributed_utils.call_main(cfg, main)
