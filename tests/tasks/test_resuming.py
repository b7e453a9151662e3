"""Each way of starting and resuming does what its name says, and damaged data stops a run at once."""

import shutil

import numpy as np
import pytest

from lpt_fairseq.cli import main
from lpt_fairseq.compat.checkpoints import load_state, updates_in
from lpt_fairseq.data.memory import Memory
from lpt_fairseq.data.shards import write_shard
from lpt_fairseq.errors import LptError
from lpt_fairseq.tasks.training import train
from tests.toy import VOCABULARY, same_weights

LAPLACE = ("--adaptations", "laplace", "--laplace-examples", 4)
BOTH = ("--reset-optimizer", "--reset-dataloader")


@pytest.fixture(scope="module")
def after_a(toy, tmp_path_factory):
    return toy.train(tmp_path_factory.mktemp("a"), *LAPLACE)


def test_a_named_checkpoint_resumes_as_if_nothing_had_happened(toy, after_a, tmp_path):
    options = (*LAPLACE, "--average-share", 0.25)
    whole = toy.train(tmp_path / "whole", *options, "--save-interval-updates", 3, step="b", start=after_a)
    middle = next(whole.parent.glob("checkpoint_*_3.pt"))
    resumed = toy.train(tmp_path / "resumed", *options, "--restore-file", middle, step="b", start=False)
    assert same_weights(whole, resumed)


def test_on_request_each_interval_writes_only_the_last_checkpoint(toy, tmp_path):
    on_disk = {}

    def look(update):
        on_disk[update.number] = {path.name: updates_in(load_state(path)) for path in tmp_path.glob("*.pt")}

    train(toy.argv(tmp_path, "--save-interval-updates", 2, "--only-last-checkpoint"), look)
    assert on_disk[3] == {"checkpoint_last.pt": 2}
    assert on_disk[5] == {"checkpoint_last.pt": 4}


def test_resetting_both_starts_a_step_as_finetuning_does(toy, after_a, tmp_path):
    finetuned = toy.train(tmp_path / "one", *LAPLACE, step="b", start=after_a)
    reset = toy.train(tmp_path / "two", *LAPLACE, "--restore-file", after_a, *BOTH, step="b", start=False)
    assert same_weights(finetuned, reset)


@pytest.mark.parametrize(
    ("step", "flags", "differs"),
    [
        ("a", ("--batch-size", 8), "whole batch"),
        ("a", ("--batch-size", 8, "--reset-optimizer"), "whole batch"),
        ("b", (), "time step"),
        ("b", ("--reset-optimizer",), "time step"),
        ("b", ("--reset-dataloader",), "time step"),
    ],
)
def test_a_restored_run_has_the_guards_of_a_resumed_one(toy, after_a, tmp_path, step, flags, differs):
    with pytest.raises(LptError, match=f"another {differs}.*--finetune-from-model"):
        toy.train(tmp_path, *LAPLACE, "--restore-file", after_a, *flags, step=step, start=False)


def test_a_new_data_order_may_have_another_batch(toy, after_a, tmp_path):
    flags = ("--restore-file", after_a, "--reset-dataloader", "--batch-size", 8, "--max-update", 7)
    assert updates_in(load_state(toy.train(tmp_path, *LAPLACE, *flags, start=False))) == 7
    with pytest.raises(LptError, match="Leave out --reset-meters"):
        toy.train(tmp_path / "other", "--reset-meters")


def write_data_bin(folder, highest=50):
    VOCABULARY.write(folder / "dict.txt")
    for split in ("train", "valid"):
        write_shard(folder / split, np.tile([5, 6, highest, 2], 40), np.full(40, 4), len(VOCABULARY))
    return folder


@pytest.mark.parametrize("fault", ["train.idx", "train.*", "ids"])
def test_a_fault_in_a_later_folder_stops_the_run_at_its_start(toy, tmp_path, fault, samples):
    first = write_data_bin(tmp_path / "first")
    later = write_data_bin(tmp_path / "later", highest=5000 if fault == "ids" else 50)
    for path in later.glob(fault):
        path.unlink()
    with pytest.raises(LptError, match="later"):
        toy.train(tmp_path / "out", data=f"{first}:{later}")
    assert not samples


def test_stock_options_work_or_name_their_equivalent(toy, tmp_path):
    ours = toy.train(tmp_path / "ours", "--examples", "document")
    stock = toy.train(tmp_path / "stock", "--sample-break-mode=eos", "--shorten-method", "none")
    assert same_weights(ours, stock)
    assert not same_weights(
        ours, toy.train(tmp_path / "spans", "--examples", "document", "--mask-multiple-length", 3)
    )
    with pytest.raises(LptError, match="Use --examples packed"):
        toy.train(tmp_path / "refused", "--sample-break-mode", "complete")


def test_a_memory_of_corpora_from_elsewhere_is_the_one_that_training_leaves(toy, tmp_path, capsys):
    previous = ()
    for step in "abc":
        flags = ("--write-memory", tmp_path / step, "--memory-size", 9, "--max-update", 1, *previous)
        toy.train(tmp_path / f"{step}-out", *flags, step=step)
        previous = ("--replay-memory", tmp_path / step)
    words = ["--out", tmp_path / "made", "--model", toy.model.parent, "--size", 9, "--tokens-per-sample", 16]
    assert main(["memory", *map(str, [toy.stream, *words])]) == 0
    for path in (tmp_path / "c").iterdir():
        assert (tmp_path / "made" / path.name).read_bytes() == path.read_bytes()

    other = write_data_bin(tmp_path / "bin")
    assert main(["memory", *map(str, [other, toy.stream, *words])]) == 0
    assert len(Memory.read(tmp_path / "made").shards) == 4
    shutil.copy(toy.stream / "stream.json", other / "dict.txt")
    assert main(["memory", *map(str, [other, *words])]) == 1
