"""Sharded steps against one whole model: the loss that each ends with, and each rank's peak memory.

    python -m benchmarks.sharding OUT [--model NAME] [--ways whole 2 4 2-then-4 slurm]

`2-then-4` is killed on two ranks after a checkpoint, and resumed on four. `slurm` asks for two nodes.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import lpt_fairseq as lpt
from benchmarks.large import peaks_of, write_text

METHODS = [
    "naive",
    {"name": "logit_kd", "protect_first_step": True},
    "laplace",
    {"name": "laplace_lora", "method": "laplace", "adaptations": ["lora"]},
]
SHARDED = ["train.shard=true", "local.threads=1"]


def lpt_run(experiment: Path, run: Path, *settings: str) -> list[str]:
    return [sys.executable, "-m", "lpt_fairseq", "run", str(experiment), "--out", str(run), *settings]


def kill_after_a_checkpoint(command: list[str], run: Path) -> None:
    process = subprocess.Popen(command, start_new_session=True)
    while not any(run.glob("jobs/train-*/checkpoints/checkpoint_last.pt")):
        assert process.poll() is None
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="EleutherAI/pythia-14m")
    parser.add_argument("--ways", nargs="+", default=["whole", "2", "4", "2-then-4"])
    parser.add_argument("--methods", type=int, default=len(METHODS), help="the first so many")
    parser.add_argument("--updates", type=int, default=8)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    text = write_text(args.out.absolute() / "text.jsonl", 0, 200)
    experiment, whole = args.out / "experiment.yaml", args.out / "whole"
    train = {
        "batch_size": 2,
        "global_batch_size": 8,
        "tokens_per_sample": 32,
        "laplace_examples": 16,
        "save_interval_updates": 4,
    }
    settings = {
        "model": args.model,
        "stream": [{"name": "a", "files": [str(text)], "updates": args.updates}],
        "train": train,
    }
    experiment.write_text(
        json.dumps(
            settings | {"methods": METHODS[: args.methods], "own_sample": {"protecting": 16, "judging": 6}}
        )
    )

    for way in args.ways:
        run = args.out / way
        if way != "whole" and not run.exists():  # it shares all that comes before training
            shutil.copytree(
                whole, run, ignore=shutil.ignore_patterns("train-*", "score-*", "measure_drift-*")
            )
        if way == "whole":
            command = lpt_run(experiment, run)
        elif way == "slurm":
            command = lpt_run(
                experiment, run, *SHARDED, "slurm.train.nodes=2", "--cluster", "slurm", "--wait"
            )
        elif way == "2-then-4":
            one_method = f"methods={json.dumps(METHODS[2:3])}"
            kill_after_a_checkpoint(lpt_run(experiment, run, *SHARDED, one_method, "local.ranks=2"), run)
            command = lpt_run(experiment, run, *SHARDED, one_method, "local.ranks=4")
        else:
            command = lpt_run(experiment, run, *SHARDED, f"local.ranks={way}")
        peaks = {job: peak for job, peak in sorted(peaks_of(command).items()) if job.startswith("train")}
        rows = [row for row in lpt.Run(run).results() if row["metric"].endswith("_loss")]
        print(f"== {way}: losses", {row["method"]: round(row["value"], 5) for row in rows})
        print(f"== {way}: peaks in GB", peaks, flush=True)


if __name__ == "__main__":
    main()
