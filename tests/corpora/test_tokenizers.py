import random

import pytest
import sentencepiece
import tokenizers

from lpt_fairseq.data.tokenizers import load_tokenizer
from lpt_fairseq.data.tokenizers.huggingface import write_huggingface_tokenizer
from lpt_fairseq.data.tokenizers.id_order import fairseq_order
from lpt_fairseq.data.tokenizers.sentence_piece import (
    SENTENCEPIECE,
    train_sentencepiece,
    write_sentencepiece_tokenizer,
)
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from tests.corpora.samples import WORDS, sentences, train_tokenizer, write, write_tokenizer

LITERAL = "the <mask> <s> cell </s> <pad> <unk> [MASK] [CLS]"


def odd_texts(extra=()):
    pieces = [
        *WORDS[:4],
        *extra,
        *" " * 8,
        "\n",
        "\t",
        "\r",
        "\x1c",
        "\x85",
        "\xa0",
        "\u2028",
        "\0",
        "'s",
        "!",
        "7",
        "中",
        "\u0301",
    ]
    return ["".join(random.Random(seed).choices(pieces, k=seed % 25)) for seed in range(1500)]


def assert_same_ids(folder, reference, special_ids, texts):
    size = reference.get_vocab_size()
    write_huggingface_tokenizer(folder, reference, special_ids, size)
    order = fairseq_order(special_ids, size)
    for text, ids in zip(texts, load_tokenizer(folder).encode(texts), strict=True):
        assert [order[i] for i in ids] == reference.encode(text, add_special_tokens=False).ids, repr(text)


@pytest.mark.parametrize("kind", ["roberta", "bert", "xlmr"])
@pytest.mark.parametrize("added", [(), ("zeolite", "<url>"), ("zeolite", "<url>", "a cell")])
def test_ids_equal_the_reference_tokenizers_with_added_tokens_and_odd_white_space(tmp_path, kind, added):
    reference, special_ids = train_tokenizer(kind)
    reference.add_tokens([token for token in added if token != "<url>"])
    reference.add_special_tokens([token for token in added if token == "<url>"])
    assert_same_ids(tmp_path, reference, special_ids, odd_texts(added))


@pytest.mark.parametrize("kind", ["roberta", "xlmr"])
def test_a_book_gets_the_references_ids_too(tmp_path, kind):
    assert_same_ids(tmp_path, *train_tokenizer(kind), ["  ".join(sentences(50) * 120)])


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("FacebookAI/roberta-base", (0, 1, 2, 3, 50264)),
        ("google-bert/bert-base-uncased", (101, 0, 102, 100, 103)),
        ("FacebookAI/xlm-roberta-base", (0, 1, 2, 3, 250001)),
    ],
)
def test_published_tokenizers_give_their_own_ids(tmp_path, name, ids):
    from huggingface_hub import hf_hub_download

    reference = tokenizers.Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    special_ids = dict(zip(("bos", "pad", "eos", "unk", "mask"), ids, strict=True))
    assert_same_ids(tmp_path, reference, special_ids, odd_texts())


def write_fastbpe(folder):
    """Codes that can make a whole `<s>`, as those learned from HTML do."""
    pytest.importorskip("fastBPE")
    write(folder / "bpecodes", ["t h 9", "th e</w> 8", "< s 7", "<s ></w> 6", "c e 5", "l l</w> 4"])
    letters = sorted(set(LITERAL + "".join(WORDS)) - {" "})
    symbols = ["the", "th@@", "ce@@", "ll", "<s@@", *letters, *(f"{letter}@@" for letter in letters)]
    return write(folder / "dict.txt", [f"{symbol} 1" for symbol in symbols]).parent


def write_sentencepiece(folder):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*sentences(100), " ".join(LITERAL)]),
        model_prefix=str(folder / "given"),
        vocab_size=70,
        hard_vocab_limit=False,
        character_coverage=1,
        user_defined_symbols=["<mask>"],
        minloglevel=2,
    )
    write_sentencepiece_tokenizer(folder, folder / "given.model")
    return folder


@pytest.mark.parametrize("kind", ["roberta", "bert", "xlmr", "fastbpe", "sentencepiece"])
def test_a_literal_special_token_stays_text(tmp_path, kind):
    own = {"fastbpe": write_fastbpe, "sentencepiece": write_sentencepiece}
    tokenizer = load_tokenizer(own[kind](tmp_path) if kind in own else write_tokenizer(tmp_path, kind))
    (ids,) = tokenizer.encode([LITERAL])
    assert min(ids) > Vocabulary.unk and tokenizer.vocabulary.mask not in ids
    assert tokenizer.decode(ids).replace(" ", "").lower() == LITERAL.replace(" ", "").lower()
    assert len(set(tokenizer.vocabulary.symbols)) == len(tokenizer.vocabulary)


def test_words_are_encoded_as_in_a_sentence_and_never_vanish(tmp_path, byte_bpe):
    tokenizer = load_tokenizer(byte_bpe)
    by_word = [index for ids in tokenizer.encode_words(["cell", "Zq"]) for index in ids]
    assert by_word == list(tokenizer.encode([" cell Zq"])[0])
    assert list(load_tokenizer(write_tokenizer(tmp_path, "bert")).encode_words(["\0"])[0]) == [Vocabulary.unk]


def test_spare_embedding_rows_get_symbols_and_missing_rows_are_refused(tmp_path):
    reference, special_ids = train_tokenizer("bert")
    size = reference.get_vocab_size()
    write_huggingface_tokenizer(tmp_path, reference, special_ids, size + 3)
    assert len(load_tokenizer(tmp_path).vocabulary) == size + 3
    with pytest.raises(LptError, match="resize_token_embeddings"):
        write_huggingface_tokenizer(tmp_path, reference, special_ids, size - 1)


def test_trained_sentencepiece_has_the_asked_size_and_sees_long_documents(tmp_path):
    train_sentencepiece(tmp_path, [" ".join(sentences(300))], 90)
    tokenizer = load_tokenizer(tmp_path)
    model = sentencepiece.SentencePieceProcessor(model_file=str(tmp_path / SENTENCEPIECE))
    (ids,) = tokenizer.encode(["the oxide grows"])
    assert len(tokenizer.vocabulary) == 90
    assert [tokenizer.vocabulary.symbols[index] for index in ids] == model.encode_as_pieces("the oxide grows")


def test_fastbpe_pieces_are_the_librarys(tmp_path):
    tokenizer = load_tokenizer(write_fastbpe(tmp_path))
    (expected,) = (
        pytest.importorskip("fastBPE").fastBPE(str(tmp_path / "bpecodes")).apply(["the cell grows with"])
    )
    (ids,) = tokenizer.encode(["the cell\ngrows  with"])
    assert [tokenizer.vocabulary.symbols[index] for index in ids] == expected.split()


@pytest.mark.parametrize("line", ["", "alone", "a b", "t h 3"])
def test_codes_that_would_crash_fastbpe_are_refused_by_line(tmp_path, line):
    write(write_fastbpe(tmp_path) / "bpecodes", ["t h 9", line, "c e 5"])
    with pytest.raises(LptError, match="bpecodes, line 2"):
        load_tokenizer(tmp_path)
