"""The paper's scale through `lpt run`: many shards, a memory of 100,000 examples, and planning papers.yaml.

    python benchmarks/scale.py

The data is made up and the model is tiny, so that what grows with the data stands out.
"""

import gzip
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from lpt_fairseq.data.shards import shard_files, write_shard
from lpt_fairseq.data.tokenizers.sentence_piece import train_sentencepiece
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.runs.history import load_plan

PAPERS = Path(__file__).parents[1] / "examples" / "papers.yaml"
SHARD_TOKENS, DOCUMENT_TOKENS = 1_000_000, 1000
S2ORC_SHARDS, S2ORC_SHARD_BYTES = 100, 1 << 30
EXPERIMENT = """
model: {layers: 1, width: 16, ffn_width: 32, heads: 2, positions: 128, tokenizer: tokenizer}
stream:
  - {name: few, data_bin: bin100, updates: 11}
  - {name: many, data_bin: bin1000, updates: 11}
methods: [task_specific, er]
replay: {size: 100000}
sweep: {train.seed: [1, 2, 3]}
"""


def lpt(*words: object, **variables: str) -> tuple[float, str]:
    began = time.monotonic()
    command = [sys.executable, "-m", "lpt_fairseq", *map(str, words)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=os.environ | variables)
    return time.monotonic() - began, done.stdout


def words(rng: random.Random, count: int) -> str:
    return " ".join("".join(rng.choices("abcdefgh", k=4)) for _ in range(count))


def write_data_bins(folder: Path, rng: random.Random) -> None:
    """Every shard is a link to one file. Each is still opened and mapped as a file of its own."""
    (folder / "tokenizer").mkdir()
    train_sentencepiece(folder / "tokenizer", [words(rng, 5000)], 100)
    vocabulary = Vocabulary.read(folder / "tokenizer/dict.txt")
    tokens = np.random.default_rng(0).integers(4, vocabulary.mask, SHARD_TOKENS)
    tokens[DOCUMENT_TOKENS - 1 :: DOCUMENT_TOKENS] = Vocabulary.eos
    sizes = np.full(SHARD_TOKENS // DOCUMENT_TOKENS, DOCUMENT_TOKENS)
    shard = write_shard(folder / "shard", tokens, sizes, len(vocabulary))
    for count in (100, 1000):
        data_bin = folder / f"bin{count}"
        data_bin.mkdir()
        vocabulary.write(data_bin / "dict.txt")
        write_shard(data_bin / "valid", tokens[:DOCUMENT_TOKENS], sizes[:1], len(vocabulary))
        for number in range(count):
            for source, link in zip(
                shard_files(shard.prefix), shard_files(data_bin / f"train{number}"), strict=True
            ):
                os.link(source, link)


def shards_and_memory(folder: Path, rng: random.Random) -> None:
    write_data_bins(folder, rng)
    (folder / "scale.yaml").write_text(EXPERIMENT)
    run = folder / "run"
    lpt("run", folder / "scale.yaml", "--out", run)
    chains = load_plan(run).chains
    alone, replaying = (
        [chain.stages for chain in chains if chain.method == name] for name in ("task_specific", "er")
    )
    rows = {
        "11 updates on 100 shards": [stages[0].model for stages in alone],
        "11 updates on 1,000 shards": [stages[1].model for stages in alone],
        "the same, with a memory of 100,000": [stages[1].model for stages in replaying],
        "writing that memory from 100 shards": [stages[0].memory for stages in replaying],
        "adding 1,000 shards to it": [stages[1].memory for stages in replaying],
    }
    print(f"Shards of {SHARD_TOKENS:,} tokens; medians of {len(alone)} seeds")
    for title, names in rows.items():
        results = [JobFolder(run, name).result() for name in names]
        seconds, peak = (
            statistics.median(result[key] for result in results) for key in ("seconds", "peak_memory_bytes")
        )
        print(f"  {title:38} {seconds:5.2f} s {peak / 1e6:5.0f} MB at peak  {results[0].get('shares', '')}")


def write_papers_data(data: Path, rng: random.Random) -> None:
    """S2ORC's files start with real records, and are then sparse up to their size."""
    fields = ["Biology", "Medicine", "Computer Science", "Materials Science"]
    kinds = {
        "metadata": lambda paper: {
            "paper_id": paper,
            "mag_field_of_study": [fields[paper % 4]],
            "abstract": "a",
        },
        "pdf_parses": lambda paper: {"paper_id": paper, "body_text": [{"text": words(rng, 500)}]},
    }
    for kind, record in kinds.items():
        (data / "s2orc" / kind).mkdir(parents=True)
        count = 50_000 if kind == "metadata" else 1000  # more than a reader's first buffer
        start = gzip.compress("".join(json.dumps(record(paper)) + "\n" for paper in range(count)).encode())
        for number in range(S2ORC_SHARDS):
            with (data / "s2orc" / kind / f"{kind}_{number}.jsonl.gz").open("wb") as file:
                file.write(start)
                file.truncate(S2ORC_SHARD_BYTES)
    for name in ("chemprot", "rct", "acl_arc", "scierc", "synthesis", "matscholar_ner"):
        (data / "downstream" / name).mkdir(parents=True)
        for split, size in (("train", 4000), ("dev", 1000), ("test", 1000)):
            rows = [{"text": words(rng, 20), "label": rng.choice("xyz")} for _ in range(size)]
            if name == "matscholar_ner":
                rows = [{"tokens": row["text"].split(), "tags": ["B-MAT", *"O" * 19]} for row in rows]
            (data / "downstream" / name / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))


def planning(folder: Path, rng: random.Random) -> None:
    write_papers_data(folder / "data", rng)
    seconds, shown = lpt(
        "run", PAPERS, "--out", folder / "papers", "--dry-run", LPT_DATA=str(folder / "data")
    )
    print(f"A dry run of {PAPERS.name} on {2 * S2ORC_SHARDS} files of 1 GiB: {seconds:.1f} s")
    print(*(f"  {line}" for line in shown.splitlines() if " to run: " in line or " GB " in line), sep="\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        planning(Path(scratch), random.Random(0))
        shards_and_memory(Path(scratch), random.Random(0))
