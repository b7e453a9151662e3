"""The `lpt` command. These modules only parse arguments, and import the work when it is called for."""

import argparse
import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from typing import Any, TextIO, cast

from lpt_fairseq import __version__
from lpt_fairseq.cli import corpora, demo, doctor, memories, methods, models, report, runs, updates
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import USER_DIR


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lpt", description="Lifelong pretraining for language models.")
    parser.add_argument("--version", action="version", version=f"lpt {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for group in (demo, updates, runs, report, methods, models, corpora, memories, doctor):
        group.add_commands(commands)
    user_dir = commands.add_parser("user-dir", help="print the --user-dir for fairseq's commands")
    user_dir.set_defaults(run=lambda _: print(USER_DIR))
    return parser


class _Unbreakable:
    """An output whose reader may leave, as `head` does. The command goes on to its true exit status."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except BrokenPipeError:
            _discard(self._stream)
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except BrokenPipeError:
            _discard(self._stream)


def _discard(stream: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    logging.basicConfig(level=logging.WARNING)  # or else the first library to be imported picks the level
    atexit.register(gc.freeze)  # or else Python spends most of a second on collecting torch's modules
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an ASCII terminal can't show every name
    parser = build_parser()
    args, extra = parser.parse_known_args(argv)
    # argparse leaves a key=value that follows an option unparsed.
    if extra and hasattr(args, "overrides") and not any(word.startswith("-") for word in extra):
        args.overrides += extra
    elif extra:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    if getattr(args, "only_prints", False):
        return _run(args)
    stdout, stderr = (cast(TextIO, _Unbreakable(stream)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(stdout), redirect_stderr(stderr):
        return _run(args)


def _run(args: argparse.Namespace) -> int:
    try:
        if find_spec("fairseq") is None:
            raise LptError(
                "fairseq is not installed. On Python 3.10, run `conda install -c conda-forge fairseq`."
            )
        status = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `lpt show | head`
        if not getattr(args, "only_prints", False):
            raise
        _discard(sys.stdout)
        return 0
    except (LptError, OSError) as error:
        print(f"lpt: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("lpt: interrupted. Run the same command again to go on.", file=sys.stderr)
        return 130
    return status if isinstance(status, int) else 0
