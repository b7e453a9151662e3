import json
import os
import shutil

import huggingface_hub
import pytest
import safetensors.torch
import torch
import transformers

from lpt_fairseq.cli import main
from lpt_fairseq.data.tokenizers import load_tokenizer
from lpt_fairseq.errors import LptError
from lpt_fairseq.models.checkpoint import write_checkpoint
from lpt_fairseq.models.io.convert import export_model, import_model
from lpt_fairseq.models.store import read_checkpoint
from tests.models.io.samples import (
    SHAPE,
    TEXTS,
    WRITERS,
    edit_config,
    logit_difference,
    save_model,
    scramble,
)

MANY_SCRIPTS = [*TEXTS, "Größe: 5 µm, 東京 🙂"]
PUBLISHED = ["FacebookAI/roberta-base", "google/bert_uncased_L-2_H-128_A-2"]
if os.environ.get("LPT_ALL_MODELS"):
    PUBLISHED += ["google-bert/bert-base-uncased", "FacebookAI/xlm-roberta-base"]


@pytest.fixture
def folders(tmp_path):
    yield tmp_path / "original", tmp_path / "ours", tmp_path / "exported"
    shutil.rmtree(tmp_path)  # pytest would keep gigabytes of published models


def assert_round_trip(original, ours, exported, texts=TEXTS, tolerance=1e-4):
    import_model(original, ours)
    assert logit_difference(ours, original, texts) < tolerance
    export_model(ours / "model.pt", exported)
    assert logit_difference(ours, exported, texts) < tolerance


@pytest.mark.parametrize("kind", WRITERS)
def test_ids_and_logits_equal_transformers_after_import_and_after_export(folders, kind):
    original, _, exported = folders
    model = save_model(original, kind)
    assert_round_trip(*folders)
    assert type(transformers.AutoModelForMaskedLM.from_pretrained(exported)) is type(model)


@pytest.mark.parametrize("activation", ["gelu_new", "relu"])
def test_bert_keeps_its_activation_and_epsilon(folders, activation):
    save_model(folders[0], "bert", hidden_act=activation, layer_norm_eps=0.01)
    assert_round_trip(*folders)


def test_export_restores_every_tensor_from_the_checkpoint_alone(folders, tmp_path):
    original, ours, exported = folders
    model = save_model(original, "bert", transformers.AutoModelForPreTraining)
    import_model(original, ours)
    write_checkpoint(tmp_path / "alone.pt", *read_checkpoint(ours))
    export_model(tmp_path / "alone.pt", exported)
    restored = transformers.AutoModelForPreTraining.from_pretrained(exported)
    torch.testing.assert_close(restored.state_dict(), model.state_dict(), atol=1e-6, rtol=0)


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_added_tokens_and_spare_rows_survive_both_ways(folders, kind):
    original, ours, exported = folders
    model = save_model(original, kind)
    tokenizer = transformers.AutoTokenizer.from_pretrained(original)
    tokenizer.add_tokens(["perovskite", "solid oxide"])
    model.resize_token_embeddings(len(tokenizer) + 3, mean_resizing=False)
    model.save_pretrained(original)
    tokenizer.save_pretrained(original)
    assert_round_trip(*folders, texts=["a perovskite in a solid oxide cell", "hi"])
    assert len(load_tokenizer(ours).encode(["solid oxide"])[0]) == 1
    assert transformers.AutoTokenizer.from_pretrained(exported).get_vocab() == tokenizer.get_vocab()


def test_added_tokens_json_and_casing_are_honoured_without_tokenizer_json(folders):
    original = folders[0]
    save_model(original, "bert", vocab_size=63)
    (original / "added_tokens.json").write_text(json.dumps({"perovskite": 62}))
    (original / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": False}))
    assert_round_trip(*folders, texts=["The perovskite", "hi"])


def save_sharded(model, folder):
    model.save_pretrained(folder, max_shard_size="4KB")
    assert len(list(folder.glob("*.safetensors"))) > 1


def save_with_old_names(model, folder):
    weights = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in model.state_dict().items()
    }
    torch.save(weights, folder / "pytorch_model.bin")


@pytest.mark.parametrize("save", [save_sharded, save_with_old_names])
def test_every_way_of_saving_gives_the_same_weights(folders, save):
    original, ours, again = folders
    model = save_model(original, "bert")
    import_model(original, ours)
    (original / "model.safetensors").unlink()
    save(model, original)
    import_model(original, again)
    torch.testing.assert_close(read_checkpoint(again)[1], read_checkpoint(ours)[1], atol=0, rtol=0)


def test_a_pickle_that_holds_code_is_refused_and_not_run(folders, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    original, ours, _ = folders
    save_model(original, "bert")
    (original / "model.safetensors").unlink()
    torch.save({"weight": MakesAFolder()}, original / "pytorch_model.bin")
    with pytest.raises(LptError, match="never run"):
        import_model(original, ours)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("settings", "is_ours"),
    [
        ({}, True),
        ({"auto": transformers.AutoModel}, False),
        ({"auto": transformers.AutoModelForSequenceClassification}, False),
        ({"tie_word_embeddings": False}, False),
        ({"hidden_act": "silu"}, False),
    ],
)
def test_a_bert_that_our_encoder_cannot_hold_is_left_to_transformers(folders, settings, is_ours):
    save_model(folders[0], "bert", **settings)
    assert import_model(*folders[:2]).traits.own_encoder == is_ours


def test_more_tokens_than_embeddings_are_refused(folders):
    original, ours, _ = folders
    save_model(original, "bert", vocab_size=50)
    with pytest.raises(LptError, match="resize_token_embeddings"):
        import_model(original, ours)
    assert not ours.exists()


def test_an_export_has_no_stale_label_count_and_keeps_an_untied_copy_of_the_embeddings(folders):
    original, ours, exported = folders
    model = save_model(original, "bert", tie_word_embeddings=False)
    model.get_output_embeddings().weight.data = model.get_input_embeddings().weight.data.clone()
    model.get_output_embeddings().bias.data = model.cls.predictions.bias.data.clone()
    model.save_pretrained(original)
    edit_config(original, num_labels=2)
    assert_round_trip(*folders)
    assert read_checkpoint(ours)[0].traits.own_encoder
    assert "num_labels" not in json.loads((exported / "config.json").read_text())


def test_a_cased_tokenizer_json_is_lower_cased_where_transformers_does_so(folders):
    original = folders[0]
    save_model(original, "bert")
    transformers.AutoTokenizer.from_pretrained(original, do_lower_case=False).save_pretrained(original)
    (original / "tokenizer_config.json").unlink()
    assert_round_trip(*folders)


def test_a_cased_vocabulary_must_say_whether_text_is_lower_cased(folders, capsys):
    original, ours, _ = folders
    save_model(original, "bert")
    vocabulary = original / "vocab.txt"
    vocabulary.write_text(vocabulary.read_text().replace("\nw\nx\ny\nz\n", "\nW\nX\nY\nZ\n"))
    assert main(["import", str(original), str(ours)]) == 1
    assert "do_lower_case" in capsys.readouterr().err
    (original / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    assert_round_trip(*folders)


def test_a_tokenizer_class_of_its_own_is_used(folders):
    original, ours, _ = folders
    save_model(original, "bert")
    settings = {"tokenizer_class": "BertJapaneseTokenizer", "subword_tokenizer_type": "character"}
    (original / "tokenizer_config.json").write_text(json.dumps(settings))
    assert_round_trip(*folders)
    assert len(load_tokenizer(ours).encode(["the"])[0]) == 3  # WordPiece has one token for it


@pytest.mark.parametrize("added", [{"lockdown": 9}, {"<mask>": 8, "lockdown": 9}])
def test_bertweet_keeps_an_added_token(folders, added):
    original, ours, _ = folders
    config = transformers.RobertaConfig(vocab_size=10, **SHAPE)
    transformers.RobertaForMaskedLM(config).save_pretrained(original)
    (original / "vocab.txt").write_text("a 9\nb 8\nab 7\na@@ 6\n")
    (original / "bpe.codes").write_text("a b</w> 7\n")
    (original / "added_tokens.json").write_text(json.dumps(added))
    (original / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "BertweetTokenizer"}))
    import_model(original, ours)
    tokenizer = load_tokenizer(ours)
    assert tokenizer.encode(["ab lockdown aab"])[0].tolist() == [6, 9, 7, 6]
    assert tokenizer.vocabulary.mask == 8


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: edit_config(folder, model_type="gpt2"), "weights of the model's body"),
        (lambda folder: edit_config(folder, num_hidden_layers=1), "more layers"),
        (lambda folder: edit_config(folder, num_hidden_layers=3), "lacks the weight"),
        (lambda folder: edit_config(folder, max_position_embeddings=512), "config.json implies"),
        (lambda folder: (folder / "config.json").write_text("{"), "not valid JSON"),
        (lambda folder: (folder / "vocab.txt").unlink(), "no tokenizer"),
        (lambda folder: (folder / "tokenizer.json").write_text("{}"), "can't use the tokenizer"),
        (lambda folder: os.truncate(folder / "model.safetensors", 100), "cut off"),
    ],
)
def test_a_damaged_folder_is_refused_with_the_cause(folders, damage, message):
    original, ours, _ = folders
    save_model(original, "bert")
    damage(original)
    with pytest.raises(LptError, match=message):
        import_model(original, ours)


def test_export_replaces_its_own_folder_and_no_other(folders, capsys):
    original, ours, exported = folders
    save_model(original, "bert")
    assert main(["import", str(original), str(ours)]) == 0
    for _ in range(2):
        assert main(["export", str(ours), str(exported)]) == 0

    safetensors.torch.save_file({"tuned": torch.ones(1)}, exported / "model.safetensors")
    for folder in (original, exported):
        before = {path: path.read_bytes() for path in folder.iterdir()}
        assert main(["export", str(ours), str(folder)]) == 1
        assert "Name a new or empty folder" in capsys.readouterr().err
        assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.hub
@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "FacebookAI/xlm-roberta-base"])
def test_a_published_tokenizer_and_config_import_with_small_weights(folders, name):
    original, ours, _ = folders
    original.mkdir()
    for file in huggingface_hub.list_repo_files(name):
        if file.startswith(("tokenizer", "vocab", "sentencepiece")):
            shutil.copyfile(huggingface_hub.hf_hub_download(name, file), original / file)
    config = transformers.AutoConfig.from_pretrained(name, **SHAPE)
    scramble(transformers.AutoModelForMaskedLM.from_config(config)).save_pretrained(original)
    import_model(original, ours)
    assert logit_difference(ours, original, MANY_SCRIPTS) < 1e-4


@pytest.mark.hub
@pytest.mark.parametrize("name", PUBLISHED)
def test_published_models_round_trip(folders, name):
    # XLM-R's logits are larger than the others', and so are their rounding errors.
    assert_round_trip(name, *folders[1:], texts=MANY_SCRIPTS, tolerance=1e-3 if "xlm" in name else 1e-4)
