"""How often the default gate is wrong, on sound steps of `lpt update` and on damaged ones.

    python benchmarks/gate.py --papers A B C --tweets A B --protect FILE --evaluate FILE [--parts encoder ...]

Each damaged step is tried on a copy of a sound run. A slow decay is a stream of small harmful steps.
It counts as passed if the gate has accepted a model that is over 0.5 nats worse on text that it never saw.
"""

import argparse
import contextlib
import io
import json
import random
import shutil
import tempfile
from collections import Counter
from itertools import count, islice
from pathlib import Path

import lpt_fairseq as lpt
from lpt_fairseq.corpora.documents import documents
from lpt_fairseq.corpora.source import Source

ENCODER = "google/bert_uncased_L-2_H-128_A-2"
DECODER = "EleutherAI/pythia-14m"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
FEW_EXAMPLES = "train.laplace_examples=32"  # measuring all 256 would take longer than these steps
HARM = 0.5  # nats


class Study:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.folder, self.numbers, self.counts = folder, count(), Counter()
        self.papers = [self.short_texts(path) for path in args.papers]
        self.tweets = [self.short_texts(path) for path in args.tweets]
        general = list(islice(self.short_texts(args.evaluate), 160))
        self.unseen = self.write(general[60:])
        self.guide = [f"protect={args.protect.absolute()}", f"evaluate={self.write(general[:60], 'general')}"]

    @staticmethod
    def short_texts(path: Path):
        return (" ".join(text.split()[:250]) for text in documents(Source([path])))

    def write(self, texts, name: str = "") -> Path:
        path = self.folder / f"{name or next(self.numbers)}.jsonl"
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        return path

    def abstracts(self, field: int, number: int) -> list[str]:
        return list(islice(self.papers[field % len(self.papers)], number))

    def reports(self, field: int, number: int) -> list[str]:
        """Long documents, of five paragraphs each."""
        return ["\n\n".join(self.abstracts(field, 5)) for _ in range(number)]

    def update(self, run: Path, texts: list[str], settings: list[str]):
        with contextlib.redirect_stdout(io.StringIO()):
            return lpt.update(run, self.write(texts), f"s{next(self.numbers)}", settings)

    def copy_of(self, run: Path) -> Path:
        shutil.rmtree(self.folder / "copy", ignore_errors=True)
        return shutil.copytree(run, self.folder / "copy")

    def record(self, kind: str, what: str, verdict, passed: bool) -> None:
        self.counts[kind] += 1
        self.counts[kind, "wrong"] += passed != (kind == "sound")
        worst = {}
        for check in verdict.checks:
            key = "general" if (check.kind, check.name) == ("forgetting", "general") else check.kind
            worst[key] = max(worst.get(key, check.mean), check.mean)
        figures = "  ".join(f"{key} {value:+.3f}" for key, value in worst.items())
        print(f"{kind:8}{'passed' if passed else 'FAILED'}  {what}: {figures}", flush=True)

    def sound(self, run: Path, what: str, texts: list[str], *settings: str) -> None:
        verdict = self.update(run, texts, list(settings))
        self.record("sound", what, verdict, verdict.passed)

    def damaged(self, run: Path, what: str, texts: list[str], *settings: str) -> None:
        verdict = self.update(self.copy_of(run), texts, list(settings))
        self.record("damaged", what, verdict, verdict.passed)

    def decay(self, run: Path, what: str, make_texts, *settings: str) -> None:
        run, accepted = self.copy_of(run), 0
        while (verdict := self.update(run, make_texts(), list(settings))).passed and accepted < 8:
            accepted += 1
        loss = lpt.score(run, self.unseen, against=ENCODER).difference.mean
        self.record("damaged", f"{what}, {accepted} accepted, unseen text {loss:+.3f}", verdict, loss > HARM)


def encoder(study: Study) -> None:
    run, rng = study.folder / "encoder", random.Random(0)
    study.sound(run, "300 abstracts", study.abstracts(0, 300), f"model={ENCODER}", *study.guide)
    for field in range(1, 4):
        study.sound(run, "100 abstracts", study.abstracts(field, 100))

    def shuffled(texts):
        return [" ".join(rng.sample(text.split(), len(text.split()))) for text in texts]

    def gibberish():
        return [" ".join("".join(rng.choices("abcde", k=4)) for _ in range(20)) for _ in range(100)]

    for rate in (0, 1e-9, 0.005, 0.02):
        study.damaged(run, f"a rate of {rate}", study.abstracts(1, 100), f"train.lr={rate}")
    for number in (5, 10, 20):
        study.damaged(run, f"{number} reports, a rate of 0.005", study.reports(2, number), "train.lr=0.005")
    study.damaged(run, "30 abstracts, a rate of 0.005", study.abstracts(0, 30), "train.lr=0.005")
    study.damaged(run, "20 abstracts, a rate of 0.003", study.abstracts(0, 20), "train.lr=0.003")
    study.damaged(run, "shuffled words", shuffled(study.abstracts(0, 300)))
    (page,) = study.abstracts(0, 1)
    study.damaged(run, "one page, numbered", [f"{page} Page {number}." for number in range(200)])
    study.damaged(run, "one line, numbered", [f"Error {number}: no such page." for number in range(4000)])
    plainly = ["method=naive", "protect=null", "updates=4", "train.lr=4e-5"]
    study.decay(run, "decay by gibberish", gibberish, *plainly)
    study.decay(run, "decay by shuffled words", lambda: shuffled(study.abstracts(1, 60)), *plainly)

    for field in range(4, 10):
        study.sound(run, "100 abstracts", study.abstracts(field, 100))


def few(study: Study) -> None:
    run, settings = study.folder / "few", [f"model={ENCODER}", *study.guide]
    for field, number in enumerate((5, 5, 10, 10, 20, 30)):
        study.sound(run, f"{number} reports", study.reports(field, number), *settings)
    for field, number in enumerate((20, 30)):
        study.sound(run, f"{number} abstracts", study.abstracts(field, number), *settings)


def tweets(study: Study) -> None:
    run, settings = study.folder / "tweets", [f"model={ENCODER}", *study.guide]
    for year in (study.tweets * 4)[:4]:
        study.sound(run, "600 tweets", list(islice(year, 600)), *settings)


def decoder(study: Study) -> None:
    run, settings = study.folder / "decoder", [f"model={DECODER}", FEW_EXAMPLES, *study.guide]
    for field, number in enumerate((40, 30, 20, 20)):
        study.sound(run, f"decoder, {number} abstracts", study.abstracts(field, number), *settings)
    study.damaged(run, "decoder, a rate of 5e-4", study.abstracts(0, 30), "train.lr=5e-4")
    study.damaged(run, "decoder, 5 reports, a rate of 1e-3", study.reports(1, 5), "train.lr=1e-3")


def embedder(study: Study) -> None:
    run, settings = study.folder / "embedder", [f"model={EMBEDDER}", FEW_EXAMPLES, "new_head.updates=30"]
    for field, number in enumerate((60, 30, 20, 20)):
        study.sound(run, f"embedder, {number} abstracts", study.abstracts(field, number), *settings)
    unheld = ["method=naive", "loss_terms.output_kd=0"]
    study.damaged(run, "embedder, unheld", study.abstracts(0, 30), *unheld)
    study.damaged(run, "embedder, unheld, a rate of 5e-4", study.abstracts(1, 20), *unheld, "train.lr=5e-4")
    study.damaged(run, "embedder, 5 reports, a rate of 2e-3", study.reports(2, 5), "train.lr=2e-3")
    study.damaged(run, "embedder, a rate of 0.01", study.abstracts(0, 20), "train.lr=0.01")


PARTS = {part.__name__: part for part in (encoder, few, tweets, decoder, embedder)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--papers", nargs="+", type=Path, required=True, help="a corpus for each field")
    parser.add_argument("--tweets", nargs="+", type=Path, required=True, help="a corpus for each year")
    parser.add_argument("--protect", type=Path, required=True, help="general text")
    parser.add_argument("--evaluate", type=Path, required=True, help="other general text")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        study = Study(args, Path(scratch))
        for name in args.parts:
            PARTS[name](study)
    for kind in ("sound", "damaged"):
        print(f"Wrong on {study.counts[kind, 'wrong']} of {study.counts[kind]} {kind} steps.")
