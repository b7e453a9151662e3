"""What a decoder is asked to predict at the end of a document."""

import numpy as np
import pytest

from lpt_fairseq.data.causal_lm import CausalLM
from tests.toy import VOCABULARY

BOS, PAD, EOS = 0, 1, 2


def batch_of(*examples, length=8, **traits):
    rows = [np.array(example) for example in examples]
    return CausalLM(VOCABULARY, length, **traits).batch(rows, np.zeros(len(rows)))


def targets_of(batch):
    return [[token for token in row if token != PAD] for row in batch.target.tolist()]


def test_a_decoder_predicts_an_end_only_where_a_document_ends():
    cut, ended = [BOS, 5, EOS, 6, 7, EOS], [BOS, 8, 9, EOS]
    batch = batch_of(cut, ended, length=6, adds_bos=False)
    assert batch.tokens.tolist() == [[5, EOS, 6, 7], [8, 9, EOS, PAD]]
    assert batch.target.tolist() == [[EOS, 6, 7, PAD], [9, EOS, PAD, PAD]]
    assert batch.sentences.tolist() == [3, 6]


@pytest.mark.parametrize(("adds_bos", "expected"), [(True, [[4, 5, 6, 7], [8, 9]]), (False, [[5, 7], [9]])])
def test_a_chat_model_predicts_the_end_of_a_turn_and_of_no_document(adds_bos, expected):
    packed, alone = [BOS, 4, 5, EOS, 6, 7, EOS], [BOS, 8, 9, EOS]
    chat = [~BOS, ~4, 5, EOS, ~6, ~EOS]  # its turns end in `</s>`
    batch = batch_of(packed, alone, chat, adds_bos=adds_bos, separates=True, ends_documents=False)
    assert targets_of(batch) == [*expected, [5, EOS]]


def test_an_empty_text_leaves_a_chat_model_something_to_read():
    assert batch_of([BOS, EOS], adds_bos=False, ends_documents=False).tokens.tolist() == [[EOS]]
