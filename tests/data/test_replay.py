"""Cutting, shuffling, masking and remembering examples."""

import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from lpt_fairseq.data import rng
from lpt_fairseq.data.examples import ShardExamples, count_examples
from lpt_fairseq.data.loading import ValidationSet
from lpt_fairseq.data.masked_lm import MaskedLM
from lpt_fairseq.data.memory import Memory, equal_shares, write_memory
from lpt_fairseq.data.replay import ReplayMix
from lpt_fairseq.data.shards import Shard
from lpt_fairseq.data.stream import create_stream, open_step
from lpt_fairseq.data.vocabulary import SPECIALS, Vocabulary
from lpt_fairseq.errors import LptError
from tests.toy import VOCABULARY, add_step, documents

seeded = settings(derandomize=True, deadline=None, max_examples=100)


@pytest.fixture
def stream(toy, tmp_path):
    create_stream(tmp_path / "stream", toy.model.parent)
    return tmp_path / "stream"


def numbered(first, count):
    """Documents that spell their own number."""
    return [[4 + number // 80, 4 + number % 80] for number in range(first, first + count)]


def number_of(example):
    return (example[1] - 4) * 80 + example[2] - 4


@pytest.mark.parametrize("examples", ["packed", "document"])
@pytest.mark.parametrize("length", [3, 4, 9, 40])
def test_examples_hold_all_the_text_in_order(stream, examples, length):
    texts = documents(np.random.default_rng(length), 25)
    step = add_step(stream, "s", [texts], examples=examples)
    cut = [example.tolist() for example in ShardExamples(step.train[0], examples, length)]
    assert len(cut) == count_examples(step, length)
    assert all(e[0] == Vocabulary.bos and e[-1] == Vocabulary.eos and len(e) <= length for e in cut)
    assert [t for e in cut for t in e if t > Vocabulary.unk] == [t for text in texts for t in text]
    if examples == "packed":
        assert all(len(e) >= length - 1 for e in cut[:-1])
    else:
        assert all(Vocabulary.eos not in e[:-1] for e in cut)


def test_each_pass_sees_every_example_once_a_shard_at_a_time_in_a_new_order(stream):
    step = add_step(
        stream, "s", [numbered(0, 10), [], numbered(10, 10), numbered(20, 10)], examples="document"
    )
    mix = ReplayMix(step, None, length=8, every=10, seed=1)
    drawn = [mix.draw(update, range(7), 7) for update in range(18)]
    passes = np.array([number_of(e) for d in drawn for e in d.examples])[:120].reshape(4, 3, 10)
    assert all(sorted(one.flatten()) == list(range(30)) for one in passes)
    assert (passes // 10 == passes[..., :1] // 10).all()
    assert len({tuple(one[:, 0] // 10) for one in passes}) > 1
    assert len({key for d in drawn for key in d.mask_keys}) == 18 * 7  # so masks never repeat


def test_replay_leaves_the_stream_as_it_is(toy, tmp_path):
    memory = write_memory(tmp_path / "m", toy.step("a"), previous=None, length=16, size=9, seed=1)
    plain, mixed = (ReplayMix(toy.step("b"), m, length=16, every=2, seed=1) for m in (None, memory))
    from_stream = [d for update in range(30) if not (d := mixed.draw(update, range(5), 5)).from_memory]
    assert len(from_stream) == 20
    for update, drawn in enumerate(from_stream):
        expected = plain.draw(update, range(5), 5)
        assert all(map(np.array_equal, drawn.examples, expected.examples))
        assert (drawn.mask_keys == expected.mask_keys).all()


def test_masking_is_robertas_and_spares_special_tokens():
    vocabulary = Vocabulary([*SPECIALS, *map(str, range(300)), "<mask>", *map(str, range(300, 900))])
    generator = np.random.default_rng(0)
    examples = [
        np.array(
            [
                Vocabulary.bos,
                *generator.integers(4, 300, 50),
                Vocabulary.eos,
                Vocabulary.unk,
                7,
                Vocabulary.eos,
            ]
        )[: 55 - n % 2]
        for n in range(4000)
    ]
    batch = MaskedLM(vocabulary).batch(examples, rng.bits(1, np.arange(4000))).as_sample()
    inputs, targets = batch["net_input"]["src_tokens"].numpy(), batch["target"].numpy()
    chosen = targets != Vocabulary.pad
    assert not chosen[:, [0, 51, 52, 54]].any() and (inputs[chosen] > Vocabulary.unk).all()
    assert set(chosen.sum(1)) == {7, 8} and chosen.sum() / (51 * 4000) == pytest.approx(0.15, abs=0.001)
    assert chisquare(chosen.sum(0)[1:51]).pvalue > 0.001
    assert (inputs[chosen] == vocabulary.mask).mean() == pytest.approx(0.8, abs=0.008)
    assert (inputs[chosen] == targets[chosen]).mean() == pytest.approx(0.1, abs=0.006)
    assert (np.where(chosen, targets, inputs)[0] == examples[0]).all()


def test_validation_masks_do_not_depend_on_the_batch(toy):
    valid = ValidationSet(toy.step("b"), MaskedLM(VOCABULARY), 16)
    together = valid.collater(np.arange(len(valid)))
    for number in range(len(valid)):
        alone = valid.collater([number])["net_input"]["src_tokens"][0]
        assert alone.equal(together["net_input"]["src_tokens"][number, : len(alone)])


@seeded
@given(st.lists(st.integers(0, 50), min_size=1, max_size=6), st.integers(0, 200))
def test_shares_are_equal_unless_a_corpus_is_too_small(available, size):
    shares = equal_shares(available, size)
    assert sum(shares) == min(size, sum(available))
    for share, limit in zip(shares, available, strict=True):
        assert share == limit or max(shares) - 1 <= share < limit


@seeded
@given(st.integers(0, 2**64 - 1), st.integers(0, 3000), st.integers(0, 100))
def test_a_sample_has_no_repeats(key, population, size):
    drawn = rng.sample(key, population, size).tolist()
    assert len(set(drawn)) == len(drawn) == min(size, population) and set(drawn) <= set(range(population))


def test_the_memory_is_balanced_uniform_and_outlives_its_shards(stream, tmp_path):
    first = add_step(
        stream, "1", [numbered(0, 20), numbered(20, 140), numbered(160, 40)], examples="document"
    )
    small = add_step(stream, "2", [numbered(200, 4)], examples="document")
    third = add_step(stream, "3", [numbered(300, 100)], examples="document")
    for seed in range(60):
        write_memory(tmp_path / f"{seed}-1", first, previous=None, length=8, size=40, seed=seed)
    shutil.rmtree(first.folder)
    kept = Counter()
    for seed in range(60):
        for step, previous in ((small, "1"), (third, "2")):
            out, previous = tmp_path / f"{seed}-{step.name}", tmp_path / f"{seed}-{previous}"
            memory = write_memory(out, step, previous=previous, length=8, size=40, seed=seed)
        assert [shard.documents for shard in memory.shards.values()] == [18, 4, 18]
        examples = memory.examples(8)
        assert len({number_of(examples[n]) for n in range(40)}) == 40
        kept.update(number_of(examples[n]) // 20 for n in range(18))
    assert chisquare([kept[block] for block in range(10)]).pvalue > 0.001


def test_a_memory_of_size_zero_means_no_replay(toy, tmp_path):
    memory = write_memory(tmp_path / "m", toy.step("a"), previous=None, length=16, size=0, seed=1)
    mix = ReplayMix(toy.step("b"), Memory.read(memory.folder), length=16, every=1, seed=1)
    assert not any(mix.draw(update, range(2), 2).from_memory for update in range(4))


def test_a_memory_never_replaces_other_files(toy, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(LptError, match="not a replay memory"):
        write_memory(tmp_path, toy.step("a"), previous=None, length=16, size=5, seed=1)
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("suffix", [".bin", ".idx"])
def test_a_cut_shard_is_refused_by_name(stream, suffix):
    prefix = add_step(stream, "s", [numbered(0, 5)]).train[0].prefix
    prefix.with_suffix(suffix).write_bytes(prefix.with_suffix(suffix).read_bytes()[:-2])
    with pytest.raises(LptError, match=r"train0 .* cut short"):
        Shard.at(prefix)


def test_a_data_bin_shard_with_another_dictionary_is_refused(stream, tmp_path):
    folders = [add_step(stream, name, [numbered(0, 5)]).folder for name in "ab"]
    VOCABULARY.write(folders[0] / "dict.txt")
    Vocabulary([*SPECIALS, *VOCABULARY.symbols[-2:3:-1]]).write(folders[1] / "dict.txt")
    with pytest.raises(LptError, match=r"b/dict\.txt differs from .*a/dict\.txt"):
        open_step(":".join(map(str, folders)))
