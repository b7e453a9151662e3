import random
from itertools import permutations
from statistics import fmean

import pytest

from lpt_fairseq.corpora.labelled.kinds import Example, check_metric
from lpt_fairseq.corpora.labelled.metrics import baseline, score
from lpt_fairseq.errors import LptError


def examples(*labels):
    return [Example("", tuple(row.split())) for row in labels]


def test_an_entity_counts_only_with_its_whole_span_and_type():
    labels = ["O", "B-A", "I-A", "B-B"]
    scores = score("tagging", labels, examples("B-A I-A O B-B", "B-A"), [[1, 0, 0, 3], [1]])
    assert scores == pytest.approx({"micro_f1": 200 / 3, "macro_f1": (50 + 100) / 2})


def test_bilou_tags_separate_neighbouring_entities():
    scores = score("tagging", ["O", "U-A"], examples("U-A U-A B-A L-A"), [[1, 1, 0, 0]])
    assert scores["micro_f1"] == pytest.approx(80)


def test_lrap_ranks_an_unknown_label_last_and_leaves_out_rows_without_labels():
    outputs = [[-5.0, -7.0], [-5.0, -7.0], [1.0, 2.0]]
    scores = score("multilabel", ["a", "b"], examples("b", "new", ""), outputs)
    assert scores == {"lrap": pytest.approx(100 * (1 / 2 + 1 / 3) / 2)}


def test_the_frequency_baseline_ranks_labels_by_their_counts_in_train():
    name, scores = baseline("multilabel", ["a", "b"], examples("b", "a b"), examples("a", "a", "b"))
    assert (name, scores) == ("label frequency", {"lrap": pytest.approx(200 / 3)})


def test_equally_frequent_labels_score_as_a_random_ranking_does():
    balanced = examples("a", "b", "c")
    assert baseline("multilabel", "abc", balanced, balanced)[1]["lrap"] == pytest.approx(100 * 11 / 18)


@pytest.mark.parametrize("seed", range(8))
def test_the_frequency_baseline_is_the_mean_over_every_order_of_its_ties(seed):
    draw = random.Random(seed)
    counts = {label: draw.randint(1, 3) for label in "abcd"}
    train = examples(*(label for label, count in counts.items() for _ in range(count)))
    test = examples("a", *(" ".join(draw.sample("abcdxy", draw.randint(0, 4))) for _ in range(6)))
    rankings = [
        [counts[label] + nudge / 10 for label, nudge in zip(counts, nudges, strict=True)]
        for nudges in permutations(range(4))
    ]
    expected = fmean(score("multilabel", "abcd", test, [ranks] * len(test))["lrap"] for ranks in rankings)
    assert baseline("multilabel", "abcd", train, test)[1]["lrap"] == pytest.approx(expected)


def test_a_metric_must_suit_its_kind():
    assert check_metric("tagging") == "macro_f1"
    with pytest.raises(LptError, match="Use: lrap"):
        check_metric("multilabel", "micro_f1")
    with pytest.raises(LptError, match="Did you mean 'tagging'"):
        check_metric("taging")
