import shutil

import pytest
import torch

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.checkpoint import write_checkpoint
from lpt_fairseq.models.io.convert import export_model
from lpt_fairseq.models.opening import load_model
from lpt_fairseq.models.store import read_checkpoint, read_description
from tests.toy import SIZES, VOCABULARY


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def resaved(toy, path, change):
    write_checkpoint(path, *read_checkpoint(toy.model))
    state = torch.load(path)
    change(state)
    torch.save(state, path)
    return path


def test_a_checkpoint_that_would_run_code_is_refused(toy, tmp_path):
    path = resaved(toy, tmp_path / "bad.pt", lambda state: state.update(x=Payload(tmp_path / "ran")))
    with pytest.raises(LptError, match=r"bad\.pt holds a Python object"):
        read_checkpoint(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kept", [0, 1, 500, -30])
def test_a_cut_checkpoint_is_refused_by_name(toy, tmp_path, kept):
    (tmp_path / "cut.pt").write_bytes(toy.model.read_bytes()[:kept])
    with pytest.raises(LptError, match=r"cut\.pt is cut short"):
        read_checkpoint(tmp_path / "cut.pt")


def test_a_later_format_asks_for_an_upgrade(toy, tmp_path):
    path = resaved(
        toy, tmp_path / "new.pt", lambda state: state["task_state"]["description"].update(format=99)
    )
    with pytest.raises(LptError, match="Upgrade"):
        read_checkpoint(path)


def test_a_stock_checkpoint_is_described_from_its_weights(toy, tmp_path):
    VOCABULARY.write(tmp_path / "dict.txt")
    description, _ = read_checkpoint(
        resaved(toy, tmp_path / "stock.pt", lambda state: state.pop("task_state"))
    )
    assert (description.sizes, description.dictionary) == (SIZES, VOCABULARY.digest)


def test_damaged_weights_are_refused_by_export_scoring_and_training(toy, tmp_path):
    path = tmp_path / "model.pt"
    shutil.copyfile(toy.model, path)
    description, weights = read_checkpoint(path)  # an earlier good reading must not vouch for it
    place = path.read_bytes().index(weights["encoder.lm_head.dense.weight"].numpy().tobytes())
    with path.open("r+b") as file:
        file.seek(place)
        file.write(bytes(8))

    assert read_description(path).sizes == description.sizes
    uses = [
        lambda: export_model(path, tmp_path / "out"),
        lambda: load_model(path),
        lambda: toy.train(tmp_path / "trained", start=path),
    ]
    for use in uses:
        with pytest.raises(LptError, match=r"model\.pt is damaged.*checksums"):
            use()
