"""Scores from 0 to 100, by scikit-learn and seqeval. A label that a model doesn't know is a miss."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from statistics import fmean

import numpy as np
from seqeval.metrics import f1_score as entity_f1_score
from sklearn.metrics import f1_score, label_ranking_average_precision_score

from lpt_fairseq.corpora.labelled.kinds import Example

# What a model says of one example: the index of a label (one a word, for tagging), or, for multilabel,
# a score for each label.
Output = Sequence[int] | Sequence[float]

_AS_IOBES = {"L": "E", "U": "S"}  # seqeval doesn't know BILOU's letters


def score(
    kind: str, labels: Sequence[str], examples: Sequence[Example], outputs: Sequence[Output]
) -> dict[str, float]:
    gold = [example.labels for example in examples]
    if kind == "multilabel":
        return {"lrap": 100 * _lrap(labels, gold, outputs)}
    predicted = [[labels[int(index)] for index in output] for output in outputs]
    if kind == "tagging":
        f1 = partial(entity_f1_score, _iobes(gold), _iobes(predicted))
    else:
        f1 = partial(f1_score, [row[0] for row in gold], [row[0] for row in predicted])
    return {
        f"{average}_f1": 100 * float(np.nan_to_num(f1(average=average, zero_division=0)))
        for average in ("macro", "micro")
    }


def baseline(
    kind: str, labels: Sequence[str], train: Sequence[Example], test: Sequence[Example]
) -> tuple[str, dict[str, float]]:
    """The name and test scores of a model that knows only how often each label occurs in train."""
    counter = Counter(label for example in train for label in example.labels)
    counts = [counter[label] for label in labels]
    if kind == "multilabel":
        return "label frequency", {
            "lrap": 100 * _lrap_of_counts(dict(zip(labels, counts, strict=True)), test)
        }
    commonest = counts.index(max(counts))
    return "majority", score(kind, labels, test, [[commonest] * len(example.labels) for example in test])


def _lrap_of_counts(counts: dict[str, int], test: Sequence[Example]) -> float:
    """The mean LRAP over all orders of equally frequent labels.

    A balanced set is mostly ties. LRAP would give each its worst rank, and any one order is a lottery.
    """
    rows = [frozenset(example.labels) for example in test if example.labels]
    everything = len(set(counts).union(*rows))
    tied = Counter(counts.values())
    above = {count: sum(size for other, size in tied.items() if other > count) for count in tied}

    def precision(label: str, row: frozenset[str]) -> float:
        if label not in counts:
            return len(row) / everything
        count, true = counts[label], [counts[other] for other in row if other in counts]
        ahead = np.arange(tied[count])  # of the labels tied with it
        true_share = (true.count(count) - 1) / max(tied[count] - 1, 1)
        hits = sum(other > count for other in true) + ahead * true_share + 1
        return float(np.mean(hits / (above[count] + ahead + 1)))

    return fmean([fmean(precision(label, row) for label in row) for row in rows])


def _iobes(sentences: Sequence[Sequence[str]]) -> list[list[str]]:
    return [[_AS_IOBES.get(tag[0], tag[0]) + tag[1:] for tag in tags] for tags in sentences]


def _lrap(labels: Sequence[str], gold: Sequence[Sequence[str]], outputs: Sequence[Output]) -> float:
    unknown = sorted({label for row in gold for label in row} - set(labels))
    column = {label: index for index, label in enumerate([*labels, *unknown])}
    truth = np.zeros((len(gold), len(column)), dtype=bool)
    for index, row in enumerate(gold):
        truth[index, [column[label] for label in row]] = True
    known = np.asarray(outputs, dtype=np.float64)
    scores = np.pad(known, [(0, 0), (0, len(unknown))], constant_values=known.min() - 1)
    labelled = truth.any(axis=1)  # scikit-learn would give the others full marks
    return float(label_ranking_average_precision_score(truth[labelled], scores[labelled]))
