"""Published models, from import to export. `pytest -s` prints the rows of the table in docs/models.md.

The larger ones run only with LPT_ALL_MODELS=1.
"""

import os
import shutil

import numpy as np
import pytest
import torch
import transformers

import lpt_fairseq as lpt
from lpt_fairseq.data.batch import pad
from lpt_fairseq.data.tokenizers import load_tokenizer
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.models.huggingface.own_output import Texts, own_output
from lpt_fairseq.models.opening import load_model
from tests.experiment.workshop import folder_of
from tests.models.io.samples import TEXTS

MANY_SCRIPTS = [*TEXTS, "Größe: 5 µm, 東京 🙂", "def f(x):\n    return  x  # two spaces"]
SMALL = {
    "sentence-transformers/all-MiniLM-L6-v2": "SentenceTransformer",
    "EleutherAI/pythia-14m": "AutoModelForCausalLM",
}
LARGER = {
    "distilbert/distilbert-base-uncased": "AutoModelForMaskedLM",
    "answerdotai/ModernBERT-base": "AutoModelForMaskedLM",
    "albert/albert-base-v2": "AutoModelForMaskedLM",
    "sentence-transformers/all-mpnet-base-v2": "SentenceTransformer",
    "intfloat/e5-small-v2": "SentenceTransformer",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "CrossEncoder",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "AutoModelForSequenceClassification",
    "distilbert/distilgpt2": "AutoModelForCausalLM",
    "HuggingFaceTB/SmolLM2-135M": "AutoModelForCausalLM",
}
MODELS = SMALL | (LARGER if os.environ.get("LPT_ALL_MODELS") else {})


@torch.no_grad()
def their_output(name, loader):
    """Logits at every real token, embeddings, or scores, by the library that the model was published for."""
    if loader == "SentenceTransformer":
        from sentence_transformers import SentenceTransformer

        return SentenceTransformer(str(name), device="cpu").encode(MANY_SCRIPTS, convert_to_tensor=True)
    if loader == "CrossEncoder":
        from sentence_transformers import CrossEncoder

        pairs = [(TEXTS[2], text) for text in MANY_SCRIPTS]
        return CrossEncoder(str(name), device="cpu").predict(pairs, convert_to_tensor=True)[:, None]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = getattr(transformers, loader).from_pretrained(name, dtype=torch.float32)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    inputs = tokenizer(MANY_SCRIPTS, padding=True, padding_side="right", return_tensors="pt")
    logits = model(input_ids=inputs["input_ids"], attention_mask=inputs["attention_mask"]).logits
    return logits if logits.dim() == 2 else logits[inputs["attention_mask"].bool()]


@torch.no_grad()
def our_output(folder, loader):
    model = load_model(folder)
    encoded = load_tokenizer(folder).encode(MANY_SCRIPTS)
    first = [*encoded[2], Vocabulary.eos] if loader == "CrossEncoder" else []
    tokens = pad([[Vocabulary.bos, *first, *ids, Vocabulary.eos] for ids in encoded])["src_tokens"]
    if model.published.output:
        is_second = (torch.arange(tokens.shape[1]) > len(first)) & bool(first)
        return own_output(model, Texts(tokens, is_second.long().expand_as(tokens)))
    tokens = model.as_tokenizer_frames(tokens)
    tokens = tokens[:, (tokens != Vocabulary.pad).any(0)]
    real = torch.from_numpy(np.flatnonzero(tokens != Vocabulary.pad))
    places = None
    if model.published.packing == "positions":  # so that no rows are joined: Pythia magnifies that rounding
        places = torch.arange(tokens.shape[1]).expand_as(tokens)
    return model.project(model.head_transform(model.features(tokens, real, real, places)))


@pytest.mark.hub
@pytest.mark.parametrize("name", MODELS)
def test_a_published_model_goes_in_trains_and_comes_out(tmp_path, name, warm):
    loader, corpus = MODELS[name], tmp_path / "a.txt"
    corpus.write_text("".join(f"{number} {text}\n" for number in range(20) for text in TEXTS))
    experiment = {
        "model": name,
        "stream": [{"name": "a", "files": [str(corpus)], "updates": 3}],
        "methods": [{"name": "logit_kd", "protect_first_step": True}],
        "train": {"tokens_per_sample": 32, "batch_size": 2, "lr": 2e-5},
        "new_head": {"updates": 2},
        "own_sample": {"protecting": 1, "judging": 6},
    }
    run = lpt.run(experiment, tmp_path / "run")
    imported = folder_of(run.folder, "import").model

    tokenizer, model = transformers.AutoTokenizer.from_pretrained(name), load_model(imported)
    ids = [model.hf_ids[indices].tolist() for indices in load_tokenizer(imported).encode(MANY_SCRIPTS)]
    assert ids == tokenizer(MANY_SCRIPTS, add_special_tokens=False)["input_ids"]
    original = their_output(name, loader)
    at_import = (our_output(imported, loader) - original).abs().max().item()

    class_name = run.export(tmp_path / "out", dtype="float32")
    exported = their_output(tmp_path / "out", loader)
    trained = our_output(folder_of(run.folder, "train logit_kd a").model, loader)
    at_export = (trained - exported).abs().max().item()
    print(f"\n| {name} | {at_import:.0e} | `{class_name}` | `{loader}` | {at_export:.0e} |")
    assert max(at_import, at_export) < 1e-3
    assert not torch.allclose(exported, original, atol=1e-5, rtol=0)
    shutil.rmtree(tmp_path)  # pytest would keep gigabytes
