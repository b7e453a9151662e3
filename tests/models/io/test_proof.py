"""An export is the trained model, or it replaces nothing."""

import json
from dataclasses import replace

import pytest
import safetensors.torch
import torch
import transformers

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.checkpoint import write_checkpoint
from lpt_fairseq.models.description import Head
from lpt_fairseq.models.io import huggingface
from lpt_fairseq.models.io.convert import export_model, import_model
from lpt_fairseq.models.io.traits import local_traits
from lpt_fairseq.models.opening import build_backbone, load_model
from lpt_fairseq.models.store import read_checkpoint
from tests.models.io.samples import edit_config, save_model
from tests.published import MULTIMODAL, save_embedder, save_multimodal, save_published

IDS = torch.arange(10, 30)[None]


def tensors_in(folder):
    return safetensors.torch.load((folder / "model.safetensors").read_bytes())


def save_tensors(folder, tensors):
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def config_in(folder):
    return json.loads((folder / "config.json").read_text())


@torch.no_grad()
def change(folder, checkpoint):
    """As training with weight decay would: every weight that isn't frozen."""
    model = load_model(folder)
    for weight in model.parameters():
        if weight.requires_grad:
            weight += 0.05 * torch.randn_like(weight)
    write_checkpoint(checkpoint, model.description, model.state_dict())
    return model


SAVERS = {
    "our encoder": lambda folder: save_model(folder, "bert"),
    "decoder": lambda folder: save_published(folder, "llama"),
    "embedder": save_embedder,
    "classifier": lambda folder: save_published(
        folder, "distilbert", transformers.AutoModelForSequenceClassification
    ),
}


def spoil_the_writing(monkeypatch, spoil):
    write_model = huggingface.write_huggingface

    def write_spoiled(model, dtype, out):
        class_name = write_model(model, dtype, out)
        tensors = tensors_in(out)
        spoil(tensors, next(name for name in tensors if ".1." in name and tensors[name].dim() == 2))
        save_tensors(out, tensors)
        return class_name

    monkeypatch.setattr(huggingface, "write_huggingface", write_spoiled)


def negate(tensors, name):
    tensors[name] = -tensors[name]


@pytest.mark.parametrize("has_head", [False, True])
@pytest.mark.parametrize("kind", SAVERS)
def test_a_wrong_or_missing_weight_fails_the_proof_and_the_old_export_stays(
    tmp_path, monkeypatch, kind, has_head
):
    out, checkpoint = tmp_path / "out", tmp_path / "ours/model.pt"
    SAVERS[kind](tmp_path / "original")
    description = import_model(tmp_path / "original", tmp_path / "ours")
    if has_head:
        model = build_backbone(replace(description, head=Head("single", ("a", "b", "c"))), {}, blank=False)
        for weight in model.parameters():
            torch.nn.init.normal_(weight, std=0.5)
        write_checkpoint(checkpoint, model.description, model.state_dict())
    export_model(checkpoint, out, "bfloat16")
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}

    for spoil, message in [(dict.pop, "lacks 1 weights"), (negate, "its outputs differ")]:
        with monkeypatch.context() as patches, pytest.raises(LptError, match=message):
            spoil_the_writing(patches, spoil)
            export_model(checkpoint, out)
    assert {path: path.read_bytes() for path in out.rglob("*") if path.is_file()} == before


def test_a_model_whose_export_would_fail_is_refused_at_import(tmp_path, monkeypatch):
    save_published(tmp_path / "original", "llama")
    published = tensors_in(tmp_path / "original")
    spoil_the_writing(monkeypatch, lambda tensors, _: tensors.update(published))  # loses the training
    with pytest.raises(LptError, match="couldn't be exported after training"):
        import_model(tmp_path / "original", tmp_path / "ours")
    assert [path.name for path in tmp_path.iterdir()] == ["original"]


def test_weights_too_large_for_the_dtype_are_refused(tmp_path):
    save_published(tmp_path / "original", "llama")
    import_model(tmp_path / "original", tmp_path / "ours")
    description, weights = read_checkpoint(tmp_path / "ours")
    weights["module.model.norm.weight"] = torch.full((16,), 1e5)
    write_checkpoint(tmp_path / "large.pt", description, weights)
    with pytest.raises(LptError, match=r"too large for torch\.float16"):
        export_model(tmp_path / "large.pt", tmp_path / "out", "float16")


@pytest.mark.parametrize(("kind", "is_tied"), [("qwen3_5", False), *((kind, True) for kind in MULTIMODAL)])
def test_a_text_and_image_decoder_trains_its_text_and_keeps_all_else(tmp_path, kind, is_tied):
    original, out = tmp_path / "original", tmp_path / "out"
    model_class = type(save_multimodal(original, kind, is_tied))
    (original / "preprocessor_config.json").write_text('{"size": 16}')
    published = tensors_in(original) | {"mtp.norm.weight": torch.ones(16)}
    save_tensors(original, published)

    traits = import_model(original, tmp_path / "ours").traits
    assert (traits.objective, traits.output, traits.needs_head) == ("clm", "", False)
    assert local_traits(original) == traits
    trained = change(tmp_path / "ours", tmp_path / "trained.pt")
    assert len(trained.layers) == 2  # the text's, and not the vision tower's three
    assert export_model(tmp_path / "trained.pt", out) == model_class.__name__

    exported, report = model_class.from_pretrained(out, output_loading_info=True)
    assert not report["missing_keys"]
    torch.testing.assert_close(exported(input_ids=IDS).logits, trained.module(input_ids=IDS).logits)
    written = tensors_in(out)
    assert written.keys() == published.keys()
    for name, tensor in written.items():
        assert tensor.equal(published[name]) != ("language_model" in name or "lm_head" in name), name
    assert (out / "preprocessor_config.json").read_text() == '{"size": 16}'


def test_the_config_states_the_dtype_that_is_written_and_float32_weights_among_half_stay_so(tmp_path):
    original, out = tmp_path / "original", tmp_path / "out"
    save_multimodal(original, "gemma3", is_tied=True).to(torch.bfloat16).save_pretrained(original)
    edit_config(original, text_config=config_in(original)["text_config"] | {"dtype": "bfloat16"})
    published = tensors_in(original) | {"mtp.scale": torch.tensor([1.00001])}
    save_tensors(original, published)
    import_model(original, tmp_path / "ours")

    export_model(tmp_path / "ours", out)
    assert "bfloat16" not in (out / "config.json").read_text()
    assert {tensor.dtype for tensor in tensors_in(out).values()} == {torch.float32}
    export_model(tmp_path / "ours", out, "published")
    torch.testing.assert_close(tensors_in(out), published, atol=0, rtol=0)


def without_layout(folder, checkpoint):
    """As the first releases stored it."""
    description, weights = read_checkpoint(folder)
    origin = {
        key: value for key, value in description.origin.items() if key not in ("layout", "trained_with")
    }
    write_checkpoint(checkpoint, replace(description, origin=origin), weights)
    return checkpoint


def test_draft_layers_go_out_as_they_came_or_are_no_longer_declared(tmp_path):
    original, out = tmp_path / "original", tmp_path / "out"
    save_published(original, "mixtral")  # whose experts transformers joins as it loads them
    published = tensors_in(original) | {"model.layers.2.eh_proj.weight": torch.randn(16, 32)}
    save_tensors(original, published)
    edit_config(original, num_nextn_predict_layers=1)
    import_model(original, tmp_path / "ours")

    export_model(tmp_path / "ours", out)
    torch.testing.assert_close(tensors_in(out), published, atol=0, rtol=0)
    assert config_in(out)["num_nextn_predict_layers"] == 1
    export_model(without_layout(tmp_path / "ours", tmp_path / "old.pt"), out)
    assert config_in(out)["num_nextn_predict_layers"] == 0


def test_an_old_checkpoint_that_lost_its_vision_tower_is_refused(tmp_path):
    save_multimodal(tmp_path / "original", "qwen3_5", is_tied=True)
    import_model(tmp_path / "original", tmp_path / "ours")
    with pytest.raises(LptError, match=r"lacks \d+ weights.*An earlier release"):
        export_model(without_layout(tmp_path / "ours", tmp_path / "old.pt"), tmp_path / "out")


def test_names_without_the_bodys_prefix_and_a_second_copy_of_a_tied_weight_get_the_training(tmp_path):
    original, out = tmp_path / "original", tmp_path / "out"
    save_published(original, "gpt2")
    published = {name.removeprefix("transformer."): tensor for name, tensor in tensors_in(original).items()}
    save_tensors(original, published | {"lm_head.weight": published["wte.weight"].clone()})
    import_model(original, tmp_path / "ours")
    embeddings = change(tmp_path / "ours", tmp_path / "trained.pt").module.get_input_embeddings().weight
    export_model(tmp_path / "trained.pt", out)
    written = tensors_in(out)
    assert written.keys() == {*published, "lm_head.weight"}
    assert written["wte.weight"].equal(embeddings) and written["lm_head.weight"].equal(embeddings)


def test_a_config_that_misstates_its_tying_or_its_class_is_corrected(tmp_path):
    original, out = tmp_path / "original", tmp_path / "out"
    model = save_published(original, "llama", tie_word_embeddings=False)
    edit_config(original, tie_word_embeddings=True, architectures=["LLaMAForCausalLM"])
    import_model(original, tmp_path / "ours")
    assert export_model(tmp_path / "ours", out) == "LlamaForCausalLM"
    assert config_in(out)["tie_word_embeddings"] is False
    assert tensors_in(out)["lm_head.weight"].equal(model.lm_head.weight)


@pytest.mark.parametrize("has_heads", [True, False])
def test_the_class_of_pretraining_is_kept_only_with_its_heads(tmp_path, has_heads):
    original = tmp_path / "original"
    save_published(original, "albert", transformers.AutoModelForPreTraining if has_heads else None)
    edit_config(original, architectures=["AlbertForPreTraining"])
    import_model(original, tmp_path / "ours")
    expected = "AlbertForPreTraining" if has_heads else "AlbertForMaskedLM"
    assert export_model(tmp_path / "ours", tmp_path / "out") == expected


@pytest.mark.parametrize("kind", ["our encoder", "decoder"])
def test_a_quantised_model_is_refused_at_planning_and_at_import(tmp_path, kind):
    SAVERS[kind](tmp_path / "original")
    edit_config(tmp_path / "original", quantization_config={"quant_method": "fp8"})
    with pytest.raises(LptError, match="is quantised"):
        local_traits(tmp_path / "original")
    with pytest.raises(LptError, match="is quantised"):
        import_model(tmp_path / "original", tmp_path / "ours")


def test_a_classifier_never_starts_from_a_random_body(tmp_path):
    save_multimodal(tmp_path / "original", "qwen3_5", is_tied=True)
    import_model(tmp_path / "original", tmp_path / "ours")
    description, weights = read_checkpoint(tmp_path / "ours")
    classifier = build_backbone(replace(description, head=Head("single", ("a", "b"))), {}, blank=False)
    with pytest.raises(LptError, match="would start from random weights"):
        classifier.upgrade_state_dict(weights)
