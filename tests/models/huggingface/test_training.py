"""Bare fairseq-train on models that `transformers` runs."""

import json
import signal

import pytest
import torch
import transformers

from lpt_fairseq.data.batch import pad
from lpt_fairseq.data.tokenizers import load_tokenizer
from lpt_fairseq.errors import LptError
from lpt_fairseq.models.io.convert import export_model, import_model
from lpt_fairseq.models.opening import load_model
from lpt_fairseq.tasks.downstream.finetune import finetune
from tests.methods.test_examples import KILLER
from tests.models.huggingface.test_architectures import train_one
from tests.models.io.samples import TEXTS
from tests.published import save_published
from tests.toy import same_weights
from tests.warm import run_fairseq


def imported(folder, kind, auto=None, **settings):
    original = save_published(folder / "original", kind, auto, **settings)
    import_model(folder / "original", folder / "ours")
    return original, folder / "ours"


@pytest.mark.parametrize("adaptations", ["killer", "killer,lora"])
def test_a_killed_decoder_resumes_bit_for_bit(toy, tmp_path, adaptations):
    _, model = imported(tmp_path, "gpt2")
    (tmp_path / "killer.py").write_text(KILLER)
    options = ["--plugins", tmp_path / "killer.py", "--adaptations", adaptations, "--max-update", 6]
    options += ["--loss-terms", "logit_kd", "--teacher", model / "model.pt", "--save-interval-updates", 2]
    whole = train_one(toy, model, tmp_path / "whole", *options)

    (tmp_path / "update5").touch()
    task = ["--task", "lifelong_clm", "--criterion", "lifelong_clm", "--arch", "lifelong_model"]
    argv = toy.argv(tmp_path / "killed", *task, *options, data=tmp_path / "stream", start=model / "model.pt")
    killed = run_fairseq("train", *argv, KILL_MARKS=str(tmp_path))
    assert killed.returncode == -signal.SIGKILL, killed.stdout
    assert not same_weights(tmp_path / "killed/checkpoint_last.pt", whole)
    assert same_weights(train_one(toy, model, tmp_path / "killed", *options), whole)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--task", "lifelong_mlm"], "--task lifelong_clm"),
        (["--arch", "lifelong_roberta"], "--arch lifelong_model"),
        (["--loss-terms", "simcse"], "this model has none"),
    ],
)
def test_a_wrong_flag_is_answered_with_the_right_one(toy, tmp_path, flags, message):
    _, model = imported(tmp_path, "llama")
    with pytest.raises(LptError, match=message):
        train_one(toy, model, tmp_path / "trained", *flags)


@pytest.mark.parametrize("auto", ["SequenceClassification", "TokenClassification"])
def test_a_classifier_keeps_its_head_and_labels_and_its_scores_are_protected(toy, tmp_path, auto):
    auto = getattr(transformers, f"AutoModelFor{auto}")
    original, model = imported(
        tmp_path, "bert", auto, id2label={0: "no", 1: "maybe", 2: "yes"}, tie_word_embeddings=True
    )
    with pytest.raises(LptError, match="--adaptations new_head"):
        train_one(toy, model, tmp_path / "refused")
    fitted = train_one(toy, model, tmp_path / "fitted", "--adaptations", "new_head")

    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path / "original")(TEXTS[0], return_tensors="pt")
    moved = {}
    for name, flags in {"plain": (), "kept": ("--loss-terms", "output_kd=10")}.items():
        flags = (*flags, "--max-update", 12, "--lr", 3e-3, "--tokens-per-sample", 48)
        export_model(train_one(toy, model, tmp_path / name, *flags, start=fitted), tmp_path / "out")
        exported = auto.from_pretrained(tmp_path / "out")
        assert exported.config.id2label == original.config.id2label
        assert exported.classifier.weight.equal(original.classifier.weight)
        moved[name] = (exported(**inputs).logits - original(**inputs).logits).norm()
    assert 0 < moved["kept"] < moved["plain"]


@pytest.mark.parametrize("kind", ["distilbert", "llama", "gpt2"])
@pytest.mark.parametrize("task", ["classification", "tagging", "multilabel"])
def test_a_fine_tuned_model_gives_the_same_logits_in_transformers(tmp_path, kind, task):
    _, model = imported(tmp_path, kind)
    rows = {
        "classification": [{"text": text, "label": "xy"[len(text) % 2]} for text in [*TEXTS, "odd"]],
        "multilabel": [{"text": text, "labels": ["x", "y"][: 1 + len(text) % 2]} for text in [*TEXTS, "odd"]],
        "tagging": [{"tokens": ["the", "cat"], "tags": ["O", "B-X"]}],
    }[task]
    (tmp_path / "set").mkdir()
    for split in ("train", "dev", "test"):
        lines = "".join(json.dumps(row) + "\n" for row in rows)
        lines = lines.replace('"text": "', f'"text": "{split} ').replace('["the"', f'["{split}"')
        (tmp_path / f"set/{split}.jsonl").write_text(lines)
    options = {"max_epoch": 1, "lr": 1e-2, "cpu": True}
    finetune(
        tmp_path / "set",
        model,
        tmp_path / "job",
        kind=task,
        options=options,
        keep_weights=True,
        arch="lifelong_model",
    )
    class_name = export_model(tmp_path / "job/model", tmp_path / "out")

    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    inputs = tokenizer(TEXTS, padding=True, padding_side="right", return_tensors="pt")
    exported = getattr(transformers, class_name).from_pretrained(tmp_path / "out")
    expected = exported(input_ids=inputs["input_ids"], attention_mask=inputs["attention_mask"]).logits

    batch = pad([[0, *ids, 2] for ids in load_tokenizer(model).encode(TEXTS)])
    read = torch.arange(len(TEXTS)) * batch["src_tokens"].shape[1]
    if task == "tagging":  # each text's first token
        read, expected = read + 1, expected[:, 0 if kind == "gpt2" else 1]
    torch.testing.assert_close(load_model(tmp_path / "job/model").label_logits(**batch, read=read), expected)
