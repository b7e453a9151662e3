import itertools
import json
import random

import pytest
import transformers

from lpt_fairseq.models.io.convert import import_model
from tests.models.io.samples import SHAPE, WRITERS

# The letters x, y and z give the label away, and all other words are noise.
LABELS = {"x": "=1+1", "y": "<script>", "z": "Größe, groß"}
WIDER = SHAPE | {"hidden_size": 64, "num_hidden_layers": 1}  # learns in a few dozen updates


def row(kind, rng):
    clues = rng.sample("xyz", rng.randint(1, 2) if kind == "multilabel" else 1)
    words = [
        rng.choice(["a", "bc", "def", "the"]) for _ in range(rng.randint(1, 12 if kind == "tagging" else 3))
    ]
    for clue in clues:
        words.insert(rng.randint(0, len(words)), clue)
    if kind == "tagging":
        return {"tokens": words, "tags": [f"B-{word.upper()}" if word in LABELS else "O" for word in words]}
    if kind == "regression":  # of pairs, in which only the second text counts
        return {"sentence1": "a bc", "sentence2": " ".join(words), "score": 1.5 * "xyz".index(clues[0])}
    if kind == "multilabel":
        return {"text": " ".join(words), "labels": sorted(LABELS[clue] for clue in clues)}
    return {"text": " ".join(words), "label": LABELS[clues[0]]}


@pytest.fixture(scope="session")
def sets(tmp_path_factory):
    """A folder with an easy set of each kind."""
    folder, rng = tmp_path_factory.mktemp("sets"), random.Random(0)
    for kind in ("classification", "tagging", "multilabel", "regression"):
        (folder / kind).mkdir()
        taken = set()
        for split, size in {"train": 160, "dev": 20, "test": 30}.items():
            drawn = (json.dumps(row(kind, rng)) + "\n" for _ in itertools.count())
            lines = list(itertools.islice(itertools.filterfalse(taken.__contains__, drawn), size))
            taken.update(lines)
            (folder / kind / f"{split}.jsonl").write_text("".join(lines))
    return folder


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder with an untrained BERT and RoBERTa, imported."""
    folder = tmp_path_factory.mktemp("models")
    for kind in ("bert", "roberta"):
        original = tmp_path_factory.mktemp(kind)
        config = transformers.AutoConfig.for_model(
            kind, vocab_size=WRITERS[kind](original), max_position_embeddings=80, **WIDER
        )
        transformers.set_seed(0)
        transformers.AutoModelForMaskedLM.from_config(config).save_pretrained(original)
        import_model(original, folder / kind)
    return folder
