"""Tiny random models of many architectures, against `transformers` itself."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from lpt_fairseq.cli import main
from lpt_fairseq.criterions.vocabulary_loss import CHUNK, vocabulary_loss
from lpt_fairseq.data.masked_lm import Masking
from lpt_fairseq.data.tokenizers import load_tokenizer
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.jobs.base import JobSet
from lpt_fairseq.jobs.starting import ImportModel
from lpt_fairseq.methods.passes import Passes
from lpt_fairseq.models.huggingface.packing import short_rows_joined
from lpt_fairseq.models.io.convert import export_model, import_model
from lpt_fairseq.models.opening import load_model, objective_of
from tests.models.io.samples import TEXTS, edit_config
from tests.published import DECODERS, ENCODERS, OWN_HEADS, language_model, save_multimodal, save_published
from tests.toy import weights


def batch_of(folder, model, texts=TEXTS):
    examples = [
        np.array([Vocabulary.bos, *ids, Vocabulary.eos]) for ids in load_tokenizer(folder).encode(texts)
    ]
    objective = objective_of(
        model.description, Vocabulary.read(folder / "dict.txt"), length=64, masking=Masking(0.4)
    )
    return objective.batch(examples, np.arange(len(examples), dtype=np.uint64))


def their_inputs(folder, model, batch):
    """Made by their tokenizer. Only the masks are taken from our batch."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    rows = [tokenizer.encode(text) for text in TEXTS]
    if model.published.objective == "clm":
        rows = [[*row, tokenizer.eos_token_id] for row in rows]
    labels = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, -100)
    ids, real = labels.clamp(min=0), labels != -100
    if model.published.objective == "mlm":
        chosen = batch.target != Vocabulary.pad
        ids = torch.where(chosen | ~real, model.hf_ids[batch.tokens], ids)
        labels = labels.where(chosen, -100)
    return {"input_ids": ids, "attention_mask": real.long(), "labels": labels}


def train_one(toy, folder, out, *more, start=None):
    """A few updates by fairseq-train, on the sample texts."""
    stream = folder.with_name("stream")
    if not stream.exists():
        corpus = folder.with_name("a.txt")
        corpus.write_text("".join(f"{number} {text}\n" for number in range(30) for text in TEXTS))
        assert (
            main(
                [
                    "prepare",
                    str(corpus),
                    "--stream",
                    str(stream),
                    "--step",
                    "a",
                    "--model",
                    str(folder),
                    "--workers",
                    "1",
                ]
            )
            == 0
        )
    task = f"lifelong_{load_model(folder).description.traits.objective}"
    options = ("--task", task, "--criterion", task, "--arch", "lifelong_model", "--max-update", 3)
    return toy.train(out, *options, *more, data=stream, start=start or folder / "model.pt")


IN_ROWS = {"bloom"}


def check_packed_documents_are_read_as_if_alone(model, original, folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "original")
    texts = [["the cat", "a dog sat", "on"], ["the mat sat on the cat", "it"]]
    examples, logits, targets = [], [], []
    for packed in texts:
        documents = [[*ids, Vocabulary.eos] for ids in load_tokenizer(folder / "ours").encode(packed)]
        examples.append(np.concatenate([[Vocabulary.bos], *documents]))
        for ids in map(tokenizer.encode, packed):
            logits.append(original(input_ids=torch.tensor([ids])).logits[0])
            targets += [*ids[1:], tokenizer.eos_token_id]
    objective = objective_of(model.description, Vocabulary.read(folder / "ours/dict.txt"), length=64)
    passes = Passes(objective.batch(examples, np.zeros(2)), model)
    torch.testing.assert_close(passes.student.logits, torch.cat(logits))
    assert passes.targets.tolist() == targets

    apart = load_tokenizer(folder / "ours").encode(text for packed in texts for text in packed)
    batch = objective.batch([np.r_[Vocabulary.bos, ids, Vocabulary.eos] for ids in apart], np.zeros(5))
    assert len(short_rows_joined(batch.tokens).tokens) < len(batch)
    torch.testing.assert_close(Passes(batch, model).student.logits, torch.cat(logits))


@pytest.mark.parametrize("kind", [*ENCODERS, *DECODERS])
def test_loss_and_gradients_are_transformers_own_and_the_model_trains_and_exports(
    toy, tmp_path, kind, monkeypatch
):
    monkeypatch.setitem(CHUNK, "cpu", 5000)  # so that the logits come in several chunks
    original = save_published(tmp_path / "original", kind)
    description = import_model(tmp_path / "original", tmp_path / "ours")
    assert description.published.own_head == (kind in OWN_HEADS)

    model = load_model(tmp_path / "ours")
    batch = batch_of(tmp_path / "ours", model)
    loss = vocabulary_loss(Passes(batch, model))[0] / batch.target_count
    inputs = their_inputs(tmp_path / "original", model, batch)
    expected = original(**inputs).loss
    torch.testing.assert_close(loss, expected)
    loss.backward()
    expected.backward()
    ours = {name: weight.grad for name, weight in model.module.named_parameters()}
    torch.testing.assert_close(ours, {name: weight.grad for name, weight in original.named_parameters()})

    if kind in DECODERS:
        assert description.published.packing == ("rows" if kind in IN_ROWS else "positions")
        check_packed_documents_are_read_as_if_alone(model, original, tmp_path)

    teacher = ("--teacher", tmp_path / "ours/model.pt", "--loss-terms", "logit_kd,rep_kd")
    trained = train_one(toy, tmp_path / "ours", tmp_path / "trained", *teacher, "--max-update", 10)
    assert export_model(trained, tmp_path / "out") == type(original).__name__
    exported, report = language_model(kind).from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not (report["missing_keys"] or report["unexpected_keys"])
    after = vocabulary_loss(Passes(batch, load_model(trained)))[0] / batch.target_count
    torch.testing.assert_close(exported(**inputs).loss, after)
    assert after < loss


@pytest.mark.parametrize("adaptation", ["laplace", "lora"])
def test_training_a_text_and_image_decoder_changes_only_its_text_part(toy, tmp_path, adaptation):
    save_multimodal(tmp_path / "original", "gemma3", is_tied=True)
    import_model(tmp_path / "original", tmp_path / "ours")
    options = ("--adaptations", adaptation, "--weight-decay", 0.1, "--laplace-examples", 8)
    trained = weights(train_one(toy, tmp_path / "ours", tmp_path / "trained", *options))
    before = weights(tmp_path / "ours/model.pt")
    changed = [name for name in before if not before[name].equal(trained[name])]
    assert changed
    assert all("language_model" in name or "lm_head" in name for name in changed)


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
def test_gradient_checkpointing_changes_no_weight(toy, tmp_path, kind):
    save_published(tmp_path / "original", kind, tie_word_embeddings=True)  # so BERT is on our own encoder
    import_model(tmp_path / "original", tmp_path / "ours")
    plain = train_one(toy, tmp_path / "ours", tmp_path / "plain")
    recomputed = train_one(toy, tmp_path / "ours", tmp_path / "recomputed", "--gradient-checkpointing")
    torch.testing.assert_close(weights(recomputed), weights(plain), atol=1e-6, rtol=0)


@pytest.mark.parametrize("is_asked_for", [True, False])
def test_experts_get_the_balancing_loss_that_their_config_asks_for(toy, tmp_path, is_asked_for):
    settings = {"num_local_experts": 4, "output_router_logits": is_asked_for, "router_aux_loss_coef": 0.5}
    original = save_published(tmp_path / "original", "mixtral", **settings)
    import_model(tmp_path / "original", tmp_path / "ours")
    model = load_model(tmp_path / "ours").train()
    model.recompute_layers()
    batch = batch_of(tmp_path / "ours", model)
    loss, targets, log = toy.criterion("", model)(model, batch.as_sample())
    expected = original(**their_inputs(tmp_path / "original", model, batch)).loss
    torch.testing.assert_close(loss / targets, expected)
    assert ("nats/balancing" in log) == is_asked_for

    (loss / targets).backward()
    expected.backward()
    ours = {name: weight.grad for name, weight in model.module.named_parameters()}
    torch.testing.assert_close(ours, {name: weight.grad for name, weight in original.named_parameters()})


@pytest.mark.parametrize("kind", ["qwen2", "mixtral"])
def test_the_plan_knows_what_a_sharded_model_in_half_precision_will_take(tmp_path, kind):
    folder = tmp_path / "original"
    original = save_published(folder, kind).bfloat16()
    (folder / "model.safetensors").unlink()
    original.save_pretrained(folder, max_shard_size="4KB")
    job = ImportModel(name="import", path=str(folder))
    planned = job.shape(JobSet(tmp_path, {}))
    assert planned.weights == sum(map(torch.numel, original.parameters()))
    import_model(folder, tmp_path / "ours")
    stored = sum(
        tensor.nbytes
        for tensor in safetensors.torch.load_file(tmp_path / "ours/weights.safetensors").values()
    )
    assert planned.stored_bytes == pytest.approx(stored, rel=0.05)


@pytest.mark.parametrize("adaptations", ["laplace", "laplace,lora"])
def test_experts_and_routers_are_trained_in_a_later_step_too(toy, tmp_path, adaptations):
    save_published(tmp_path / "original", "mixtral")
    import_model(tmp_path / "original", tmp_path / "ours")
    options = ("--adaptations", adaptations, "--laplace-examples", 8)
    first = train_one(toy, tmp_path / "ours", tmp_path / "first", *options)
    moved = {}
    for name, weight in {"free": 0, "held": 1e4}.items():
        later = train_one(
            toy,
            tmp_path / "ours",
            tmp_path / name,
            *options,
            "--laplace-weight",
            weight,
            "--max-update",
            8,
            start=first,
        )
        after = weights(later)
        moved[name] = {
            key: (after[key] - old).norm() for key, old in weights(first).items() if ".mlp." in key
        }
    assert len(moved["held"]) == 6
    assert all(distance > 0 for distance in moved["held"].values())
    assert sum(moved["held"].values()) < 0.8 * sum(moved["free"].values())
    if "lora" in adaptations:
        assert export_model(later, tmp_path / "adapter", adapter=True) == "PeftModel"


def test_a_chat_models_documents_end_in_its_end_of_text_and_not_its_end_of_turn(tmp_path):
    save_published(tmp_path / "original", "qwen2")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "original")
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"})
    tokenizer.save_pretrained(tmp_path / "original")
    hf_ids = import_model(tmp_path / "original", tmp_path / "ours").hf_ids()
    assert tokenizer.convert_ids_to_tokens(hf_ids[Vocabulary.eos]) == "<|endoftext|>"


@pytest.mark.parametrize(("stops_at", "ends_documents"), [("<|im_end|>", False), ("<|endoftext|>", True)])
def test_a_chat_model_predicts_a_documents_end_only_if_it_stops_there(tmp_path, stops_at, ends_documents):
    save_published(tmp_path / "original", "qwen2")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "original")
    tokenizer.add_special_tokens({"eos_token": stops_at, "pad_token": "<|endoftext|>"})
    tokenizer.chat_template = "{{ messages[0].content }}!"
    tokenizer.save_pretrained(tmp_path / "original")
    import_model(tmp_path / "original", tmp_path / "ours")
    batch = batch_of(tmp_path / "ours", load_model(tmp_path / "ours/model.pt"))
    assert (Vocabulary.eos in batch.target) == ends_documents


def test_rounding_in_large_logits_does_not_stop_an_import(tmp_path):
    model = save_published(tmp_path / "original", "llama", tie_word_embeddings=False)
    model.lm_head.weight.data *= 1e6
    model.save_pretrained(tmp_path / "original")
    assert import_model(tmp_path / "original", tmp_path / "ours").traits.objective == "clm"


def test_export_keeps_the_other_files_and_on_request_the_dtype(tmp_path):
    original, out = tmp_path / "original", tmp_path / "out"
    save_published(original, "llama").to(torch.bfloat16).save_pretrained(original)
    (original / "chat_template.jinja").write_text("{{ messages[0].content }}!")
    (original / "generation_config.json").write_text(json.dumps({"temperature": 0.3, "do_sample": False}))
    import_model(original, tmp_path / "ours")
    for dtype, expected in [("float32", torch.float32), ("published", torch.bfloat16)]:
        export_model(tmp_path / "ours", out, dtype)
        assert transformers.AutoModelForCausalLM.from_pretrained(out, dtype="auto").dtype == expected
    for path in original.iterdir():
        if path.name != "config.json":
            assert (out / path.name).read_bytes() == path.read_bytes(), path.name


def test_a_missing_weight_of_the_body_stops_the_import_and_shows_the_names_found(tmp_path):
    save_published(tmp_path / "original", "distilbert")
    path = tmp_path / "original/model.safetensors"
    renamed = {f"wrapper.{name}": weight for name, weight in safetensors.torch.load_file(path).items()}
    safetensors.torch.save_file(renamed, path, metadata={"format": "pt"})
    with pytest.raises(LptError, match=r"lacks \d+ weights of the model's body.*It has wrapper\."):
        import_model(tmp_path / "original", tmp_path / "ours")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "t5", "is_encoder_decoder": True}, "an encoder-decoder"),
        ({"model_type": "vit"}, "no masked or causal"),
        ({"model_type": "unheard_of"}, "unheard_of"),
        ({"num_hidden_layers": 1, "layer_types": None}, "more layers"),
        ({"intermediate_size": 8}, "another shape"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, settings, message):
    save_published(tmp_path / "original", "llama")
    edit_config(tmp_path / "original", **settings)
    with pytest.raises(LptError, match=message):
        import_model(tmp_path / "original", tmp_path / "ours")


def test_a_decoder_that_sees_later_tokens_is_refused(tmp_path, monkeypatch):
    from transformers.models.gpt2.modeling_gpt2 import GPT2MLP

    save_published(tmp_path / "original", "gpt2")
    monkeypatch.setattr(GPT2MLP, "forward", lambda _, states: states.mean(1, keepdim=True).expand_as(states))
    with pytest.raises(LptError, match="sees later tokens"):
        import_model(tmp_path / "original", tmp_path / "ours")


OWN_CODE = """
import pathlib
from transformers import GPT2Config, GPT2LMHeadModel
pathlib.Path({mark!r}).touch()
class OwnConfig(GPT2Config):
    model_type = "own"
class OwnLMHeadModel(GPT2LMHeadModel):
    config_class = OwnConfig
"""


def test_a_models_own_code_runs_only_when_the_user_asks(tmp_path, monkeypatch):
    original, mark = tmp_path / "original", tmp_path / "ran"
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    save_published(original, "gpt2")
    (original / "own.py").write_text(OWN_CODE.format(mark=str(mark)))
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnLMHeadModel"}
    edit_config(original, model_type="own", architectures=["OwnLMHeadModel"], auto_map=classes)
    with pytest.raises(LptError, match="LPT_TRUST_REMOTE_CODE=1"):
        import_model(original, tmp_path / "ours")
    assert not mark.exists()

    monkeypatch.setenv("LPT_TRUST_REMOTE_CODE", "1")
    import_model(original, tmp_path / "ours")
    assert export_model(tmp_path / "ours", tmp_path / "out") == "OwnLMHeadModel"
    assert (tmp_path / "out/own.py").exists()
    monkeypatch.delenv("LPT_TRUST_REMOTE_CODE")
    with pytest.raises(LptError, match="LPT_TRUST_REMOTE_CODE=1"):  # the checkpoint can't vouch for itself
        load_model(tmp_path / "ours")


def test_a_lora_step_that_an_earlier_release_began_without_the_experts_goes_on(toy, tmp_path, monkeypatch):
    save_published(tmp_path / "original", "mixtral")
    import_model(tmp_path / "original", tmp_path / "ours")
    options = ("--adaptations", "lora")
    with monkeypatch.context() as as_released:
        as_released.setattr("lpt_fairseq.methods.adaptations.lora.expert_weights", lambda _: {})
        first = train_one(toy, tmp_path / "ours", tmp_path / "first", *options)
        train_one(toy, tmp_path / "ours", tmp_path / "second", *options, start=first)
    second = train_one(toy, tmp_path / "ours", tmp_path / "second", *options, "--max-update", 4, start=first)
    assert export_model(second, tmp_path / "adapter", adapter=True) == "PeftModel"  # of two ranks


def test_a_model_that_magnifies_rounding_is_exported_as_an_adapter_too(toy, tmp_path):
    """Pythia's keys have large biases too."""
    model = save_published(tmp_path / "original", "gpt2")
    for layer in model.transformer.h:
        _, of_keys, _ = layer.attn.c_attn.bias.data.chunk(3)
        of_keys.fill_(2e4)
    model.save_pretrained(tmp_path / "original")
    import_model(tmp_path / "original", tmp_path / "ours")
    trained = train_one(toy, tmp_path / "ours", tmp_path / "trained", "--adaptations", "lora")
    assert export_model(trained, tmp_path / "adapter", adapter=True) == "PeftModel"
