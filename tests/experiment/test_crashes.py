"""The short form of benchmarks/crash_campaign.py."""

import re
import subprocess
import sys
from pathlib import Path

CAMPAIGN = Path(__file__).parents[2] / "benchmarks" / "crash_campaign.py"


def test_killed_jobs_end_bit_identical_to_uninterrupted_ones():
    every_term = "{name: all, method: contrastive_kd, loss_terms: {logit_kd: 1, rep_kd: 1}}"
    stream = (
        "stream=[{name: first, files: [first.txt], updates: 8}, {name: sharded, data_bin: bin, updates: 20}]"
    )
    arguments = [
        "--kills=8",
        "--chance=0.55",
        "--whole-runs=0",
        "--seed=1",
        f"methods=[{every_term}, adapter]",
        stream,
    ]
    done = subprocess.run([sys.executable, CAMPAIGN, *arguments], capture_output=True, text=True)
    assert done.returncode == 0 and "bit-identical" in done.stdout, done.stdout + done.stderr
    assert int(re.search(r"(\d+)  kills", done.stdout)[1]) >= 8 and "training" in done.stdout
