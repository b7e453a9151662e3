"""`lpt prepare` and `lpt show`."""

import argparse
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from lpt_fairseq.corpora.options import CorpusOptions, Flag
from lpt_fairseq.errors import LptError
from lpt_fairseq.flags import flag_name

if TYPE_CHECKING:
    from lpt_fairseq.corpora.source import Source

# Those keys that can't be taken for plain words, and the others where a message asks for them.
_KEY_IN_MESSAGE = re.compile(
    r"(?<= )(text_field|date_field|date_order|skip_broken|allow_repeats)\b"
    r"|(?<=[Ss]et )(element|sheet|format|encoding)\b"
)


def add_commands(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("prepare", help="add time steps to a stream, from text files")
    parser.add_argument(
        "files", metavar="FILE", nargs="+", help="files, archives, folders, globs or addresses"
    )
    parser.add_argument("--stream", type=Path, required=True, help="the stream's folder, made if need be")
    parser.add_argument("--step", metavar="NAME", help="the step's name; with --split-by, the names' prefix")
    parser.add_argument(
        "--split-by", metavar="KEY", help="make a step for each year, quarter, month or FIELD value"
    )
    parser.add_argument("--workers", metavar="N", type=count, help="processes (default: one for each core)")

    tokenizer = parser.add_argument_group("the tokenizer, for a new stream").add_mutually_exclusive_group()
    tokenizer.add_argument("--model", help="a hub name, a model's folder, or a sentencepiece .model file")
    tokenizer.add_argument("--vocab-size", metavar="N", type=count, help="train sentencepiece on these files")

    add_reading_options(parser, makes_steps=True)
    parser.set_defaults(run=_prepare)

    parser = commands.add_parser("show", help="print a step's documents, decoded, one a line")
    parser.add_argument("stream", metavar="STREAM", type=Path)
    parser.add_argument("--step", metavar="NAME", help="needed when the stream has several")
    parser.add_argument("--split", choices=("train", "valid", "holdout"), help="(default: train, then valid)")
    parser.add_argument("--limit", metavar="N", type=count, help="print at most this many")
    parser.set_defaults(run=_show, only_prints=True)


def add_reading_options(parser: argparse.ArgumentParser, makes_steps: bool = False) -> None:
    group = parser.add_argument_group("what to read (an experiment's stream entry has the same keys)")
    for key, field in CorpusOptions.model_fields.items():
        flag: Flag = field.metadata[0]
        if flag.only_for_steps and not makes_steps:
            continue
        value = {"metavar": flag.metavar, "type": flag.parse}
        form: dict[str, Any] = {} if flag.action == "store_true" else value
        group.add_argument(flag_name(key), action=flag.action, default=None, help=flag.help, **form)


def count(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**31):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def reading_of(args: argparse.Namespace) -> dict[str, Any]:
    """The fields of `CorpusOptions`, as an experiment file would give them."""
    reading = {key: getattr(args, key, None) for key in CorpusOptions.model_fields}
    if args.where:
        reading["where"] = _conditions(args.where)
    if args.text_field and len(args.text_field) == 1:
        reading["text_field"] = args.text_field[0]
    return reading


def _conditions(words: list[str]) -> dict[str, list[str]]:
    where: dict[str, list[str]] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals:
            raise LptError(f"--where takes FIELD=VALUE, as in lang=en, not {word!r}.")
        where.setdefault(name.strip(), []).append(value)
    return where


@contextmanager
def flags_in_errors() -> Iterator[None]:
    """Messages name an experiment file's keys. Here the user needs the flags."""
    try:
        yield
    except LptError as error:
        raise LptError(_KEY_IN_MESSAGE.sub(lambda key: flag_name(key[0]), str(error))) from None


@flags_in_errors()
def _prepare(args: argparse.Namespace) -> None:
    from rich.console import Console

    from lpt_fairseq.corpora.documents import DocumentReader
    from lpt_fairseq.corpora.prepare import prepare_split, prepare_step
    from lpt_fairseq.corpora.source import Source, expand, listing
    from lpt_fairseq.corpora.summary import progress_bar, summary_table
    from lpt_fairseq.models.chat_template import chat_tokenizer

    if args.step is None and not args.split_by:
        raise LptError("Name the step with --step, or make several with --split-by.")
    source = Source(files=expand(args.files, Path()), **reading_of(args))
    if remark := listing(args.files, Path()).remark():
        print(remark)
    if not _has_step(args.stream, args.step):  # a finished step stands, whatever today's checks would say
        print(*DocumentReader(source, args.split_by).summary(), sep="\n")
    with _tokenizer_folder(args, source) as model, progress_bar() as progress:
        options = {"progress": progress, "workers": args.workers, "chat_tokenizer": chat_tokenizer}
        if args.split_by:
            steps = prepare_split(source, args.stream, args.split_by, model, args.step, **options)
        else:
            steps = [prepare_step(source, args.stream, args.step, model, **options)]
    Console(width=None if sys.stdout.isatty() else 120).print(summary_table(steps))


def _has_step(stream: Path, name: str | None) -> bool:
    from lpt_fairseq.data.stream import step_folder

    return name is not None and step_folder(stream, name).exists()


@contextmanager
def _tokenizer_folder(args: argparse.Namespace, source: "Source") -> Iterator[Path]:
    from lpt_fairseq.corpora.documents import documents
    from lpt_fairseq.data import stream, tokenizers
    from lpt_fairseq.models.io.source import is_adapter

    model = Path(args.model).expanduser() if args.model else None
    if model is None and stream.is_stream(args.stream):
        yield args.stream
        return
    with TemporaryDirectory() as scratch:
        folder = Path(scratch) / "model"
        if args.vocab_size:
            tokenizers.train_sentencepiece(folder, documents(source), args.vocab_size)
        elif model is None:
            raise LptError("A new stream needs a tokenizer. Give --model, or --vocab-size to train one.")
        elif model.suffix == ".model" and model.is_file():
            tokenizers.write_sentencepiece_tokenizer(folder, model)
        elif tokenizers.has_tokenizer(model) and not ((model / "config.json").exists() or is_adapter(model)):
            folder = model
        else:
            from lpt_fairseq.models.io.convert import import_model

            import_model(args.model, folder)
        yield folder


def _show(args: argparse.Namespace) -> None:
    from lpt_fairseq.corpora.formats.text import one_line
    from lpt_fairseq.corpora.show import decoded
    from lpt_fairseq.data.stream import open_step, steps

    names = [step.name for step in steps(args.stream)]
    if args.step is None and len(names) != 1:
        raise LptError(f"Choose a step with --step. The stream has: {', '.join(names) or 'none'}.")
    encoding = sys.stdout.encoding or "utf-8"
    for text in islice(decoded(open_step(args.stream, args.step), args.split), args.limit):
        print(one_line(text).encode(encoding, "backslashreplace").decode(encoding))
