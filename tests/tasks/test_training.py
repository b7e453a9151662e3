"""The task inside fairseq's trainer."""

import json
import logging
import shutil

import pytest
import torch

from lpt_fairseq.data.memory import Memory, write_memory
from lpt_fairseq.data.vocabulary import SPECIALS, Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.evaluation.loss import validation_loss
from lpt_fairseq.models.checkpoint import write_checkpoint
from lpt_fairseq.models.store import read_checkpoint
from tests.toy import NO_DROPOUT, VOCABULARY, make_model, same_weights, stock_model, weights


@pytest.fixture(scope="module")
def replay(toy, tmp_path_factory):
    """The options of a second step, with replay and logit distillation."""
    memory = tmp_path_factory.mktemp("memory") / "a"
    write_memory(memory, toy.step("a"), previous=None, length=16, size=10, seed=1)
    return (
        "--replay-memory",
        memory,
        "--replay-every",
        3,
        "--criterion",
        "mlm_logit_kd",
        "--teacher",
        toy.teacher,
    )


def test_replay_falls_on_the_stated_updates_across_shards_and_epochs(toy, replay, samples, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    toy.train(tmp_path, *replay, "--update-freq", 3, "--max-update", 18, step="b")
    assert len(samples) == 18 * 3  # well over two passes of three shards
    for number, sample in enumerate(samples):
        words = sample["target"][sample["target"] != Vocabulary.pad]
        assert (words < 34).all() if number // 3 % 4 == 3 else (words >= 34).all()
    logs = [json.loads(record.message) for record in caplog.records if record.name == "train_inner"]
    assert [int(log["num_updates"]) for log in logs if float(log["replay"])] == [4, 8, 12, 16]
    for log in logs:
        assert float(log["loss"]) == pytest.approx(float(log["mlm"]) + float(log["logit_kd"]), abs=1e-3)


def test_the_updates_are_torchs_adamw_on_stock_roberta(toy, samples, tmp_path):
    ours = weights(toy.train(tmp_path, *NO_DROPOUT))
    model = stock_model(toy.model)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), eps=1e-6, weight_decay=0.01)
    for update, sample in enumerate(samples):
        optimizer.zero_grad()
        optimizer.param_groups[0]["lr"] = 1e-2 * (1 - update / 20)
        logits = model(sample["net_input"]["src_tokens"])[0]
        torch.nn.functional.cross_entropy(logits.mT, sample["target"], ignore_index=Vocabulary.pad).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    assert len(samples) == 6
    torch.testing.assert_close(ours, dict(model.state_dict()), atol=5e-4, rtol=0)


def test_accumulated_updates_equal_one_large_batch(toy, replay, tmp_path):
    options = (*replay, *NO_DROPOUT, "--loss-terms", "rep_kd=1")
    large = toy.train(tmp_path / "large", *options, "--batch-size", 6, step="b")
    accumulated = toy.train(tmp_path / "small", *options, "--batch-size", 2, "--update-freq", 3, step="b")
    torch.testing.assert_close(weights(accumulated), weights(large), atol=5e-4, rtol=0)


@pytest.fixture(scope="module")
def uninterrupted(toy, replay, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    options = (*replay, "--loss-terms", "simcse,contrastive_kd", "--update-freq", 2, "--max-update", 13)
    toy.train(folder, *options, "--save-interval-updates", 3, step="c")
    return folder, options


def test_resuming_is_bit_identical_and_a_finished_run_trains_no_more(toy, uninterrupted, tmp_path):
    folder, options = uninterrupted
    for stop in (3, 4, 9, 13, 13):  # before a replay, after one, at the end of an epoch, and twice at the end
        resumed = toy.train(tmp_path, *options, "--max-update", stop, step="c")
    assert same_weights(resumed, folder / "checkpoint_last.pt")
    state = torch.load(resumed)
    assert state["criterion"] is None and state["model"].keys() == weights(toy.model).keys()


def test_a_cut_checkpoint_falls_back_on_the_last_good_one(toy, uninterrupted, tmp_path):
    folder, options = uninterrupted
    copy = shutil.copytree(folder, tmp_path / "copy")
    for name in ("checkpoint_last.pt", "checkpoint_2_12.pt"):
        (copy / name).write_bytes((copy / name).read_bytes()[:2000])
    assert same_weights(toy.train(copy, *options, step="c"), folder / "checkpoint_last.pt")


def test_another_step_may_not_resume_from_a_used_save_dir(toy, uninterrupted):
    folder, options = uninterrupted
    with pytest.raises(LptError, match=r"another time step .* new --save-dir"):
        toy.train(folder, *options, step="b")


def test_a_full_disk_is_explained(toy, tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)  # fairseq waits between its attempts
    (tmp_path / "checkpoint_last.pt.tmp").symlink_to("/dev/full")
    with pytest.raises(LptError, match=r"Can't write .* disk is full"):
        toy.train(tmp_path)


def test_adapters_leave_the_base_and_earlier_losses_untouched(toy, tmp_path):
    options = ("--adapter-reduction", 4, "--batch-size", 32, "--lr", 5e-2, "--max-update", 20)
    first = toy.train(tmp_path / "a", *options, "--adapter", "a")
    second = toy.train(tmp_path / "b", *options, "--adapter", "b", step="b", start=first)
    assert read_checkpoint(second)[0].adapters == ("a", "b")
    assert all(weight.equal(weights(second)[name]) for name, weight in weights(toy.model).items())
    base, after_a, after_b = (
        [validation_loss(c, toy.step(s), 16) for s in "ab"] for c in (toy.model, first, second)
    )
    assert after_b[0] == after_a[0] < base[0] and after_b[1] < base[1]


def test_a_chain_writes_its_own_memory_and_forgets_less_with_it(toy, tmp_path):
    long = ("--max-update", 20, "--batch-size", 16, "--lr", 3e-2)
    first = toy.train(tmp_path / "a", *long, "--write-memory", tmp_path / "m1", "--memory-size", 30)
    naive = toy.train(tmp_path / "naive", *long, step="b", start=first)
    memories = ("--replay-memory", tmp_path / "m1", "--write-memory", tmp_path / "m2", "--memory-size", 30)
    er = toy.train(tmp_path / "er", *long, *memories, "--replay-every", 2, step="b", start=first)
    assert validation_loss(er, toy.step("a"), 16) < validation_loss(naive, toy.step("a"), 16) - 0.3
    assert {name: shard.documents for name, shard in Memory.read(tmp_path / "m2").shards.items()} == {
        "a": 15,
        "b": 15,
    }


def test_training_from_scratch_gives_a_checkpoint_that_stock_roberta_base_loads(toy, tmp_path):
    sizes = ("--encoder-layers", 1, "--encoder-embed-dim", 8, "--encoder-ffn-embed-dim", 12)
    sizes += ("--encoder-attention-heads", 2, "--max-positions", 16)
    ours = toy.train(tmp_path / "ours", *sizes, start=False)
    assert read_checkpoint(ours)[0].sizes.ffn_width == 12
    stock = ("--arch", "roberta_base", "--criterion", "masked_lm", "--lr", 0, "--max-update", 1)
    theirs = toy.train(tmp_path / "stock", *sizes, *stock, start=ours)
    assert all(weight.equal(torch.load(theirs)["model"][name]) for name, weight in weights(ours).items())


def test_bf16_follows_fp32_closely(toy, replay, tmp_path):
    full, half = (
        validation_loss(
            toy.train(tmp_path / p, *replay, *NO_DROPOUT, "--precision", p, step="b"), toy.step("b"), 16
        )
        for p in ("fp32", "bf16")
    )
    assert half != full and half == pytest.approx(full, abs=0.03)


@pytest.mark.gpu
@pytest.mark.parametrize("options", [("fp32",), ("bf16",), ("fp16",), ("bf16", "--compile-layers")])
def test_a_gpu_follows_the_cpu(toy, replay, tmp_path, options):
    from lpt_fairseq.tasks.training import train

    common = (*replay, *NO_DROPOUT, "--loss-terms", "rep_kd,simcse,contrastive_kd")
    on_cpu = toy.train(tmp_path / "cpu", *common, step="b")
    train([w for w in toy.argv(tmp_path / "gpu", *common, "--precision", *options, step="b") if w != "--cpu"])
    expected = validation_loss(on_cpu, toy.step("b"), 16)
    assert validation_loss(tmp_path / "gpu/checkpoint_last.pt", toy.step("b"), 16) == pytest.approx(
        expected, abs=0.05
    )


@pytest.mark.parametrize(
    "options, message",
    [
        (("--criterion", "mlm_rep_kd"), "rep_kd needs a teacher"),
        (("--criterion", "mlm_rep_kd", "--teacher", "gone.pt"), r"Can't read the checkpoint gone\.pt"),
        (("--time-step", "d"), "no step 'd'.*a, b, c"),
        (("--replay-memory", "gone"), "gone is not a replay memory"),
        (("--replay-evry", 3), "Did you mean 'replay_every'"),
        (("--tokens-per-sample", 41), "at most 40 tokens"),
        (("--encoder-layers", 3), "Leave out --encoder-layers"),
        (("--amp",), "needs a GPU"),
        (("--bf16",), "--precision bf16"),
        (("--distributed-world-size", 2), "torchrun"),
    ],
)
def test_bad_options_stop_before_training(toy, tmp_path, options, message):
    with pytest.raises(LptError, match=message):
        toy.train(tmp_path, *options)
    assert not list(tmp_path.glob("*.pt"))


def test_a_missing_restore_file_never_trains_from_random_weights(toy, tmp_path):
    with pytest.raises(LptError, match=r"gone\.pt"):
        toy.train(tmp_path, "--restore-file", "gone.pt", start=False)


@pytest.mark.parametrize("role", ["--finetune-from-model", "--teacher"])
def test_another_dictionary_of_the_same_size_is_refused(toy, replay, tmp_path, role):
    other = make_model(tmp_path / "other", 3, Vocabulary([*SPECIALS, *VOCABULARY.symbols[-2:3:-1]]))
    with pytest.raises(LptError, match=r"other/model\.pt was made with another dictionary .*\(96 and 96"):
        toy.train(tmp_path, *replay, role, other, step="b")


def test_a_nan_loss_stops_training(toy, tmp_path):
    description, broken = read_checkpoint(toy.model)
    write_checkpoint(
        tmp_path / "nan.pt", description, broken | {"encoder.lm_head.bias": torch.full([96], torch.nan)}
    )
    with pytest.raises(LptError, match="NaN or infinite at update 1"):
        toy.train(tmp_path / "out", start=tmp_path / "nan.pt")
    assert not list((tmp_path / "out").glob("*.pt"))
