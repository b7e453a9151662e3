"""`fairseq-train`, run in this process."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import torch._dynamo  # noqa: F401 - optimizers import it, in seconds; a process forked from here is spared that
from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.distributed import utils as distributed_utils
from fairseq_cli.train import main

from lpt_fairseq import compat
from lpt_fairseq.criterions import lifelong_mlm as criterion
from lpt_fairseq.errors import LptError, nearest
from lpt_fairseq.tasks.lifelong_mlm_options import check_config


def check_options(argv: Sequence[str]) -> Any:
    """Parse a command line as fairseq-train would, without opening its files, and return the config."""
    parser, complaint = options.get_training_parser(), io.StringIO()
    parser.allow_abbrev = False
    try:
        with contextlib.redirect_stderr(complaint):
            args, unknown = options.parse_args_and_arch(
                parser, [str(word) for word in argv], parse_known=True
            )
    except SystemExit:
        raise LptError(
            f"fairseq refuses an option: {complaint.getvalue().split('error: ')[-1].strip()}"
        ) from None
    if unknown:
        name = unknown[0].lstrip("-").partition("=")[0].replace("-", "_")
        raise LptError(f"fairseq has no option {name!r}.{nearest(name, vars(args))}")
    cfg = convert_namespace_to_omegaconf(args)
    if args.task == "lifelong_mlm":
        check_config(args)
    if args.criterion in criterion.PRESETS:
        criterion.check_config(args)
    return cfg


def train(argv: Sequence[str]) -> None:
    """`argv` is fairseq-train's, and names the plug-in with --user-dir."""
    cfg = check_options(argv)
    compat.forget_earlier_runs()
    distributed_utils.call_main(cfg, main)
