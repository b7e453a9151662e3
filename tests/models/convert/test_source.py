import huggingface_hub
import pytest

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.convert.source import HubError, locate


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
