"""Tiny models through every method and kind of backbone, and through a kill, on one device.

python -m benchmarks.short_runs cuda
"""

import math
import sys
import tempfile
from pathlib import Path

from lpt_fairseq.methods.table import METHODS
from tests.experiment.workshop import losses, results, start_lpt, wait_until, write_experiment
from tests.published import save_published


def begin(file: Path, name: str, *overrides: str):
    workers = 4 if sys.argv[1] == "cuda" else 1
    shared = [f"train.device={sys.argv[1]}", f"local.workers={workers}", "score_matrix=thin"]
    return start_lpt("run", file, "--out", file.with_name(name), *shared, *overrides)


def finish(file: Path, name: str, *overrides: str) -> Path:
    process = begin(file, name, *overrides)
    output, _ = process.communicate()
    assert process.returncode == 0, output
    scores = [float(row["value"]) for row in results(file.with_name(name))]
    assert scores and all(map(math.isfinite, scores)), output
    print(f"{name}: {len(scores)} scores, all finite", flush=True)
    return file.with_name(name)


def kill_and_resume(file: Path) -> None:
    overrides = ["stream=[{name: a, files: [a.txt], updates: 300}]", "train.save_interval_updates=20"]
    overrides.append("train.cuda_graphs=true")
    whole = finish(file, "whole", *overrides)
    with begin(file, "killed", *overrides) as process:
        saved = wait_until(
            lambda: list(file.parent.glob("killed/jobs/*/checkpoints/checkpoint_last.pt")), "a save"
        )
        process.kill()
    log = saved[0].parents[1] / "log.txt"
    resumed = losses(finish(file, "killed", *overrides))
    assert log.read_text().count("as process") == 2, "the kill came too late"
    difference = max(abs(loss - resumed[key]) for key, loss in losses(whole).items())
    print(f"After a kill, the losses differ by {difference:.2g}.")
    assert difference < 0.02  # a GPU's sums have no fixed order


with tempfile.TemporaryDirectory() as scratch:
    experiment = write_experiment(Path(scratch))
    finish(
        experiment,
        "methods",
        f"methods=[{', '.join(METHODS)}]",
        "train.laplace_examples=8",
        "train.ewc_examples=8",
    )
    for kind in ("distilbert", "llama"):
        save_published(Path(scratch) / "models" / kind, kind)
        finish(
            experiment,
            kind,
            f"model=models/{kind}",
            "methods=[memory_kd, laplace]",
            "train.laplace_examples=8",
        )
    kill_and_resume(experiment)
