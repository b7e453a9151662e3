import random
import re

import numpy as np
import pytest

from lpt_fairseq.corpora.labelled.kinds import Example
from lpt_fairseq.data.tokenizers import load_tokenizer
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.models.description import Head
from lpt_fairseq.tasks.downstream.dataset import LabelledDataset
from lpt_fairseq.tasks.downstream.windows import cut_windows


@pytest.fixture(scope="module")
def tokenizer(models):
    return load_tokenizer(models / "roberta")


def noise(rng, most):
    return [rng.choice(["the", "cat", "slept", "q" * 40, "", "é"]) for _ in range(rng.randint(1, most))]


@pytest.mark.parametrize("seed", range(20))
def test_each_word_is_read_once_at_its_first_subword(tokenizer, seed):
    rng = random.Random(seed)
    words, length = tuple(noise(rng, 40)), rng.randint(16, 60)
    windows = cut_windows([words], tokenizer, length)
    read = [token for window in windows for token in window.tokens[window.read]]
    assert read == [ids[0] for ids in tokenizer.encode_words(words)]
    assert [w.first_word for w in windows] == np.cumsum([0, *(len(w.read) for w in windows[:-1])]).tolist()
    assert all(
        len(w.tokens) <= length and (w.tokens[0], w.tokens[-1]) == (Vocabulary.bos, Vocabulary.eos)
        for w in windows
    )


def test_a_word_in_a_long_sentence_has_context_on_both_sides(tokenizer):
    for window in cut_windows([("the",) * 200], tokenizer, 42)[1:-1]:
        assert window.read[0] > 10 and window.read[-1] < 31


@pytest.mark.parametrize("seed", range(20))
def test_truncation_keeps_both_arguments_with_their_markers(tokenizer, seed):
    rng = random.Random(seed)
    arguments = rng.sample(["<< cat >>", "([[ dog ]]),"], 2)
    before, between, after = (" ".join(noise(rng, 60)) for _ in range(3))
    [window] = cut_windows([f"{before} {arguments[0]} {between} {arguments[1]} {after}"], tokenizer, 32)
    assert len(window.tokens) == 32
    kept = re.findall(r"<< cat >>|\[\[ dog \]\]", tokenizer.decode(window.tokens))
    assert kept == [argument.strip("(),") for argument in arguments]


def test_an_unmarked_text_keeps_its_start(tokenizer):
    text = "the cat << slept " * 20
    [window] = cut_windows([text], tokenizer, 16)
    assert window.tokens[1:-1].tolist() == tokenizer.encode([text])[0][:14].tolist()


def test_each_epoch_and_seed_has_every_window_once_in_new_batches(tokenizer):
    examples = [Example("the " * (1 + number % 7), ("a",)) for number in range(300)]
    head = Head("classification", ("a", "b"), {"tokens_per_sample": 16})
    dataset = LabelledDataset("train", examples, head, tokenizer)
    first, *others = (dataset.shuffled_batches(8, seed, epoch) for seed, epoch in [(1, 1), (1, 2), (2, 1)])
    assert sorted(np.concatenate(first)) == list(range(300))
    for other in others:
        assert set(map(frozenset, first)).isdisjoint(map(frozenset, other))
