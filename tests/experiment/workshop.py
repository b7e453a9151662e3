"""A tiny experiment on made-up text, and ways to run it and to look at the result."""

import csv
import json
import random
import subprocess
import sys
import time

from lpt_fairseq.experiment.planner import plan_experiment
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.runs.history import load_plan

LETTERS = {"a": "abcdef", "b": "ghijkl", "c": "mnopqr", "d": "stuvwx"}
EXPERIMENT = """
model: {layers: 1, width: 16, ffn_width: 32, heads: 2, positions: 32, vocab_size: 60}
stream:
  - {name: a, files: [a.txt], updates: 6}
  - {name: b, files: [b.txt], updates: 6}
methods: [naive]
train: {tokens_per_sample: 16, batch_size: 4, lr: 1e-2}
replay: {size: 8, every: 2}
"""
THREE_STEPS = (
    "stream=[{name: a, files: [a.txt], updates: 6}, {name: b, files: [b.txt], updates: 6},"
    " {name: c, files: [c.txt], updates: 6}]"
)
TOPICS = "downstream=[{name: topics, step: a, kind: classification, path: topics}]"
TUNING_AND_EVALUATION = [
    "downstream=[{name: topics, step: a, kind: classification, path: topics, after: [a]}]",
    "finetune={seeds: [1, 2], max_epoch: 1, lr: 1e-2, keep_weights: true}",
    "evaluate=[{name: general, files: [d.txt]}]",
]
REFERENCE = [
    THREE_STEPS,
    "methods=[naive, logit_kd]",
    "sweep.replay.every=[2, 6]",
    *TUNING_AND_EVALUATION,
    "train.tensorboard_logdir=boards",
]


def sentence(rng, letters):
    return " ".join("".join(rng.choices(letters, k=rng.randint(1, 3))) for _ in range(rng.randint(4, 12)))


def write_experiment(folder):
    """Each corpus prefers its own letters. The first has them all, so that its tokenizer does too."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    for name, letters in LETTERS.items():
        lines = [sentence(rng, letters * 8 + "".join(LETTERS.values())) for _ in range(120)]
        (folder / f"{name}.txt").write_text("\n".join(lines) + "\n")
    (folder / "topics").mkdir()
    for split in ("train", "dev", "test"):
        rows = [{"text": sentence(rng, LETTERS[label]), "label": label} for label in "ab" * 8]
        (folder / "topics" / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "experiment.yaml").write_text(EXPERIMENT)
    return folder / "experiment.yaml"


def plan_of(file, *overrides, remember=False):
    plan, sources, *_ = plan_experiment(file, file.parent / "run", overrides)
    if remember:
        sources.save()
    return plan


def jobs_of(plan, kind):
    return [job for job in plan.jobs.values() if job.kind == kind]


def folder_of(run, label):
    """Of the first job so labelled."""
    return JobFolder(run, next(name for name, job in load_plan(run).jobs.items() if job.label == label))


def results(run):
    with (run / "results.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def losses(run):
    rows = [row for row in results(run) if row["kind"] == "mlm"]
    return {
        (row["method"], row["variant"], row["after"], row["dataset"]): float(row["value"]) for row in rows
    }


def markers(run):
    """When each finished job finished."""
    return {path.parent.name: path.stat().st_mtime_ns for path in run.glob("jobs/*/done.json")}


def start_lpt(*words, **options):
    command = [sys.executable, "-m", "lpt_fairseq", *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def wait_until(condition, what):
    deadline = time.monotonic() + 300  # only so that a fault ends the test
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value
