"""lpt memory"""

import argparse
from pathlib import Path

from lpt_fairseq.cli.corpora import count
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import folder_for_text


def add_commands(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "memory",
        help="make a replay memory from corpora that were trained on elsewhere",
        description="Sample a memory for --replay-memory, with an equal share for each corpus.",
    )
    parser.add_argument("data", metavar="DATA", nargs="+", help="streams, or data-bins as dir or dir1:dir2")
    parser.add_argument("--out", metavar="MEMORY", type=Path, required=True, help="the folder to write")
    parser.add_argument("--model", required=True, help="the model that will replay it, for its dictionary")
    parser.add_argument("--size", metavar="N", type=count, default=100_000, help="examples (default: 100000)")
    parser.add_argument("--tokens-per-sample", metavar="N", type=count, default=128, help="(default: 128)")
    parser.add_argument("--seed", metavar="N", type=count, default=1, help="(default: 1)")
    parser.set_defaults(run=_memory)


def _memory(args: argparse.Namespace) -> None:
    from lpt_fairseq.data.memory import memory_of
    from lpt_fairseq.data.stream import is_stream, open_step, steps
    from lpt_fairseq.data.vocabulary import Vocabulary
    from lpt_fairseq.models.io.source import locate

    if args.tokens_per_sample < 3:
        raise LptError("--tokens-per-sample must be at least 3.")
    corpora = []
    for data in args.data:
        corpora += steps(Path(data)) if is_stream(Path(data)) else [open_step(data)]
    model = locate(args.model)

    from lpt_fairseq.models.checkpoint import check_dictionary
    from lpt_fairseq.models.io.convert import read_any_format
    from lpt_fairseq.models.store import read_description

    description = read_description(model) if (model / "model.pt").exists() else read_any_format(model)[0]
    for step in corpora:
        check_dictionary(description, Path(args.model), Vocabulary.read(step.dictionary), step.dictionary)
    with folder_for_text() as scratch:
        memory = memory_of(
            corpora, args.out, scratch, length=args.tokens_per_sample, size=args.size, seed=args.seed
        )
    shares = ", ".join(f"{shard.documents:,} of {name}" for name, shard in memory.shards.items())
    print(f"Wrote {args.out}: {len(memory):,} examples; {shares}.")
