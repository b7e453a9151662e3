"""Made-up inputs that are the same on every machine."""

import json
import random
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
STORED = Path(__file__).with_name("stored")
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
WORDS = [f"w{number}" for number in range(60)]
MODEL = {"layers": 2, "width": 16, "ffn_width": 32, "heads": 2, "positions": 32, "tokenizer": "tokenizer"}


def write_tokenizer(folder):
    """One token for each word. A trained tokenizer would change with its library."""
    ids = {token: index for index, token in enumerate([*SPECIALS, *WORDS, "<mask>"])}
    tokenizer = {
        "added_tokens": [],
        "normalizer": None,
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": ids, "unk_token": "<unk>"},
    }
    special_ids = {"format": 1, "bos": 0, "pad": 1, "eos": 2, "unk": 3, "mask": ids["<mask>"]}
    folder.mkdir()
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "special_tokens.json").write_text(json.dumps(special_ids))
    (folder / "dict.txt").write_text("".join(f"{word} 1\n" for word in WORDS))


def write_inputs(folder):
    """The corpora a to d, each with its own quarter of the words, and a set that tells a from b."""
    rng = random.Random(0)

    def sentence(corpus):
        first = 15 * "abcd".index(corpus)
        return " ".join(rng.choices(WORDS[first : first + 15], k=rng.randint(4, 12)))

    write_tokenizer(folder / "tokenizer")
    for corpus in "abcd":
        (folder / f"{corpus}.txt").write_text("".join(sentence(corpus) + "\n" for _ in range(120)))
    (folder / "topics").mkdir()
    for split in ("train", "dev", "test"):
        rows = [{"text": sentence(label), "label": label} for label in "ab" * 8]
        (folder / f"topics/{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_experiment(file, steps, **keys):
    experiment = {
        "model": MODEL,
        "stream": [{"name": name, "files": [f"{name}.txt"], "updates": 4} for name in steps],
        "train": {"tokens_per_sample": 16, "batch_size": 8, "lr": 1e-2, "ewc_examples": 4},
        "replay": {"size": 12, "every": 2},
    }
    file.write_text(json.dumps(experiment | keys))
    return file


def as_flags(choice):
    """{"step": "b"} is typed as --step=b."""
    return [f"--{key}={value}" for key, value in choice.items()]
