"""A step of few long documents is validated on passages, which no step then trains on."""

import random

import pytest

from lpt_fairseq.corpora.passages import passages_of, without
from lpt_fairseq.errors import LptError
from tests.corpora.samples import sentences, texts

CODE = (
    "```python\n"
    + "\n\n".join(f"value_{number} = {number}  # of a long block" for number in range(12))
    + "\n```"
)


def paragraphs(count, start=0):
    return [" ".join(sentences(9, start=9 * number)) for number in range(start, start + count)]


def as_pages(parts, each):
    pages = ["\n\n".join([*parts[first : first + each], CODE]) for first in range(0, len(parts), each)]
    return [{"text": page} for page in pages]


@pytest.mark.parametrize("seed", range(20))
def test_passages_are_long_apart_and_outside_code(seed):
    rng = random.Random(seed)
    blocks = [*paragraphs(3), *sentences(9), CODE, " ".join(paragraphs(20)), "字" * 3000]
    text = "".join(block + rng.choice(["\n\n", "\n \n\n"]) for block in rng.sample(blocks, len(blocks)))
    passages = passages_of(text)
    assert all(200 <= passage.end - passage.start <= 2000 for passage in passages)
    rest = without(text, passages)
    assert CODE in rest and len(rest) < len(CODE) + 1000
    assert len(text) - len(rest) >= sum(passage.end - passage.start for passage in passages)


def test_every_page_is_trained_on_but_for_the_passages_that_judge(prepare):
    parts = paragraphs(100)
    step = prepare("a", as_pages(parts, 20))
    trained, judging = texts(step, "train"), texts(step, "valid")
    assert len(trained) == 5 and all(CODE in page for page in trained)
    assert len(judging) == 20
    assert sorted(judging) == sorted(part for part in parts if part not in "".join(trained))


def test_an_edited_page_neither_trains_on_an_earlier_judge_nor_is_judged_on_what_was_trained(prepare):
    old, new = paragraphs(100), paragraphs(40, start=100)
    first = prepare("a", as_pages(old, 20))
    mixed = random.Random(0).sample(old + new, 140)
    second = prepare("b", as_pages(mixed, 20), [first])
    assert set(texts(second, "valid")) < set(new)
    trained = "".join(texts(second, "train"))
    assert not any(passage in trained for passage in texts(first, "valid") + texts(second, "valid"))


def test_a_step_leaves_out_a_paragraph_that_an_evaluate_corpus_has(prepare):
    parts = paragraphs(100)
    general = prepare("general", parts[:30], validation_only=True)
    kept = "".join(texts(prepare("a", as_pages(parts, 20), [general])))
    assert [part in kept for part in parts] == [False] * 30 + [True] * 70


def test_old_text_is_trained_on_again_only_on_request_and_a_change_of_punctuation_is_new(prepare):
    first = prepare("a", sentences(40))
    with pytest.raises(LptError, match=r"nothing new.*allow_repeats"):
        prepare("b", sentences(40), [first])
    assert texts(prepare("c", sentences(40), [first], allow_repeats=True)) == texts(first)
    edited = texts(first, "train")[0] + "?"
    assert edited in texts(prepare("d", [*sentences(60), edited], [first]), "train")
