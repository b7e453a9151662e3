"""lpt update, check, score and ask"""

import argparse
import json
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from lpt_fairseq import api
from lpt_fairseq.cli.corpora import add_reading_options, count, flags_in_errors, reading_of
from lpt_fairseq.cli.models import add_choices, choices_of
from lpt_fairseq.errors import LptError

FAILED_GATE = 3  # the exit status


def add_commands(commands: argparse._SubParsersAction) -> None:
    update = commands.add_parser(
        "update",
        help="train a run's model on new text, and accept it if it passes the gate",
        description="Prepare, train, score and check one more step. The exit status is 0 if it is accepted "
        "or there is nothing new, 3 if the gate rejects it, and 1 for an error. "
        "Running it again does the work once.",
    )
    update.add_argument("folder", metavar="RUN", type=Path, help="the run's folder, made if need be")
    update.add_argument(
        "overrides",
        metavar="FILE|key=value",
        nargs="+",
        help="files, folders or globs; and settings, such as train.lr=1e-4, which hold from this step on",
    )
    update.add_argument("--step", metavar="NAME", required=True)
    update.add_argument("--model", help="for the first step: a hub name, a folder, or another run")
    update.add_argument(
        "--forget", action="store_true", help="once it is accepted, delete the run's copy of the text"
    )
    update.add_argument(
        "--keep",
        action="append",
        nargs="+",
        metavar="PART",
        help="with --forget: memory, validation or nothing (default: memory validation)",
    )
    update.add_argument(
        "--consume", action="store_true", help="once it is accepted, delete the files that it read whole"
    )
    update.add_argument("--export", metavar="DIR", type=Path, help="write an accepted model to this folder")
    update.add_argument("--cluster", choices=("local", "slurm"), default="local", help="default: local")
    update.add_argument(
        "--dry-run", action="store_true", help="print the settings and the size; write nothing"
    )
    update.set_defaults(run=_update)

    check = commands.add_parser(
        "check",
        help="say whether a step gained, and kept all else",
        description="Put a step to the gate. The exit status is 0 if it passes, and 3 if it fails.",
    )
    check.add_argument("folder", metavar="RUN", type=Path)
    add_choices(check)
    check.set_defaults(run=_check)

    score = commands.add_parser(
        "score",
        help="give a model's loss or other metrics on files, with intervals",
        description="A model's loss in nats per token, with a 95% interval over documents; "
        "or, with --kind, the metrics of another evaluator.",
    )
    score.add_argument("model", metavar="MODEL", help="a hub name, a folder or a run")
    score.add_argument(
        "files", metavar="FILE", nargs="+", help="files, archives, folders or globs; or a task of lm-eval"
    )
    score.add_argument("--against", metavar="MODEL", help="compare with this one, on the same targets")
    score.add_argument(
        "--kind", default="loss", help="loss (the default), questions, choices, cloze, retrieval or harness"
    )
    score.add_argument(
        "--plugins",
        metavar="FILE",
        action="append",
        default=[],
        help="a .py file or a module with your own kind",
    )
    score.add_argument(
        "--tokens-per-sample", metavar="N", type=count, help="an example's length (default: 128)"
    )
    score.add_argument(
        "--max-tokens", metavar="N", type=count, default=api.SCORED_TOKENS, help="(default: %(default)s)"
    )
    score.add_argument("--max-items", metavar="N", type=count, help="with --kind: score only the first N")
    add_choices(score)
    add_reading_options(score)
    score.set_defaults(run=_score)

    ask = commands.add_parser(
        "ask",
        help="show a model's answer to a prompt, beside another's",
        description="A decoder's reply, a masked model's fillings, or an embedder's similarities.",
    )
    ask.add_argument("model", metavar="MODEL", help="a hub name, a folder or a run")
    ask.add_argument("prompt", metavar="PROMPT", help="a question, a text with [MASK] in it, or a query")
    ask.add_argument(
        "passages", metavar="PASSAGE", nargs="*", help="for an embedder: what to compare it with"
    )
    ask.add_argument("--against", metavar="MODEL", help="show its answer too (default for a run: its start)")
    ask.add_argument(
        "--max-tokens",
        metavar="N",
        type=count,
        default=api.REPLY_TOKENS,
        help="of a reply (default: %(default)s)",
    )
    add_choices(ask)
    ask.set_defaults(run=_ask)

    for parser in (update, check, score, ask):
        parser.add_argument("--json", action="store_true", help="print JSON alone on stdout")


def _update(args: argparse.Namespace) -> int:
    # `--keep nothing train.lr=1e-4` puts a setting among the parts.
    kept = [word for words in args.keep or [] for word in words]
    overrides = [word for word in (*args.overrides, *kept) if _is_setting(word)]
    files = [word for word in args.overrides if word not in overrides]
    if not files:
        raise LptError("Name the step's files.")
    keep = [word for word in kept if word not in overrides] or None
    with redirect_stdout(sys.stderr if args.json else sys.stdout):
        verdict = api.update(
            args.folder,
            files,
            args.step,
            overrides,
            model=args.model,
            forget=args.forget,
            keep=keep,
            consume=args.consume,
            export=args.export,
            cluster=args.cluster,
            dry_run=args.dry_run,
        )
    if args.dry_run:
        if args.json:
            _show(verdict, as_json=True)
        return 0
    _show(verdict, args.json)
    return 0 if verdict.passed else FAILED_GATE


def _is_setting(word: str) -> bool:
    """A path may have = in it too, as in data/year=2020."""
    key, equals, _ = word.partition("=")
    return bool(equals) and "/" not in key and not os.path.exists(word)


def _check(args: argparse.Namespace) -> int:
    verdict = api.Run(args.folder).check(**choices_of(args))
    _show(verdict, args.json)
    return 0 if verdict.passed else FAILED_GATE


@flags_in_errors()
def _score(args: argparse.Namespace) -> None:
    measurement = api.score(
        args.model,
        args.files,
        against=args.against,
        kind=args.kind,
        plugins=args.plugins,
        tokens_per_sample=args.tokens_per_sample,
        max_tokens=args.max_tokens,
        max_items=args.max_items,
        reading=reading_of(args),
        **choices_of(args),
    )
    _show(measurement, args.json)


def _ask(args: argparse.Namespace) -> None:
    options = {"against": args.against, "max_tokens": args.max_tokens, **choices_of(args)}
    _show(api.ask(args.model, args.prompt, args.passages, **options), args.json)


def _show(result: Any, as_json: bool) -> None:
    print(json.dumps(result.as_json(), indent=1) if as_json else result)
