import os
import shutil
import stat
from dataclasses import replace
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import USER_DIR
from lpt_fairseq.jobs.outputs import check_weights
from lpt_fairseq.models.checkpoint import write_checkpoint
from lpt_fairseq.models.opening import load_model
from lpt_fairseq.models.store import read_checkpoint, read_description, write_model_folder, write_with_weights
from tests.toy import same_weights

EMBEDDING, TIED = "encoder.sentence_encoder.embed_tokens.weight", "encoder.lm_head.weight"
TABLE = torch.arange(12.0).view(3, 4)
STATES = {"a/../term": {"z": TABLE, "row": TABLE[1], (0, "turned"): TABLE.T, "count": torch.tensor(3)}}


def stored(toy, folder, model_type="bert", states=STATES):
    description, weights = read_checkpoint(toy.model)
    origin = {"config": {"model_type": model_type}, "spare": {"pooler": torch.ones(2, dtype=torch.bfloat16)}}
    write_model_folder(folder, replace(description, origin=origin, term_states=states), weights)
    return folder


def assert_described_as_stored(toy, model):
    description = read_description(model)
    assert replace(description, origin={}, term_states={}) == replace(
        read_description(toy.model), term_states={}
    )
    torch.testing.assert_close(description.origin["spare"], {"pooler": torch.ones(2, dtype=torch.bfloat16)})
    torch.testing.assert_close(dict(description.term_states), STATES, atol=0, rtol=0)
    assert list(description.term_states["a/../term"]) == list(STATES["a/../term"])


@pytest.mark.parametrize("model_type", ["bert", "roberta"])
def test_a_model_comes_back_whole_and_each_weight_is_on_disk_once(toy, tmp_path, model_type):
    folder = stored(toy, tmp_path / "model", model_type)
    assert_described_as_stored(toy, folder)
    assert same_weights(folder, toy.model)

    files = [path for path in folder.rglob("*") if path.is_file()]
    embedding = read_checkpoint(toy.model)[1][EMBEDDING].numpy().tobytes()
    assert sum(path.read_bytes().count(embedding) for path in files) == 1
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {stat.S_IMODE(toy.model.stat().st_mode)}


def test_the_weights_are_plain_safetensors(toy, tmp_path):
    weights = safetensors.torch.load_file(stored(toy, tmp_path / "model") / "weights.safetensors")
    torch.testing.assert_close(weights | {TIED: weights[EMBEDDING]}, read_checkpoint(toy.model)[1])


def test_a_model_opens_without_reading_its_states(toy, tmp_path):
    folder = stored(toy, tmp_path / "model")
    shutil.rmtree(folder / "states")
    states = load_model(folder).description.term_states
    assert "a/../term" in states
    with pytest.raises(LptError, match=r"states/.* is gone"):
        states.get("a/../term")


@pytest.mark.parametrize("name", ["weights.*", "origin.*", "description.json", "dict.txt", "states/*"])
def test_a_damaged_file_is_refused_by_name(toy, tmp_path, name):
    folder = stored(toy, tmp_path / "model")
    (path,) = folder.glob(name)
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(LptError, match=f"{path.name} is damaged"):
        write_checkpoint(tmp_path / "copy.pt", *read_checkpoint(folder))

    os.truncate(path, 3)
    with pytest.raises(LptError, match=f"{path.name} is gone, cut short"):
        check_weights(SimpleNamespace(model=folder, weights=folder / "model.pt"))


def test_model_pt_is_never_read_with_another_folders_files(toy, tmp_path):
    folder, other = stored(toy, tmp_path / "model"), stored(toy, tmp_path / "other", states={})
    (tmp_path / "link.pt").symlink_to(folder / "model.pt")
    assert same_weights(tmp_path / "link.pt", toy.model)
    for place in (tmp_path, other):
        with pytest.raises(LptError, match="Copy the whole folder"):
            read_checkpoint(shutil.copyfile(folder / "model.pt", place / "model.pt"))

    shutil.copyfile(toy.teacher, folder / "model.pt")  # a whole checkpoint needs no folder
    assert same_weights(folder, toy.teacher)


def test_stock_fairseq_finds_a_robertas_weights_in_model_pt(toy, tmp_path):
    state = torch.load(stored(toy, tmp_path / "model", "roberta") / "model.pt")
    assert state["args"].arch == "roberta"
    torch.testing.assert_close(state["model"], read_checkpoint(toy.model)[1])


@pytest.mark.parametrize("more", [(), ("--adaptations", "laplace")])
def test_fairseq_trains_from_a_small_model_pt_as_from_a_whole_one(toy, tmp_path, more):
    start = stored(toy, tmp_path / "model", states={}) / "model.pt"
    assert torch.load(start)["model"] == {}
    assert same_weights(
        toy.train(tmp_path / "small", *more, start=start), toy.train(tmp_path / "whole", *more)
    )


def test_fairseqs_own_loader_opens_a_small_model_pt(toy, tmp_path):
    from fairseq import checkpoint_utils, utils

    utils.import_user_module(SimpleNamespace(user_dir=str(USER_DIR)))
    description, weights = read_checkpoint(stored(toy, tmp_path / "model"))
    description = replace(description, sizes=replace(description.sizes, norm_eps=1e-12))
    write_model_folder(tmp_path / "model", description, weights)
    options = {"data": str(toy.stream), "time_step": "a", "tokens_per_sample": 16}
    (model,), _ = checkpoint_utils.load_model_ensemble([str(tmp_path / "model/model.pt")], options)
    assert model.description.sizes == description.sizes
    torch.testing.assert_close(dict(model.state_dict()), weights)


def test_a_model_is_written_with_other_weights_over_itself(toy, tmp_path):
    folder = stored(toy, tmp_path / "model")
    size = (folder / "weights.safetensors").stat().st_size
    halved = {name: weight / 2 for name, weight in read_checkpoint(folder)[1].items()}
    write_with_weights(folder, folder, halved)
    assert_described_as_stored(toy, folder)
    torch.testing.assert_close(read_checkpoint(folder)[1], halved, atol=0, rtol=0)
    assert (folder / "weights.safetensors").stat().st_size == size  # the head is still tied

    del halved[TIED]
    with pytest.raises(LptError, match=TIED):
        write_with_weights(folder, folder, halved)
