"""Running again after something has changed: the file's wording, another run, or the disk."""

import os
import shlex

import pytest

import lpt_fairseq as lpt
from lpt_fairseq.cli import main
from lpt_fairseq.files import file_digest
from tests.experiment.workshop import REFERENCE, THREE_STEPS, folder_of, losses, markers

pytestmark = pytest.mark.usefixtures("warm")
FOUR_STEPS = THREE_STEPS[:-1] + ", {name: d, files: [d.txt], updates: 2}]"
GO_ON = [FOUR_STEPS, "methods=[logit_kd]"]


def again(run, *overrides, **options):
    return lpt.run(run.parent / "experiment.yaml", run, overrides, **options)


def test_a_default_that_is_written_out_does_nothing_again(moved, capsys):
    defaults = [
        *("train.dropout=0.1", "train.adam_eps=1e-6", "train.mask_prob=0.15", "train.precision=auto"),
        *("train.kd_temperature=1", "train.distill_share=1", "train.warmup_updates=0", "train.power=1"),
        *("stream.a.holdout=0", "replay.policy=uniform", "finetune.tokens_per_sample=256"),
        "finetune.weight_decay=0.01",
    ]
    before = markers(moved)
    again(moved, *REFERENCE, *defaults)
    assert markers(moved) == before
    for change in ("train.dropout=0.2", "finetune.weight_decay=0", "train.lr_scheduler=inverse_sqrt"):
        capsys.readouterr()
        again(moved, *REFERENCE, *defaults[:7], change, "train.power=null", dry_run=True)
        assert "to run" in capsys.readouterr().out


def test_a_default_that_is_taken_out_again_does_nothing_again(file):
    run = file.parent / "run"
    again(run, "train.dropout=0.1")
    before = markers(run)
    again(run)
    assert markers(run) == before


def test_a_continued_run_stays_where_it_began_when_its_parent_goes_on(moved, capsys):
    file, child = moved.parent / "experiment.yaml", moved.parent / "child"
    continued = ["model=null", "continue_from.run=run", "stream=[{name: d, files: [d.txt], updates: 2}]"]
    again(moved)  # the steps a and b of one method
    lpt.run(file, child, continued)
    before = markers(child)

    again(moved, THREE_STEPS, "methods=[naive, logit_kd]")
    capsys.readouterr()
    lpt.run(file, child, continued)
    assert markers(child) == before
    assert "has gone on to c, and this run still starts from its step b" in capsys.readouterr().out

    again(moved, "stream.b.updates=2")
    capsys.readouterr()
    lpt.run(file, child, continued, dry_run=True)
    assert "the step b of run has been trained again" in capsys.readouterr().out


def cut(path):
    whole = file_digest(path)
    os.truncate(path, 10)
    return whole


def test_damaged_outputs_are_made_again_from_their_sources(moved, capsys):
    memory, shards = folder_of(moved, "memory c").memory, folder_of(moved, "prepare c").stream / "steps/c"
    valid = folder_of(moved, "prepare a").stream / "steps/a/valid.bin"
    digests = {path: cut(path) for path in (memory / "step0.bin", shards / "train0.idx", valid)}
    again(moved, *GO_ON)
    assert {path: file_digest(path) for path in digests} == digests
    assert capsys.readouterr().out.count("is lost or damaged, so it is made again") == 3


def test_a_damaged_memory_whose_text_is_gone_comes_with_a_cure_that_works(moved):
    (moved.parent / "c.txt").unlink()
    next(folder_of(moved, "prepare c").stream.rglob("train0.bin")).unlink()
    cut(folder_of(moved, "memory c").memory / "step1.bin")
    with pytest.raises(lpt.LptError, match=r"`memory c` is needed.*step1.*Restore it") as refusal:
        again(moved, *GO_ON)
    cure = shlex.split(str(refusal.value).split("`")[-2])
    assert cure[:2] == ["lpt", "forget"] and main(cure[1:]) == 0
    again(moved, *GO_ON)
    assert ("logit_kd", "", "d", "b") in losses(moved)


def test_damaged_weights_are_named_before_any_work(moved):
    cut(folder_of(moved, "train logit_kd c").weights)
    before = markers(moved)
    with pytest.raises(lpt.LptError, match=r"model\.pt is gone or cut short.*or delete .*train-logit_kd-c"):
        again(moved, *GO_ON)
    assert markers(moved) == before


def test_a_prepared_stream_trains_as_its_files_do(file):
    folder = file.parent
    again(folder / "run", "methods=[er, joint]")
    tokenizer = folder_of(folder / "run", "tokenizer").model
    for step in "ab":
        words = [
            folder / f"{step}.txt",
            "--stream",
            folder / "prepared",
            "--step",
            step,
            "--model",
            tokenizer,
        ]
        assert main(["prepare", *map(str, words)]) == 0
    with pytest.raises(lpt.LptError, match="Name it as data_bin"):
        again(folder / "other", "stream.b.files=prepared")
    steps = "stream=[{name: a, data_bin: prepared, updates: 6}, {name: b, data_bin: prepared, updates: 6}]"
    again(folder / "other", "methods=[er, joint]", steps, "model.vocab_size=null", "model.tokenizer=prepared")
    assert losses(folder / "other") == losses(folder / "run")
