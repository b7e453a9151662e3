"""Whole words and spans."""

import numpy as np
import pytest

from lpt_fairseq.data import rng
from lpt_fairseq.data.masked_lm import MaskedLM, Masking
from lpt_fairseq.data.vocabulary import SPECIALS, Vocabulary

SPELLINGS = {  # of a word of one piece, and one of three
    "wordpiece": ["a", "b", "##c", "##d"],
    "bytes": ["Ġa", "Ġb", "c", "d"],
    "sentencepiece": ["▁a", "▁b", "c", "d"],
    "fastbpe": ["a", "b@@", "c@@", "d"],
}
EXAMPLE = np.array([0, *[4, 5, 6, 7] * 50, 2])


def masked(spelling, **settings):
    vocabulary = Vocabulary([*SPECIALS, *SPELLINGS[spelling]])
    inputs, targets = MaskedLM(vocabulary, Masking(**settings)).inputs_and_targets(
        [EXAMPLE] * 300, rng.bits(1, np.arange(300))
    )
    return inputs[:, 1:-1] == vocabulary.mask, targets[:, 1:-1] != vocabulary.pad


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_words_pieces_share_one_fate(spelling):
    is_mask, is_target = masked(spelling, mask_whole_words=True)
    for flags in (is_mask, is_target):
        pieces = flags.reshape(-1, 4)[:, 1:]
        assert (pieces.all(1) == pieces.any(1)).all()
    assert is_target.reshape(-1, 4)[:, :2].mean() == pytest.approx(0.15, abs=0.002)
    assert is_mask.sum() / is_target.sum() == pytest.approx(0.8, abs=0.02)


def test_spans_have_their_length_and_the_shares_are_kept():
    def lengths(is_target):
        edges = np.diff(np.pad(is_target[:, :-9], ((0, 0), (1, 1))).astype(int).ravel())
        return np.flatnonzero(edges == -1) - np.flatnonzero(edges == 1)

    is_mask, is_target = masked("bytes", mask_multiple_length=4, leave_unmasked_prob=0, random_token_prob=0)
    assert (is_mask == is_target).all() and 0.135 < is_target.mean() <= 0.15
    assert np.mean(lengths(is_target) == 4) > 0.8
    varied = lengths(masked("bytes", mask_multiple_length=4, mask_stdev=1.5)[1])
    assert np.mean(varied == 4) < 0.35 and np.median(varied) == 4
