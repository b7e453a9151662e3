import argparse
from dataclasses import replace

import pytest
import sentencepiece
import torch
from fairseq.data import Dictionary
from fairseq.data.encoders.gpt2_bpe_utils import get_encoder
from fairseq.models.roberta.model import RobertaModel

from lpt_fairseq.data.tokenizers import load_tokenizer
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.models.checkpoint import write_checkpoint
from lpt_fairseq.models.description import Sizes
from lpt_fairseq.models.io.convert import export_model, import_model
from lpt_fairseq.models.new_model import new_model
from lpt_fairseq.models.roberta.model import LifelongRoberta
from lpt_fairseq.models.store import read_checkpoint
from tests.models.io.samples import (
    TEXTS,
    logit_difference,
    our_output,
    save_model,
    scramble,
    write_byte_level,
    write_sentencepiece,
)

SIZES = Sizes(layers=1, width=16, ffn_width=24, heads=2, positions=80)


def gpt2_bpe(folder):
    """Each of these writes a tokenizer, and returns its symbols and the reference way to split a text."""
    size = write_byte_level(folder, specials=())
    encoder = get_encoder(
        (folder / "vocab.json").rename(folder / "encoder.json"),
        (folder / "merges.txt").rename(folder / "vocab.bpe"),
    )
    return [str(id) for id in range(size)], lambda text: " ".join(map(str, encoder.encode(text)))


def sentencepiece_unigram(folder, model_type="unigram"):
    write_sentencepiece(folder, model_type)
    model = sentencepiece.SentencePieceProcessor(model_file=str(folder / "sentencepiece.bpe.model"))
    pieces = [model.id_to_piece(id) for id in range(3, len(model))]
    return pieces, lambda text: " ".join(model.encode(text, out_type=str))


def sentencepiece_bpe(folder):
    return sentencepiece_unigram(folder, "bpe")


def fast_bpe(folder):
    library = pytest.importorskip("fastBPE")
    (folder / "bpecodes").write_text("t h 9\nth e</w> 8\na t</w> 7\n")
    codes = library.fastBPE(str(folder / "bpecodes"))
    return sorted(set(" ".join(codes.apply(TEXTS)).split())), lambda text: codes.apply([text])[0]


def save_stock_model(folder, symbols):
    """As fairseq saves a RoBERTa, with a dictionary in another order than the tokenizer's."""
    (folder / "dict.txt").write_text("".join(f"{s} 5\n" for s in [*symbols[::-1], "madeupword0000"]))
    dictionary = Dictionary.load(str(folder / "dict.txt"))
    dictionary.add_symbol("<mask>")
    args = argparse.Namespace(
        arch="roberta_base",
        encoder_layers=2,
        encoder_embed_dim=16,
        encoder_ffn_embed_dim=24,
        encoder_attention_heads=2,
        max_positions=80,
        tokens_per_sample=80,
    )
    model = scramble(RobertaModel.build_model(args, argparse.Namespace(source_dictionary=dictionary)))
    torch.save({"args": args, "model": model.state_dict()}, folder / "model.pt")
    return model, dictionary


@pytest.mark.parametrize("tokenizer", [gpt2_bpe, sentencepiece_unigram, sentencepiece_bpe, fast_bpe])
def test_a_fairseq_folder_keeps_its_ids_and_logits_through_import_and_export(tmp_path, tokenizer):
    symbols, split = tokenizer(tmp_path)
    stock, dictionary = save_stock_model(tmp_path, symbols)
    ours, exported, again = tmp_path / "ours", tmp_path / "exported", tmp_path / "again"
    description = import_model(tmp_path, ours)
    assert description.dictionary == Vocabulary.read(tmp_path / "dict.txt").digest
    for text in TEXTS:
        expected = dictionary.encode_line(f"<s> {split(text)}", add_if_not_exist=False).long()
        indices, logits = our_output(ours, [text])
        assert indices.tolist() == expected.tolist()
        torch.testing.assert_close(logits, stock(expected[None])[0][0], atol=1e-4, rtol=0)

    export_model(ours, exported)
    assert logit_difference(ours, exported) < 1e-4
    import_model(exported, again)
    assert logit_difference(again, exported) < 1e-4


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "dict.txt").unlink(), "no dict.txt"),
        (lambda folder: (folder / "dict.txt").write_text("a 1\n"), "dict"),
        (lambda folder: (folder / "sentencepiece.bpe.model").unlink(), "no tokenizer"),
        (lambda folder: (folder / "model.pt").unlink(), "holds no model"),
    ],
)
def test_an_incomplete_fairseq_folder_is_refused(tmp_path, damage, message):
    save_stock_model(tmp_path, sentencepiece_unigram(tmp_path)[0])
    damage(tmp_path)
    with pytest.raises(LptError, match=message):
        import_model(tmp_path, tmp_path / "ours")


@pytest.mark.hub
def test_gpt2_bpe_is_fetched_for_a_folder_that_has_only_dict_txt(tmp_path):
    save_stock_model(tmp_path, [str(id) for id in range(50257)])
    import_model(tmp_path / "model.pt", tmp_path / "ours")
    symbols = Vocabulary.read(tmp_path / "dict.txt").symbols
    indices = load_tokenizer(tmp_path / "ours").encode(["Hello world"])[0]
    assert [symbols[index] for index in indices] == ["15496", "995"]


@pytest.fixture
def borrowed(tmp_path):
    """A folder with a BERT's tokenizer, whose special tokens are not where RoBERTa has them."""
    save_model(tmp_path / "bert", "bert")
    import_model(tmp_path / "bert", tmp_path / "borrowed")
    return tmp_path / "borrowed"


def test_a_new_model_depends_on_its_seed_alone_and_exports(tmp_path, borrowed):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        new_model(tmp_path / name, SIZES, borrowed, seed)
    a, b, c = (our_output(tmp_path / name)[1] for name in "abc")
    assert torch.equal(a, b) and not torch.equal(a, c)
    assert a.std() < 0.5  # nearly uniform predictions, as with BERT's initialisation
    export_model(tmp_path / "a", tmp_path / "exported")
    assert logit_difference(tmp_path / "a", tmp_path / "exported") < 1e-4


def test_a_width_that_the_heads_do_not_divide_is_refused(tmp_path, borrowed):
    with pytest.raises(LptError, match="multiple"):
        new_model(tmp_path / "new", replace(SIZES, heads=3), borrowed, 1)


def test_a_model_with_adapters_is_not_exported(tmp_path, borrowed):
    description = replace(read_checkpoint(borrowed)[0], adapters=("biology",))
    write_checkpoint(tmp_path / "adapted.pt", description, LifelongRoberta(description).state_dict())
    with pytest.raises(LptError, match=r"adapters \(biology\)"):
        export_model(tmp_path / "adapted.pt", tmp_path / "exported")
    assert not (tmp_path / "exported").exists()
