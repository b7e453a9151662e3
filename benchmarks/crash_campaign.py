"""Kill a run's jobs at random moments, and check that it ends as an uninterrupted run does, bit for bit.

    python benchmarks/crash_campaign.py [--kills 100] [--whole-runs 10] [--seed 1] [key=value ...]

Most kills are a SIGKILL of one job's process, which is then started again as `lpt run` would start it. That
spares each the seconds of importing torch. The others are a SIGKILL of `lpt run` itself. Kills are counted
by where the job's log shows that they fell, and only if the job was still running.
"""

import argparse
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

from lpt_fairseq.data.shards import write_shard
from lpt_fairseq.data.tokenizers.sentence_piece import train_sentencepiece
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.execution import children
from lpt_fairseq.experiment.planner import plan_experiment
from lpt_fairseq.files import file_digest
from lpt_fairseq.jobs.base import Job
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.runs.plan import Plan

EXPERIMENT = """
model: {layers: 1, width: 16, ffn_width: 32, heads: 2, positions: 16, tokenizer: tokenizer}
stream:
  - {name: first, files: [first.txt], updates: 10}
  - {name: sharded, data_bin: bin, updates: 24}
  - {name: last, files: [last.txt], updates: 10, examples: document}
methods: [er, logit_kd, rep_kd, contrastive_kd, adapter]
train: {tokens_per_sample: 16, batch_size: 2, global_batch_size: 4, lr: 1e-2, save_interval_updates: 4}
replay: {size: 12, every: 4}
"""
SHARDS, UPDATES_PER_SHARD, TOKENS_PER_UPDATE, REPLAY_EVERY = 3, 5, 4 * 14, 4


def write_inputs(folder: Path, rng: random.Random) -> Path:
    words = ["".join(rng.choices("abcdefgh", k=rng.randint(1, 5))) for _ in range(200)]
    for name in ("first", "last"):
        lines = [" ".join(rng.choices(words, k=rng.randint(3, 20))) for _ in range(1500)]
        (folder / f"{name}.txt").write_text("\n".join(lines))
    for name in ("tokenizer", "bin"):
        (folder / name).mkdir()
    train_sentencepiece(folder / "tokenizer", lines, 50)
    vocabulary = Vocabulary.read(folder / "tokenizer/dict.txt")
    vocabulary.write(folder / "bin/dict.txt")
    for name in ("valid", *(f"train{number}" for number in range(SHARDS))):
        tokens = [
            *rng.choices(range(4, vocabulary.mask), k=UPDATES_PER_SHARD * TOKENS_PER_UPDATE),
            Vocabulary.eos,
        ]
        write_shard(folder / "bin" / name, np.array(tokens), np.array([len(tokens)]), len(vocabulary))
    (folder / "experiment.yaml").write_text(EXPERIMENT)
    return folder / "experiment.yaml"


class Killer(threading.Thread):
    """Kills a job's next attempt, some seconds after its log has shown a sign so many times."""

    def __init__(self, log: Path, sign: str, times: int, delay: float) -> None:
        super().__init__()
        self.log, self.sign, self.times, self.delay = log, sign, times, delay
        self.offset, self.too_late = log.stat().st_size if log.exists() else 0, threading.Event()

    def text(self) -> str:
        return self.log.read_bytes()[self.offset :].decode(errors="replace") if self.log.exists() else ""

    def run(self) -> None:
        while not self.too_late.wait(0.001):
            text = self.text()
            if (process := re.search(r"as process (\d+)\n", text)) and text.count(self.sign) >= self.times:
                if not self.too_late.wait(self.delay):
                    with suppress(ProcessLookupError):
                        os.kill(int(process[1]), signal.SIGKILL)
                return


def aim(job: Job, log: Path, seconds: float, rng: random.Random) -> Killer:
    """A tiny model's training is mostly start-up, so most kills wait for its updates or its saves."""
    if job.kind == "memory":  # its work takes milliseconds
        return Killer(log, "as process", 1, rng.uniform(0, 0.005))
    if job.kind != "train" or rng.random() < 0.1:
        return Killer(log, "as process", 1, rng.uniform(0, seconds))
    signs = [
        ("train_inner", rng.randint(1, 12)),
        ("Saving checkpoint", rng.randint(1, 3)),
        ("done training", 1),
    ]
    return Killer(log, *rng.choices(signs, weights=(6, 3, 1))[0], rng.uniform(0, 0.01))


def moment(job: Job, text: str) -> str:
    """What a killed attempt was doing, by its log."""
    if job.kind != "train":
        return {"memory": "writing the memory", "score": "scoring"}.get(job.kind, "preparing")
    updates = re.findall(r'train_inner.*"num_updates": "(\d+)"', text)
    if "done training" in text:
        return "training: keeping the weights"
    if text.count("Saving checkpoint") > text.count("Saved checkpoint"):
        return "training: saving a checkpoint"
    if not updates:
        return "training: starting or resuming"
    done = int(updates[-1])
    replays, place = divmod(done, REPLAY_EVERY + 1) if job.replayed_memory else (0, -1)
    if job.data_bin and (done - replays) % UPDATES_PER_SHARD == 0:
        return "training: at a shard boundary"
    return "training: in or after a replay update" if place in (0, REPLAY_EVERY) else "training: in mid-shard"


def run_with_kills(run: Path, plan: Plan, reference: Path, chance: float, rng: random.Random) -> Counter[str]:
    kills: Counter[str] = Counter()
    for job in plan.jobs.values():
        folder, seconds = JobFolder(run, job.name), JobFolder(reference, job.name).result()["seconds"]
        # Scores are many and alike.
        while not folder.done and rng.random() < (chance / 3 if job.kind == "score" else chance):
            killer = aim(job, folder.log, seconds, rng)
            killer.start()
            try:
                children.attempt(run, job, [{}])
            except children.JobFailed as failure:
                if "was killed" not in str(failure):
                    raise
                kills[moment(job, killer.text())] += 1
            finally:
                killer.too_late.set()
                killer.join()
        if not folder.done:
            children.attempt(run, job, [{}])
    return kills


def kill_whole_runs(
    run: Path, file: Path, overrides: list[str], jobs: int, times: int, rng: random.Random
) -> int:
    """Kill `lpt run` soon after random numbers of its jobs are done, then let it finish."""
    command = [sys.executable, "-m", "lpt_fairseq", "run", str(file), "--out", str(run), *overrides]
    kills = 0
    for target in sorted(rng.sample(range(1, jobs), times)):
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and len(list(run.glob("jobs/*/done.json"))) < target:
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 0.5))
            process.kill()
        kills += process.returncode == -signal.SIGKILL
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return kills


def outcome(run: Path, job: Job) -> dict[str, object]:
    """The bits of a job's weights, memory, shards and scores, and its record of the training."""
    from lpt_fairseq.models.store import read_checkpoint

    folder = JobFolder(run, job.name)
    found = {key: folder.result().get(key) for key in ("scores", "tokens", "curve")}
    for path in [*folder.memory.glob("*"), *folder.stream.glob("steps/*/*")]:
        found[str(path.relative_to(folder.path))] = file_digest(path)
    if folder.weights.exists():
        found |= {
            name: weight.numpy().tobytes() for name, weight in read_checkpoint(folder.weights)[1].items()
        }
    return found


def differences(run: Path, reference: Path, plan: Plan) -> list[str]:
    found = []
    for job in plan.jobs.values():
        got, expected = outcome(run, job), outcome(reference, job)
        if unequal := sorted(key for key in {*got, *expected} if got.get(key) != expected.get(key)):
            found.append(f"{run.name}, {job.label}: {', '.join(unequal[:3])}")
    return found


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=100, help="at least so many kills of single jobs")
    parser.add_argument("--whole-runs", type=int, default=10, help="kills of `lpt run` itself")
    parser.add_argument("--chance", type=float, default=0.75, help="that an attempt at a job is killed")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    args = parser.parse_args(argv)
    rng, began = random.Random(args.seed), time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        file, reference = write_inputs(Path(scratch), rng), Path(scratch) / "uninterrupted"
        plan = plan_experiment(file, reference, args.overrides).plan
        children.warm_up(plan.jobs.values(), threads=1)
        for job in plan.jobs.values():
            children.attempt(reference, job, [{}])

        kills: Counter[str] = Counter()
        runs: list[Path] = []
        while kills.total() < args.kills:
            runs.append(Path(scratch) / f"killed{len(runs)}")
            kills += run_with_kills(runs[-1], plan, reference, args.chance, rng)
        if args.whole_runs:
            runs.append(Path(scratch) / "killed-whole")
            kills["`lpt run` itself"] = kill_whole_runs(
                runs[-1], file, args.overrides, len(plan.jobs), args.whole_runs, rng
            )
        unequal = [difference for run in runs for difference in differences(run, reference, plan)]

    for where, count in sorted(kills.items()):
        print(f"{count:4}  {where}")
    seconds = time.monotonic() - began
    print(f"{kills.total():4}  kills in {len(runs)} runs of {len(plan.jobs)} jobs, in {seconds:.0f} s")
    print(
        "\n".join(unequal)
        or "Weights, memories, shards and scores are bit-identical to the uninterrupted run's."
    )
    return 1 if unequal else 0


if __name__ == "__main__":
    sys.exit(main())
