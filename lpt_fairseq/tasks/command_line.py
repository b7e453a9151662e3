"""Reading fairseq-train's command line, with the flags that plug-ins add."""

import argparse
import contextlib
import io
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from fairseq import options, utils

from lpt_fairseq.compat.options import config_from
from lpt_fairseq.criterions import lifelong_mlm as criterion
from lpt_fairseq.errors import LptError, nearest
from lpt_fairseq.files import USER_DIR
from lpt_fairseq.methods.registry import all_components, options_of
from lpt_fairseq.methods.settings import gather_users_flags
from lpt_fairseq.models.architectures import ARCHITECTURES
from lpt_fairseq.tasks.lifelong_mlm_options import build_components, check_config
from lpt_fairseq.tasks.stock_options import translated


def parse_with_plugins(
    original: Callable, parser: Any, input_args: Any = None, *more: Any, **named: Any
) -> Any:
    """Stands around fairseq's `parse_args_and_arch`, which knows no flags of a plug-in."""
    argv = sys.argv[1:] if input_args is None else input_args
    if "lifelong_" not in " ".join(argv):  # someone else's task may have a --plugins of its own
        return original(parser, input_args, *more, **named)
    argv, declared = gather_users_flags(argv)
    if re.search(r"--task[ =]lifelong_[mc]lm", " ".join(argv)):
        argv = translated(argv)
    parsed = original(parser, argv, *more, **named)
    args = parsed[0] if isinstance(parsed, tuple) else parsed
    for name in declared:
        if hasattr(args, name):
            raise LptError(f"A plug-in declares the option {name}, which fairseq has already. Rename it.")
    return parsed


def parse_options(argv: Sequence[str]) -> argparse.Namespace:
    utils.import_user_module(argparse.Namespace(user_dir=str(USER_DIR)))
    parser = options.get_training_parser()
    parser.allow_abbrev = False
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            args, unknown = options.parse_args_and_arch(parser, list(map(str, argv)), parse_known=True)
    except SystemExit:
        reason = complaint.getvalue().split("error: ")[-1].strip()
        raise LptError(f"fairseq refuses an option: {reason}") from None
    if unknown:
        name = unknown[0].lstrip("-").partition("=")[0].replace("-", "_")
        known = [*vars(args), *options_of(all_components())]
        raise LptError(f"fairseq has no option {name!r}.{nearest(name, known)}")
    return args


def option_defaults(argv: Sequence[str]) -> dict[str, Any]:
    """Of every option that this command line could set. fairseq's parser leaves out the model's."""
    args = parse_options(argv)
    _, model_config = ARCHITECTURES[args.arch]
    return asdict(model_config()) | vars(args)


def check_options(argv: Sequence[str]) -> Any:
    """Parse a command line as fairseq-train would, without opening its files, and return the config."""
    args = parse_options(argv)
    if args.task in ("lifelong_mlm", "lifelong_clm"):
        check_config(args, objective=args.task.removeprefix("lifelong_"))
        build_components(args)
    if args.criterion in criterion.PRESETS:
        criterion.check_config(args)
    return config_from(args)
