"""`lpt undo`, `lpt prune`, `lpt status` and `lpt update --dry-run`."""

import json
import os
import random
from pathlib import Path

import pytest
import torch

import lpt_fairseq as lpt
from lpt_fairseq.cli import main
from lpt_fairseq.models.store import read_checkpoint
from lpt_fairseq.runs.results import find_checkpoint
from tests.experiment.workshop import losses, markers

pytestmark = pytest.mark.usefixtures("warm")
MODEL = {"layers": 1, "width": 16, "ffn_width": 32, "heads": 2, "positions": 32, "vocab_size": 60}
# The method, the rate, the length and the warm-up are all left to the defaults.
SETTINGS = {
    "model": MODEL,
    "train": {"tokens_per_sample": 32, "batch_size": 12, "laplace_examples": 8},
    "gate": {"min_gain": -1, "max_forgetting": 9},
}


@pytest.fixture(autouse=True)
def in_the_project(file, monkeypatch):
    monkeypatch.chdir(file.parent)


def update(step, corpus=None, run="run", **more):
    return lpt.update(run, f"{corpus or step}.txt", step, SETTINGS | more)


def weights(run):
    return read_checkpoint(find_checkpoint(Path(run)))[1]


def states():
    return [(step.step, step.state, step.has_weights) for step in lpt.Run("run").status().steps]


@pytest.mark.parametrize("seed", range(int(os.environ.get("LPT_SEEDS", 1))))
def test_rejections_undos_and_prunes_between_the_steps_change_no_weight(seed):
    rng = random.Random(seed)
    lpt.run(SETTINGS | {"stream": [{"name": step, "files": f"{step}.txt"} for step in "abc"]}, "whole")
    detours = rng.sample(["rejection", "undone step", "undo and return", "prune"], 4)
    for step, count in zip("abc", (1, 2, 1), strict=True):
        assert update(step).passed
        for detour in [detours.pop() for _ in range(count)]:
            if detour == "rejection":
                assert not update("bad", "d", gate={"min_gain": 9}).passed
            elif detour == "undone step":
                assert update("c" if step == "b" else "other", "d", lr=0.01).passed
                lpt.Run("run").undo()
            elif detour == "undo and return":
                lpt.Run("run").undo(to="base")
                lpt.Run("run").undo(to=step)
            else:
                lpt.Run("run").prune(keep=1)
    torch.testing.assert_close(weights("run"), weights("whole"), atol=0, rtol=0)
    final = {row["dataset"]: row["value"] for row in lpt.Run("run").results() if row["after"] == "c"}
    final.pop("bad", None)  # a rejected attempt is in the tables until the next one
    assert final == {step: losses(Path("whole"))["laplace", "", "c", step] for step in "abc"}


def test_undoing_loses_nothing_and_pruning_keeps_every_score(capsys):
    for step in "abc":
        assert update(step, method="naive").passed
    run, done, scores = lpt.Run("run"), markers(Path("run")), lpt.Run("run").results()
    last = weights("run")

    assert main(["undo", "run"]) == 0 and "lpt undo run --to c" in capsys.readouterr().out
    assert run.check().step == "b" and {row["after"] for row in run.results()} == {"base", "a", "b"}
    assert states() == [("a", "accepted", True), ("b", "accepted", True), ("c", "undone", True)]
    assert run.report().exists()
    run.undo(to="base")
    assert run.status().complete and main(["report", "run"]) == 1
    assert main(["undo", "run", "--to", "c"]) == 0
    torch.testing.assert_close(weights("run"), last, atol=0, rtol=0)

    assert main(["prune", "run"]) == 0
    assert [has_weights for *_, has_weights in states()] == [False, True, True]
    assert (run.results(), markers(Path("run"))) == (scores, done)
    for refused in (lambda: run.undo(to="a"), lambda: run.export("out", step="a")):
        with pytest.raises(lpt.LptError, match="have been pruned"):
            refused()
    capsys.readouterr()
    assert main(["status", "run"]) == 0 and "gain on c: " in capsys.readouterr().out

    run.undo()
    assert run.prune(keep=1) == "There is nothing to free."  # c can still be brought back
    run.undo(to="c")

    assert not update("d", gate={"min_gain": 9}).passed
    assert "train updated d" in run.prune()
    assert update("d").passed and states()[-1] == ("d", "accepted", True)  # the same job, trained again


def test_forgetting_an_attempt_leaves_the_accepted_step_with_the_same_text():
    assert not update("first try", "a", gate={"min_gain": 9}).passed
    assert update("a").passed
    assert "of its documents in a: " in lpt.Run("run").forget("first try")
    assert [check.mean is not None for check in update("b").checks] == [True, True]


def test_a_dry_run_gives_each_setting_with_its_reason_and_writes_nothing(capsys):
    before = set(Path().rglob("*"))
    words = [
        "update",
        "run",
        "a.txt",
        "--step",
        "a",
        f"model={json.dumps(MODEL)}",
        "train.tokens_per_sample=32",
    ]
    assert main([*words, "--dry-run", "--consume", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["settings"]["lr"] == {"value": 5e-4, "reason": "the default: 0.064 over a width of 128"}
    assert found["disk_bytes"] > 0 and "train updated a" in found["jobs"]
    assert set(Path().rglob("*")) == before
