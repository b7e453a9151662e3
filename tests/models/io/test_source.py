import json
from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub.errors import GatedRepoError

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.io.model_card import provenance
from lpt_fairseq.models.io.source import HubError, locate
from lpt_fairseq.models.io.traits import hub_traits


@pytest.fixture
def offline_cache(monkeypatch, tmp_path):
    def unreachable(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "model_info", unreachable)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    return tmp_path


def test_an_unreachable_hub_is_an_error_that_names_the_model(offline_cache):
    with pytest.raises(HubError, match=r"someone/model.*no route"):
        locate("someone/model")


def test_an_unreachable_hub_falls_back_on_a_whole_cached_copy(offline_cache):
    repository = offline_cache / "models--someone--model"
    snapshot = repository / "snapshots" / "abc"
    snapshot.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("abc")
    (snapshot / "config.json").write_text("{}")
    (snapshot / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": "1", "b": "2"}}))
    for shard in "12":
        with pytest.raises(HubError):
            locate("someone/model")
        (snapshot / shard).touch()
    assert locate("someone/model") == snapshot


@pytest.mark.parametrize("name", ["./absent", "a/b/c", "checkpoints/best.pt"])
def test_a_missing_path_is_not_looked_for_on_the_hub(offline_cache, name):
    with pytest.raises(LptError, match="no such model folder"):
        locate(name)


@pytest.fixture
def hub(offline_cache, monkeypatch):
    """It serves `hub.files` at `hub.revision()`, into a cache that is laid out as the real one."""
    hub = SimpleNamespace(files={}, revision=lambda: "abc")

    def model_info(*_, **__):
        return SimpleNamespace(siblings=[SimpleNamespace(rfilename=file) for file in hub.files])

    def download(name, file, revision):
        path = offline_cache / f"models--{name.replace('/', '--')}" / "snapshots" / hub.revision() / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(hub.files[file]))
        return str(path)

    monkeypatch.setattr(huggingface_hub, "model_info", model_info)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return hub


def test_the_shards_to_download_are_those_that_the_index_lists_and_the_revision_is_known(hub):
    shards = {"a": "model.safetensors-00001-of-00001.safetensors", "b": "mtp.safetensors"}
    wanted = {"config.json": {}, "model.safetensors.index.json": {"weight_map": shards}}
    wanted |= dict.fromkeys(shards.values())
    hub.files = wanted | {"model_int8.safetensors": None}
    folder = locate("someone/model")
    assert {path.name for path in folder.iterdir()} == wanted.keys()
    assert provenance(folder) == {"base_model": "someone/model", "revision": "abc"}


def test_files_of_two_revisions_are_never_mixed(hub):
    hub.files = {"config.json": {}, "model.safetensors": None}
    hub.revision = iter(["old", "new"]).__next__
    with pytest.raises(HubError, match="changed on the Hugging Face hub"):
        locate("someone/model")


def test_a_repository_without_weights_that_we_read_says_so(hub):
    hub.files = {"config.json": {}, "model.gguf": None}
    with pytest.raises(HubError, match="holds no model that transformers loads"):
        locate("someone/model")


def test_an_adapter_on_the_hub_is_downloaded(hub):
    hub.files = {"adapter_config.json": {}, "adapter_model.safetensors": None}
    assert {path.name for path in locate("someone/adapter").iterdir()} == hub.files.keys()


@pytest.mark.parametrize("asking", [locate, hub_traits])
def test_a_gated_model_says_how_to_get_it_and_stops_the_planning(hub, asking):
    def refuse():
        raise GatedRepoError("401", response=SimpleNamespace(headers={}, request=None))

    hub.files, hub.revision = {"config.json": {}}, refuse
    with pytest.raises(LptError, match=r"Accept its terms.*HF_TOKEN"):
        asking("someone/model")
