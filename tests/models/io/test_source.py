import json
from types import SimpleNamespace

import huggingface_hub
import pytest

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.io.source import HubError, locate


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
    with pytest.raises(HubError):
        locate("someone/model")
    (snapshot / "model.safetensors").touch()
    assert locate("someone/model") == snapshot


@pytest.mark.parametrize("name", ["./absent", "a/b/c", "checkpoints/best.pt"])
def test_a_missing_path_is_not_looked_for_on_the_hub(offline_cache, name):
    with pytest.raises(LptError, match="no such model folder"):
        locate(name)


def test_the_shards_to_download_are_those_that_the_index_lists(monkeypatch, tmp_path):
    shards = ["model.safetensors-00001-of-00001.safetensors", "mtp.safetensors"]
    index = "model.safetensors.index.json"
    (tmp_path / index).write_text(json.dumps({"weight_map": dict(zip("ab", shards, strict=True))}))
    files = ["config.json", index, *shards, "model_int8.safetensors"]
    listing = SimpleNamespace(siblings=[SimpleNamespace(rfilename=file) for file in files])
    downloaded = []

    def download(name, file):
        downloaded.append(file)
        return str(tmp_path / file)

    monkeypatch.setattr(huggingface_hub, "model_info", lambda *_, **__: listing)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert locate("someone/model") == tmp_path
    assert sorted(downloaded) == sorted(["config.json", index, *shards])
