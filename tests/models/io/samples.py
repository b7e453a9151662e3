"""Tiny Hugging Face models and tokenizers, and the comparisons that the tests make with them."""

import json

import sentencepiece
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from lpt_fairseq.data.batch import pad
from lpt_fairseq.data.tokenizers import load_tokenizer
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.models.opening import load_model

TEXTS = [
    "The cat sat on the mat, and the dog slept by the door.",
    " A leading space",
    "Proteins fold; crystals grow.",
    "hi",
]
SHAPE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}


def write_wordpiece(folder):
    """Only vocab.txt, with the special tokens scattered as in BERT's."""
    letters = "abcdefghijklmnopqrstuvwxyz"
    tokens = ["[PAD]", "[unused0]", "the", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *".,;", *letters]
    tokens += [f"##{letter}" for letter in letters]
    (folder / "vocab.txt").write_text("\n".join(tokens) + "\n")
    return len(tokens)


def write_byte_level(folder, specials=("<s>", "<pad>", "</s>", "<unk>", "<mask>")):
    """Only vocab.json and merges.txt."""
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(TEXTS * 3, 300, special_tokens=list(specials), show_progress=False)
    tokenizer.save_model(str(folder))
    return tokenizer.get_vocab_size()


def write_sentencepiece(folder, model_type="unigram"):
    """Only sentencepiece.bpe.model."""
    with (folder / "sentencepiece.bpe.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TEXTS * 3),
            model_writer=file,
            model_type=model_type,
            vocab_size=60,
            hard_vocab_limit=False,
            minloglevel=2,
        )
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(folder / "sentencepiece.bpe.model"))
    return len(pieces) + 2


WRITERS = {"bert": write_wordpiece, "roberta": write_byte_level, "xlm-roberta": write_sentencepiece}


def scramble(model):
    """No weight keeps a zero or a one that could hide its loss."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return model.eval()


def save_model(folder, kind, auto=transformers.AutoModelForMaskedLM, **settings):
    folder.mkdir()
    settings = {"vocab_size": WRITERS[kind](folder), "max_position_embeddings": 80} | SHAPE | settings
    model = scramble(auto.from_config(transformers.AutoConfig.for_model(kind, **settings)))
    model.save_pretrained(folder)
    return model


def edit_config(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


@torch.no_grad()
def our_output(folder, texts=TEXTS):
    """The fairseq indices and logits at every real position of one padded batch."""
    examples = [[Vocabulary.bos, *ids, Vocabulary.eos] for ids in load_tokenizer(folder).encode(texts)]
    batch = pad(examples)
    model = load_model(folder).eval()
    features = model.features(batch["src_tokens"], batch["real"], batch["real"])
    return batch["src_tokens"].flatten()[batch["real"]], model.lm_head(features)


@torch.no_grad()
def their_output(name_or_folder, texts=TEXTS):
    """The same from `transformers`, by its ids; and those ids in fairseq's order."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name_or_folder)
    model = transformers.AutoModelForMaskedLM.from_pretrained(name_or_folder, dtype=torch.float32).eval()
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    real = batch["attention_mask"].bool()
    first = [getattr(tokenizer, f"{role}_token_id") for role in ("cls", "pad", "sep", "unk")]
    order = first + [id for id in range(model.config.vocab_size) if id not in first]
    return batch["input_ids"][real], model(**batch).logits[real], torch.tensor(order)


def logit_difference(ours, theirs, texts=TEXTS):
    """Checks that the token ids are equal, and returns the largest difference between logits."""
    indices, our_logits = our_output(ours, texts)
    ids, their_logits, order = their_output(theirs, texts)
    assert order[indices].tolist() == ids.tolist()
    return (our_logits - their_logits[:, order]).abs().max().item()
