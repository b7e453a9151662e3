"""The short form of benchmarks/crash_campaign.py."""

import re

from benchmarks import crash_campaign
from tests.warm import warm_up


def test_killed_jobs_end_bit_identical_to_uninterrupted_ones(capsys):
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
    warm_up()
    status = crash_campaign.main(arguments)
    printed = capsys.readouterr().out
    assert status == 0 and "bit-identical" in printed, printed
    assert int(re.search(r"(\d+)  kills", printed)[1]) >= 8 and "training" in printed
