"""Small tokenizers and texts, and short ways to prepare and read a step."""

import json
import random

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from lpt_fairseq.corpora.documents import documents
from lpt_fairseq.corpora.show import decoded
from lpt_fairseq.corpora.source import Source
from lpt_fairseq.data.tokenizers.huggingface import write_huggingface_tokenizer

WORDS = "the a cell model oxide learns grows binds in of with fast slow protein network layer".split()  # noqa: SIM905
SPECIALS = {"bos": "<s>", "pad": "<pad>", "eos": "</s>", "unk": "<unk>", "mask": "<mask>"}


def sentences(count, start=0):
    """Distinct sentences. The nth is the same in every call."""
    return [" ".join(random.Random(n).choices(WORDS, k=8)) + f" {n}." for n in range(start, start + count)]


def train_tokenizer(kind):
    """A Hugging Face tokenizer like RoBERTa's, BERT's or XLM-R's, and its special ids."""
    names = dict(SPECIALS)
    texts = [*sentences(200), "<>[]/ ABCDEFGHIJKLMNOPQRSTUVWXYZ abcdefghijklmnopqrstuvwxyz"]
    if kind == "roberta":
        tokenizer = tokenizers.Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        texts += ["a   b \n\n  c\n \n d\t\t e"] * 50  # so that runs of white space become tokens
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=400, special_tokens=[*names.values()], initial_alphabet=alphabet
        )
    elif kind == "bert":
        names = {"pad": "[PAD]", "unk": "[UNK]", "mask": "[MASK]", "bos": "[CLS]", "eos": "[SEP]"}
        tokenizer = tokenizers.Tokenizer(models.WordPiece(unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder = decoders.WordPiece()
        trainer = trainers.WordPieceTrainer(vocab_size=200, special_tokens=[*names.values()])
    else:
        tokenizer = tokenizers.Tokenizer(models.Unigram())
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        tokenizer.decoder = decoders.Metaspace()
        trainer = trainers.UnigramTrainer(vocab_size=150, special_tokens=[*names.values()], unk_token="<unk>")
    trainer.show_progress = False
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer, {role: tokenizer.token_to_id(name) for role, name in names.items()}


def write_tokenizer(folder, kind):
    tokenizer, special_ids = train_tokenizer(kind)
    write_huggingface_tokenizer(folder, tokenizer, special_ids, tokenizer.get_vocab_size())
    return folder


def write(path, content):
    """Bytes as they are, a string as UTF-8, and a list as lines of text or JSON."""
    if isinstance(content, list):
        content = "".join(f"{item if isinstance(item, str) else json.dumps(item)}\n" for item in content)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(*paths, **settings):
    return list(documents(Source(paths, **settings)))


def texts(step, *splits):
    return [text for split in splits or ("train", "valid") for text in decoded(step, split)]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
