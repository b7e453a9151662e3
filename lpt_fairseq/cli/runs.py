"""lpt run, status, cancel, forget, undo and prune"""

import argparse
from pathlib import Path

from lpt_fairseq import api


def add_commands(commands: argparse._SubParsersAction) -> None:
    run = commands.add_parser(
        "run",
        help="run an experiment, or whatever of it is missing",
        description="Check an experiment file, prepare its data, train and score each method, and report. "
        "Run again, it does only what is missing.",
    )
    run.add_argument("experiment", metavar="EXPERIMENT.yaml", type=Path)
    run.add_argument("--out", metavar="RUN", type=Path, required=True, help="the run's folder")
    run.add_argument("--cluster", choices=("local", "slurm"), default="local", help="default: local")
    run.add_argument("--dry-run", action="store_true", help="print the commands and the size; write nothing")
    run.add_argument("--wait", action="store_true", help="on SLURM, follow the run to its end")
    run.add_argument(
        "--todays-defaults", action="store_true", help="in place of those that the run began with"
    )
    run.add_argument("overrides", metavar="key=value", nargs="*", help="as in train.lr=3e-4")
    run.set_defaults(run=_run)

    for name, function, summary in (
        ("status", _status, "show what is done, running and failed, and where its log is"),
        ("cancel", _cancel, "stop a run's jobs; `lpt run` can go on from there"),
    ):
        parser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        parser.add_argument("folder", metavar="RUN", type=Path, help="the --out of `lpt run`")
        parser.set_defaults(run=function)

    forget = commands.add_parser(
        "forget",
        help="delete a step's text from a run",
        description="Delete a step's text from a run's shards, memories, validation and hashtag sets, and "
        "list what remains. Scores and models stay, and the run can go on with later steps.",
    )
    forget.add_argument("folder", metavar="RUN", type=Path, help="the --out of `lpt run`")
    forget.add_argument("--step", metavar="NAME", required=True)
    forget.add_argument(
        "--keep",
        nargs="+",
        choices=("memory", "validation", "nothing"),
        default=[],
        help="samples that you may keep",
    )
    forget.set_defaults(run=_forget)

    undo = commands.add_parser(
        "undo",
        help="go back to an earlier step of `lpt update`",
        description="Have the next update and export start from another accepted step. Nothing is deleted.",
    )
    undo.add_argument("folder", metavar="RUN", type=Path)
    undo.add_argument(
        "--to", metavar="STEP", help="an earlier or an undone step (default: the one before the last)"
    )
    undo.set_defaults(run=_undo)

    prune = commands.add_parser(
        "prune",
        help="free the weights of old steps",
        description="Delete the weights of all but the last accepted steps. Every score stays.",
    )
    prune.add_argument("folder", metavar="RUN", type=Path)
    prune.add_argument("--keep", metavar="N", type=int, default=api.KEPT_STEPS, help="(default: %(default)s)")
    prune.set_defaults(run=_prune)


def _run(args: argparse.Namespace) -> None:
    api.run(
        args.experiment,
        args.out,
        args.overrides,
        cluster=args.cluster,
        dry_run=args.dry_run,
        wait=args.wait,
        todays_defaults=args.todays_defaults,
    )


def _status(args: argparse.Namespace) -> None:
    from lpt_fairseq.runs.status import plain_console

    plain_console().print(api.Run(args.folder).status())


def _cancel(args: argparse.Namespace) -> None:
    print(api.Run(args.folder).cancel())


def _forget(args: argparse.Namespace) -> None:
    print(api.Run(args.folder).forget(args.step, args.keep))


def _undo(args: argparse.Namespace) -> None:
    print(api.Run(args.folder).undo(args.to))


def _prune(args: argparse.Namespace) -> None:
    print(api.Run(args.folder).prune(args.keep))
