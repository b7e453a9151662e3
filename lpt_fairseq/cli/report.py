"""lpt report"""

import argparse
from pathlib import Path

from lpt_fairseq import api


def add_commands(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "report",
        help="print a run's tables, and write its page",
        description="Print a run's tables, and write report.html, report.md, report.tex and plots/ "
        "in its folder. The run need not have finished.",
    )
    parser.add_argument("folder", metavar="RUN", type=Path, help="the --out of `lpt run`")
    parser.set_defaults(run=_report)


def _report(args: argparse.Namespace) -> None:
    from lpt_fairseq.report.terminal import print_report

    page = api.Run(args.folder).report()
    print_report(args.folder)
    print(f"\nThe page, with plots: {page}")
