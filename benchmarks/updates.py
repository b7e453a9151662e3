"""`lpt update` with a toy model: its cost on long streams, and what kills do to it.

python -m benchmarks.updates --lengths 10 100
python -m benchmarks.updates --kills 30
"""

import argparse
import io
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout, suppress
from pathlib import Path

from lpt_fairseq.cli import main
from lpt_fairseq.files import file_digest
from lpt_fairseq.models.store import read_checkpoint
from lpt_fairseq.runs.history import History
from lpt_fairseq.runs.results import find_checkpoint
from tests.warm import warm_runs

SETTINGS = [
    "model={layers: 1, width: 16, ffn_width: 32, heads: 2, positions: 16, vocab_size: 50}",
    "train={tokens_per_sample: 16, batch_size: 4, lr: 3e-3, laplace_examples: 8}",
    "gate={min_gain: -1, max_forgetting: 1}",
]


def write_corpus(folder: Path, number: int) -> Path:
    rng = random.Random(number)
    words = ["".join(rng.choices("abcdefgh", k=rng.randint(1, 5))) for _ in range(50)]
    path = folder / f"{number}.txt"
    path.write_text("\n".join(" ".join(rng.choices(words, k=12)) for _ in range(200)))
    return path


def lpt(*words: object) -> list[str]:
    return [sys.executable, "-m", "lpt_fairseq", *map(str, words)]


def timed(command: list[str]) -> float:
    began = time.monotonic()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - began


def long_stream(folder: Path, lengths: list[int]) -> None:
    """The steps that are not timed are made in this process, which spares each its imports."""
    run = folder / "run"
    for number in range(max(lengths) + 1):
        words = ["update", run, write_corpus(folder, number), "--step", f"s{number}", *SETTINGS, "updates=2"]
        if number in lengths:
            print(
                f"After {number} steps, one more update: {timed(lpt(*words)):.1f} s. "
                f"Status: {timed(lpt('status', run)):.1f} s. The report: {timed(lpt('report', run)):.1f} s."
            )
        else:
            with warm_runs(), redirect_stdout(io.StringIO()):
                assert main([str(word) for word in words]) == 0


def outcome(run: Path) -> dict[str, object]:
    found: dict[str, object] = {"results": (run / "results.csv").read_text()}
    found["verdicts"] = [attempt.verdict for attempt in History.load(run).attempts]
    found |= {str(path.relative_to(run)): file_digest(path) for path in run.rglob("*.bin")}
    weights = read_checkpoint(find_checkpoint(run))[1]
    return found | {name: weight.numpy().tobytes() for name, weight in weights.items()}


def with_kills(folder: Path, wanted: int) -> bool:
    """Each call is killed at a random moment of the time that a whole one takes, until one ends first."""
    rng, kills, step = random.Random(1), 0, 0
    while kills < wanted:
        words = [write_corpus(folder, step), "--step", f"s{step}", "--forget", *SETTINGS]
        words += ["updates=60", "train.save_interval_updates=10", "replay.size=8"]
        seconds = timed(lpt("update", folder / "whole", *words))
        while True:
            with subprocess.Popen(
                lpt("update", folder / "killed", *words), stdout=subprocess.DEVNULL
            ) as call:
                with suppress(subprocess.TimeoutExpired):
                    call.wait(rng.uniform(0.15, 1) * seconds if kills < wanted else None)
                call.kill()
            if call.returncode != -signal.SIGKILL:
                assert call.returncode == 0
                break
            kills += 1
        step += 1
    is_same = outcome(folder / "killed") == outcome(folder / "whole")
    print(f"{kills} kills in {step} updates. The verdicts, scores, text and weights are the same: {is_same}.")
    return is_same


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--lengths", type=int, nargs="+", default=[])
    parser.add_argument("--kills", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.lengths:
            long_stream(Path(scratch), args.lengths)
        if args.kills and not with_kills(Path(scratch), args.kills):
            sys.exit(1)
