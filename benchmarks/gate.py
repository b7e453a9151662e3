"""How often the default gate is wrong: on the steps of sound runs, and on steps that are damaged on purpose.

    python benchmarks/gate.py --sound RUN... [--methods laplace recommended]
    python benchmarks/gate.py --damage RUN STEP CORPUS [--methods laplace recommended]

The second goes on from each method's model after STEP, with seed 1, once for each kind of damage to CORPUS.
"""

import argparse
import contextlib
import io
import random
import tempfile
from itertools import islice
from pathlib import Path

import lpt_fairseq as lpt
from lpt_fairseq.corpora.documents import documents
from lpt_fairseq.corpora.source import Source
from lpt_fairseq.runs.plan import Plan

UPDATES = 40


def show(what: str, verdict) -> None:
    gain, *others = (check for check in verdict.checks if check.mean is not None)
    worst = max((check.mean for check in others if check.kind == "forgetting"), default=0)
    outcome = "passed" if verdict.passed else "FAILED"
    outcome += "".join(f" ({kind})" for kind in sorted({check.kind for check in verdict.failures}))
    print(f"{outcome}  gain {gain.mean:+.3f}  worst forgetting {worst:+.3f}  {what}", flush=True)


def sound_steps(runs: list[Path], methods: list[str], seeds: list[int]) -> None:
    verdicts = []
    for run in runs:
        for chain in Plan.load(run).chains:
            for stage in chain.stages if chain.method in methods and chain.seed in seeds else []:
                verdicts.append(lpt.Run(run).check(stage.step, method=chain.method, seed=chain.seed))
                show(f"{run.name}, {chain.method}, seed {chain.seed}, {stage.step}", verdicts[-1])
    print(f"{sum(not each.passed for each in verdicts)} of {len(verdicts)} sound steps were failed.")


def damages(texts: list[str]) -> dict[str, tuple[list[str], float]]:
    """Each one's documents, and the rate that it sets."""
    rng = random.Random(0)
    return {
        "a rate of 0.01": (texts, 0.01),
        "a rate of 0.1": (texts, 0.1),
        "shuffled words": ([" ".join(rng.sample(text.split(), len(text.split()))) for text in texts], 5e-4),
        "one page, numbered": ([f"{texts[0]} Page {number}." for number in range(len(texts))], 5e-4),
        "one line, numbered": (
            [f"Error {number}: this page could not be found." for number in range(9000)],
            5e-4,
        ),
    }


def damaged_steps(run: Path, step: str, corpus: Path, methods: list[str]) -> None:
    texts = [" ".join(text.split()) for text in islice(documents(Source([corpus])), 2000)]
    verdicts = []
    for method in methods:
        for name, (lines, rate) in damages(texts).items():
            with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
                (Path(scratch) / "text.txt").write_text("\n".join(lines), encoding="utf-8")
                experiment = {
                    "continue_from": {"run": str(run), "method": method, "step": step, "seed": 1},
                    "stream": [{"name": "damaged", "files": [f"{scratch}/text.txt"], "updates": UPDATES}],
                    "methods": [method],
                    "train": {"batch_size": 16, "lr": rate},
                    "replay": {"size": 200},
                }
                verdicts.append(lpt.run(experiment, Path(scratch) / "run").check())
            show(f"{method}, {name}", verdicts[-1])
    print(f"{sum(each.passed for each in verdicts)} of {len(verdicts)} damaged steps were passed.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sound", nargs="+", type=Path, metavar="RUN")
    parser.add_argument("--damage", nargs=3, metavar=("RUN", "STEP", "CORPUS"))
    parser.add_argument("--methods", nargs="+", default=["laplace", "recommended"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    args = parser.parse_args()
    if args.sound:
        sound_steps(args.sound, args.methods, args.seeds)
    if args.damage:
        damaged_steps(Path(args.damage[0]), args.damage[1], Path(args.damage[2]), args.methods)
