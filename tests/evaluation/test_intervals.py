"""Intervals against scipy, and against a corpus whose loss is known."""

import numpy as np
import pytest
import scipy.stats

from lpt_fairseq.errors import LptError
from lpt_fairseq.evaluation.intervals import Interval, Values


def test_documents_of_one_length_give_students_interval():
    nats = np.random.default_rng(0).normal(30, 4, 12)
    found = Values(nats, np.full(12, 10)).interval()
    expected = scipy.stats.ttest_1samp(nats / 10, 0).confidence_interval(0.95)
    assert (found.low, found.high) == pytest.approx(expected)


@pytest.mark.parametrize("documents", [15, 200])
def test_about_95_of_100_intervals_cover_the_whole_corpus(documents):
    rng = np.random.default_rng(1)
    targets = np.ceil(rng.lognormal(3, 0.7, 50_000))
    nats = targets * (rng.normal(4, 0.5, len(targets)) - 0.2 * np.log(targets))  # long ones are easier
    truth = nats.sum() / targets.sum()
    samples = rng.integers(len(targets), size=(1000, documents))
    intervals = [Values(nats[sample], targets[sample]).interval() for sample in samples]
    assert 0.925 < np.mean([each.low < truth < each.high for each in intervals]) < 0.975


def test_one_document_has_no_interval_and_those_without_targets_dont_count():
    assert Values(np.array([6.0, 0]), np.array([3, 0])).interval() == Interval(2)


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "losses.npy").write_bytes(b"\x93NUM")
    with pytest.raises(LptError, match="is damaged"):
        Values.load(tmp_path / "losses.npy")
