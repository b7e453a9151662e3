"""Scores up to 100, by scikit-learn, scipy and seqeval. A label that a model doesn't know is a miss."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import chain
from statistics import fmean

import numpy as np
from scipy.stats import pearsonr, spearmanr
from seqeval.metrics import f1_score as entity_f1_score
from sklearn.metrics import f1_score, label_ranking_average_precision_score

from lpt_fairseq.corpora.labelled.kinds import ENTITY_TAG, Example

# What a model says of one example: the index of a label (one a word, for tagging), or, for multilabel,
# a score for each label; for regression, its one number.
Output = Sequence[int] | Sequence[float]

_AS_IOBES = {"L": "E", "U": "S"}  # seqeval doesn't know BILOU's letters


def score(
    kind: str, labels: Sequence[str], examples: Sequence[Example], outputs: Sequence[Output]
) -> dict[str, float]:
    gold = [example.labels for example in examples]
    if kind == "multilabel":
        return {"lrap": 100 * _lrap(labels, gold, outputs)}
    if kind == "regression":
        return _correlations([float(row[0]) for row in gold], [output[0] for output in outputs])
    predicted = [[labels[int(index)] for index in output] for output in outputs]
    if kind == "tagging" and all(ENTITY_TAG.fullmatch(tag) for row in (labels, *gold) for tag in row):
        f1 = partial(entity_f1_score, _iobes(gold), _iobes(predicted))
    else:  # classes, or tags such as parts of speech, each of which counts alone
        f1 = partial(f1_score, list(chain(*gold)), list(chain(*predicted)))
    return {
        f"{average}_f1": 100 * float(np.nan_to_num(f1(average=average, zero_division=0)))
        for average in ("macro", "micro")
    }


def baseline(
    kind: str, labels: Sequence[str], train: Sequence[Example], test: Sequence[Example]
) -> tuple[str, dict[str, float]]:
    """The name and test scores of a model that knows only how often each label occurs in train."""
    if kind == "regression":
        return "constant", {"pearson": 0, "spearman": 0}
    counter = Counter(label for example in train for label in example.labels)
    counts = [counter[label] for label in labels]
    if kind == "multilabel":
        return "label frequency", {
            "lrap": 100 * _lrap_of_counts(dict(zip(labels, counts, strict=True)), test)
        }
    commonest = counts.index(max(counts))
    return "majority", score(kind, labels, test, [[commonest] * len(example.labels) for example in test])


def _correlations(gold: list[float], predicted: list[float]) -> dict[str, float]:
    """A constant prediction has none, and gets 0."""
    if not np.ptp(predicted) > 0:
        return {"pearson": 0, "spearman": 0}
    return {
        "pearson": 100 * float(pearsonr(gold, predicted)[0]),
        "spearman": 100 * float(spearmanr(gold, predicted)[0]),
    }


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
