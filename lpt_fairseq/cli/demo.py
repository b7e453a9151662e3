"""lpt demo"""

import argparse
from pathlib import Path


def add_commands(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "demo",
        help="compare three methods in a few minutes, on text that is already installed",
        description="Take BERT-tiny through the documentation of SymPy, Python and scikit-learn with "
        "naive, er and logit_kd, and report what each forgot. Run again, it does only what is missing.",
    )
    parser.add_argument(
        "--out", type=Path, default=Path("lpt-demo"), metavar="RUN", help="default: %(default)s"
    )
    parser.set_defaults(run=_demo)


def _demo(args: argparse.Namespace) -> None:
    from lpt_fairseq.demo.run import run_demo

    run_demo(args.out)
