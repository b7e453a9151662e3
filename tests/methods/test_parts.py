"""The parts that combine with any method, and the terms that have a state."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from lpt_fairseq.criterions import vocabulary_loss
from lpt_fairseq.data.loading import MicroBatches
from lpt_fairseq.data.masked_lm import MaskedLM, Masking
from lpt_fairseq.data.memory import write_memory
from lpt_fairseq.data.replay import ReplayMix, total_updates
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.methods.component import StepContext
from lpt_fairseq.methods.passes import Passes
from lpt_fairseq.models.opening import load_model
from lpt_fairseq.models.store import read_checkpoint, write_model_folder
from tests.toy import VOCABULARY, random_sample, same_weights, stock_model, student_of, weights


@pytest.fixture(scope="module")
def memory(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory") / "a"
    return write_memory(folder, toy.step("a"), previous=None, length=16, size=10, seed=1)


def steps_of(examples):
    """Each of the toy's steps has its own third of the vocabulary."""
    return "".join("abc"[(example.max() - 4) // 30] for example in examples)


def test_a_share_of_every_batch_is_replayed_and_the_stream_is_still_seen_whole(toy, memory):
    mix = ReplayMix(toy.step("b"), memory, length=16, every=10, seed=1, share=0.25)
    drawn = [mix.draw(update, range(8), 8) for update in range(total_updates(6, 10, 0.25))]
    assert [steps_of(d.examples) for d in drawn] == ["bbbbbbaa"] * 8
    plain = ReplayMix(toy.step("b"), None, length=16, every=10, seed=1).draw(0, range(48), 48)
    assert all(map(np.array_equal, [e for d in drawn for e in d.examples[:6]], plain.examples))


def test_joint_training_mixes_corpora_in_their_shares(toy, tmp_path):
    others = [(toy.step("a"), 0.5), (toy.step("c"), 0.2)]
    mix = ReplayMix(toy.step("b"), None, length=16, every=10, seed=1, others=others)
    for update in range(5):
        assert "".join(sorted(steps_of(mix.draw(update, range(10), 10).examples))) == "aaaaabbbcc"
    mixed = toy.train(
        tmp_path / "ab", "--mix-with", json.dumps([{"data": str(toy.stream), "step": "b", "share": 0.5}])
    )
    assert not same_weights(mixed, toy.train(tmp_path / "a"))


@pytest.mark.parametrize("terms", ["logit_kd=2", "rep_kd", "contrastive_kd"])
def test_distilling_the_memory_alone_equals_distilling_a_batch_of_it(toy, memory, monkeypatch, terms):
    monkeypatch.setitem(vocabulary_loss.CHUNK, "cpu", 5 * len(VOCABULARY))
    mix = ReplayMix(toy.step("b"), memory, length=16, every=10, seed=1, share=0.4)
    sample, model = (
        MicroBatches(mix, MaskedLM(VOCABULARY, Masking(0.3)), size=8, per_update=1)[0],
        student_of(toy),
    )
    loss = toy.criterion(terms, model, distill_share=0)(model, sample)[0]
    plain, full, old = toy.criterion("", model), toy.criterion(terms, model), sample["memory"]
    expected = plain(model, sample)[0] + full(model, old)[0] - plain(model, old)[0]
    torch.testing.assert_close(loss, expected)
    gradients = [torch.autograd.grad(value, list(model.parameters())) for value in (loss, expected)]
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize(("every", "taught"), [(4, [3, 4, 8, 9]), (3, [3, 4, 7, 9, 11])])
def test_the_teacher_sees_its_share_of_the_stream_and_every_replay(toy, memory, every, taught):
    mix = ReplayMix(toy.step("b"), memory, length=16, every=every, seed=1)
    batches = MicroBatches(mix, MaskedLM(VOCABULARY, Masking(0.3)), 2, 1)
    model = student_of(toy)
    criterion = toy.criterion("logit_kd", model, distill_share=0.25)
    assert [u for u in range(12) if criterion(model, batches[u])[2]["nats/logit_kd"]] == taught


def test_averaging_gives_the_weighted_mean_with_the_starting_model(toy, tmp_path):
    start, plain = weights(toy.model), weights(toy.train(tmp_path / "plain", "--max-update", 3))
    expected = {name: 0.3 * start[name] + 0.7 * plain[name] for name in start}
    torch.testing.assert_close(
        weights(toy.train(tmp_path / "after", "--max-update", 3, "--average-share", 0.3)), expected
    )
    toy.train(tmp_path / "during", "--average-share", 0.3, "--average-every", 3, "--save-interval-updates", 3)
    torch.testing.assert_close(weights(tmp_path / "during/checkpoint_1_3.pt"), expected)


def test_seed_kd_is_the_cross_entropy_over_the_queue_and_the_own_vector(toy):
    model = student_of(toy)
    criterion = toy.criterion("seed_kd", model, seed_queue_size=5, seed_teacher_temperature=0.05)
    term, stock = criterion.terms["seed_kd"], [stock_model(path) for path in (toy.model, toy.teacher)]
    queue = []
    for seed in range(4):
        sample = random_sample(seed, (5, 9, 7))
        value = term(Passes(sample, model, criterion.teacher.model, every_token=False))
        term.after_update(StepContext(model, None, None), last=False)
        student, teacher = (m(sample["net_input"]["src_tokens"], features_only=True)[0][:, 0] for m in stock)
        expected = 0
        for s, t in zip(student, teacher.detach(), strict=True):
            keys = torch.stack([*queue, t])
            target = (F.cosine_similarity(t[None], keys) / 0.05).softmax(0)
            expected -= (target * (F.cosine_similarity(s[None], keys) / 0.2).softmax(0).log()).sum()
        expected *= len(sample["masked"]) / 3
        torch.testing.assert_close(value, expected)
        queue = [*queue, *teacher.detach()][-5:]
    name = "encoder.sentence_encoder.layers.0.fc1.weight"
    ours, theirs = (
        torch.autograd.grad(v, m.get_parameter(name)) for v, m in ((value, model), (expected, stock[0]))
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)


def fisher(checkpoint, step, count):
    model, masked, squares = stock_model(checkpoint), 0, {}
    singles = MicroBatches(ReplayMix(step, None, length=16, every=0, seed=1), MaskedLM(VOCABULARY), 1, 1)
    for sample in (singles[number] for number in range(count)):
        model.zero_grad()
        logits = model(sample["net_input"]["src_tokens"])[0]
        F.cross_entropy(logits.mT, sample["target"], ignore_index=Vocabulary.pad, reduction="sum").backward()
        squares = {name: squares.get(name, 0) + w.grad**2 for name, w in model.named_parameters()}
        masked += len(sample["masked"])
    return {name: square / masked for name, square in squares.items()}


def test_ewc_hands_on_a_decayed_sum_of_fishers_and_penalises_by_it(toy, tmp_path):
    options = ("--loss-terms", "ewc=10", "--ewc-examples", 5, "--ewc-decay", 0.5, "--max-update", 3)
    first, second = tmp_path / "1/model.pt", tmp_path / "2/model.pt"
    write_model_folder(first.parent, *read_checkpoint(toy.train(tmp_path / "a", *options)))
    write_model_folder(
        second.parent, *read_checkpoint(toy.train(tmp_path / "b", *options, step="b", start=first))
    )
    old, new = fisher(first, toy.step("a"), 5), fisher(second, toy.step("b"), 5)
    expected = {name: 0.5 * old[name] + new[name] for name in old}
    torch.testing.assert_close(read_checkpoint(second)[0].term_states["ewc"], expected, atol=1e-5, rtol=1e-3)

    model, sample = load_model(second), random_sample(0, (9, 9))
    term = toy.criterion("ewc", model).terms["ewc"]
    term.state = old
    term.before_training(StepContext(model, first, None))
    moved = {name: weights(second)[name] - weights(first)[name] for name in old}
    penalty = term(Passes(sample, model, None, every_token=False)) / len(sample["masked"])
    torch.testing.assert_close(penalty, sum((old[name] * moved[name] ** 2).sum() for name in old) / 2)
    penalty.backward()
    for name, weight in model.named_parameters():
        torch.testing.assert_close(weight.grad, old[name] * moved[name])


def test_a_run_with_every_part_resumes_bit_identically(toy, memory, tmp_path):
    first = toy.train(tmp_path / "a", "--loss-terms", "ewc", "--ewc-examples", 3, "--max-update", 2)
    options = ("--loss-terms", "ewc=5,seed_kd,logit_kd", "--teacher", first, "--ewc-examples", 3)
    options += ("--replay-memory", memory.folder, "--replay-share", 0.3, "--distill-share", 0.5)
    options += ("--average-share", 0.2, "--average-every", 2, "--save-interval-updates", 3)
    last = toy.train(tmp_path / "b", *options, step="b", start=first)
    whole = last.rename(tmp_path / "whole.pt")
    (tmp_path / "b/checkpoint_1_3.pt").rename(last)
    toy.train(tmp_path / "b", *options, step="b", start=first)
    assert same_weights(last, whole)
    torch.testing.assert_close(
        *(read_checkpoint(path)[0].term_states for path in (last, whole)), atol=0, rtol=0
    )
