"""Time `lpt prepare` beside fairseq's own route to RoBERTa's shards, and see how it scales. Linux only.

    python benchmarks/prepare.py CORPUS_FOLDER

A corpus smaller than the size asked for is repeated. Both routes cache words, which plain repeats would
flatter: so every word that the corpus has only once is spelled anew in each repeat.
"""

import argparse
import itertools
import os
import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple
from xml.sax.saxutils import escape

import numpy as np
import pyarrow
import tokenizers
from huggingface_hub import hf_hub_download

from lpt_fairseq.corpora.documents import documents
from lpt_fairseq.corpora.source import Source, expand
from lpt_fairseq.data.shards import Shard
from lpt_fairseq.data.stream import open_step
from lpt_fairseq.data.tokenizers.huggingface import write_huggingface_tokenizer
from lpt_fairseq.files import remove

SCRIPTS = Path(sys.executable).parent
NOT_IN_XML = re.compile(r"[\x00-\x1f\ufffe\uffff]")


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peak of all processes together


def memory_of(session: int) -> float:
    """Proportional set sizes, so that what forked workers share is counted once."""
    kilobytes = 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            if os.getsid(int(process.name)) == session:
                kilobytes += int((process / "smaps_rollup").read_text().split("\nPss:")[1].split()[0])
    return kilobytes * 1024 / 1e6


def measure(*command: object) -> Cost:
    start, peak = time.perf_counter(), 0.0
    with TemporaryFile("w+") as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, start_new_session=True)
        while process.returncode is None:
            peak = max(peak, memory_of(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read()}")
    return Cost(time.perf_counter() - start, peak)


def write_text(corpus: Path, out: Path, megabytes: int) -> None:
    texts, size = [], 0
    for text in documents(Source(expand([corpus], Path()))):
        texts.append(" ".join(text.replace("\0", "").split()))
        if (size := size + len(text)) > 1e8:
            break
    counts = Counter(word for text in texts for word in text.split())
    marked = [" ".join(word + "\0" * (counts[word] == 1) for word in text.split()) for text in texts]
    with out.open("wb") as file:
        for repeat in itertools.count():
            suffix = "".join(chr(ord("a") + int(digit)) for digit in str(repeat)) if repeat else ""
            for text in marked:
                file.write((text + "\0\n").replace("\0", suffix).encode())
                if file.tell() >= megabytes * 1e6:
                    return


def as_xml(text: Path) -> Path:
    """PubMed's layout."""
    record = "<PubmedArticle><Abstract><AbstractText>{}</AbstractText></Abstract></PubmedArticle>\n"
    with text.open(encoding="utf-8") as lines, text.with_suffix(".xml").open("w", encoding="utf-8") as file:
        file.write("<PubmedArticleSet>\n")
        file.writelines(record.format(escape(NOT_IN_XML.sub(" ", line))) for line in lines)
        file.write("</PubmedArticleSet>\n")
    return text.with_suffix(".xml")


def as_arrow(text: Path) -> Path:
    """As `datasets` writes it."""
    path, schema = text.with_suffix(".arrow"), pyarrow.schema({"text": pyarrow.string()})
    with text.open(encoding="utf-8") as lines, pyarrow.ipc.new_stream(str(path), schema) as writer:
        while batch := list(itertools.islice(lines, 1000)):
            writer.write(pyarrow.record_batch([batch], schema=schema))
    return path


def ours(text: Path, model: Path, workers: int) -> Cost:
    stream = text.with_name("stream")
    remove(stream)
    options = ["--stream", stream, "--step", "all", "--model", model, "--workers", workers]
    return measure(SCRIPTS / "lpt", "prepare", text, *options)


def fairseqs(text: Path, workers: int) -> list[Cost]:
    """The two commands of fairseq's examples/roberta/README.pretraining.md."""
    ids = text.with_name("ids")
    encoder = hf_hub_download("openai-community/gpt2", "vocab.json")
    merges = hf_hub_download("openai-community/gpt2", "merges.txt")
    dictionary = hf_hub_download("distilbert/distilroberta-base", "dict.txt")  # roberta.base's own
    encode = ["--encoder-json", encoder, "--vocab-bpe", merges, "--inputs", text, "--outputs", ids]
    binarize = [
        "--only-source",
        "--srcdict",
        dictionary,
        "--trainpref",
        ids,
        "--destdir",
        text.with_name("bin"),
    ]
    script = "fairseq.examples.roberta.multiprocessing_bpe_encoder"
    return [
        measure(sys.executable, "-m", script, *encode, "--keep-empty", "--workers", workers),
        measure(SCRIPTS / "fairseq-preprocess", *binarize, "--workers", workers),
    ]


def items(shard: Shard) -> set[bytes]:
    tokens, sizes = shard.open()
    return {item.tobytes() for item in np.split(tokens, np.cumsum(sizes)[:-1])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path, help="a folder or file that `lpt prepare` reads")
    parser.add_argument("--megabytes", type=int, default=100, help="of text for both routes")
    parser.add_argument("--scale", type=int, default=10, help="lpt also gets this many times as much")
    parser.add_argument("--documents", type=int, default=3_000_000, help="for the memory a document takes")
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()

    def row(route: str, megabytes: int, cost: Cost) -> None:
        figures = f"{cost.seconds:.1f} | {megabytes / cost.seconds:.2f} | {cost.megabytes:.0f}"
        print(f"| {route} | {megabytes} | {figures} |", flush=True)

    def other_formats(megabytes: int) -> None:
        for name, convert in (("XML", as_xml), ("Arrow", as_arrow)):
            row(f"`lpt prepare`, {name}", megabytes, ours(converted := convert(text), model, args.workers))
            converted.unlink()

    with TemporaryDirectory() as scratch:
        text, model = Path(scratch) / "text.txt", Path(scratch) / "model"
        tokenizer = tokenizers.Tokenizer.from_file(
            hf_hub_download("FacebookAI/roberta-base", "tokenizer.json")
        )
        special_ids = {"bos": 0, "pad": 1, "eos": 2, "unk": 3, "mask": 50264}
        write_huggingface_tokenizer(model, tokenizer, special_ids, 50265)

        print("| route | MB of text | seconds | MB/s | peak memory, MB |\n|---|---|---|---|---|")
        write_text(args.corpus, text, args.megabytes)
        encode, binarize = fairseqs(text, args.workers)
        theirs = Cost(encode.seconds + binarize.seconds, max(encode.megabytes, binarize.megabytes))
        row("GPT-2 BPE, then `fairseq-preprocess`", args.megabytes, theirs)
        row("`lpt prepare`", args.megabytes, small := ours(text, model, args.workers))
        trained = set().union(*map(items, open_step(text.with_name("stream")).train))
        equal = len(trained & items(Shard.at(text.with_name("bin") / "train")))
        other_formats(args.megabytes)

        write_text(args.corpus, text, args.megabytes * args.scale)
        row("`lpt prepare`", args.megabytes * args.scale, large := ours(text, model, args.workers))
        other_formats(args.megabytes * args.scale)

        peaks = []
        for count in (args.documents // 3, args.documents):
            with text.open("w") as file:
                file.writelines(f"a{number // 1000:x}bcd efg{number % 1000:x}\n" for number in range(count))
            peaks.append(ours(text, model, args.workers).megabytes)

    print(f"\n{theirs.seconds / small.seconds:.1f} times as fast as fairseq's route.")
    print(f"{equal:,} of {len(trained):,} training documents have the same ids by both routes.")
    print(f"{args.scale} times the text takes {large.seconds / small.seconds:.1f} times as long.")
    slope = (peaks[1] - peaks[0]) * 1e6 / (args.documents - args.documents // 3)
    print(
        f"Each further document adds {slope:.0f} bytes: {args.documents:,} tiny ones take {peaks[1]:.0f} MB."
    )


if __name__ == "__main__":
    main()
