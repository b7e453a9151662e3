"""An export in the published half precision, and its verdict."""

import re
import shutil

import pytest
import torch
import transformers

import lpt_fairseq as lpt
from lpt_fairseq.models.store import read_weights, write_with_weights
from tests.experiment.workshop import folder_of, write_experiment
from tests.published import save_published

SETTINGS = ["method=naive", "updates=4", "train={tokens_per_sample: 16, batch_size: 4, lr: 3e-4}"]


@pytest.fixture(scope="module")
def updated(tmp_path_factory, warm_module):
    """A run of a bfloat16 model that has deleted all its text, and one that has kept it."""
    folder = write_experiment(tmp_path_factory.mktemp("rounding")).parent
    save_published(folder / "mine", "gpt2").bfloat16().save_pretrained(folder / "mine")
    step = (folder / "b.txt", "b", [f"model={folder / 'mine'}", *SETTINGS])
    verdict = lpt.update(folder / "run", *step)
    assert verdict.passed, verdict
    shutil.copytree(folder / "run", folder / "forgotten")
    lpt.update(folder / "forgotten", *step, forget=True, keep=["nothing"], export=folder / "current")
    return folder


def exported(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="auto")


def test_the_card_has_the_loss_of_the_weights_as_they_are_written(updated):
    from lpt_fairseq.data.stream import open_step
    from lpt_fairseq.evaluation.loss import document_losses
    from lpt_fairseq.evaluation.model import ScoredModel

    served = exported(updated / "current")
    assert served.dtype == torch.bfloat16
    text = open_step(folder_of(updated / "run", "prepare b").stream)
    model = ScoredModel(folder_of(updated / "run", "train updated b").weights, length=16)
    exact = document_losses(model, text).mean
    model.backbone.module.load_state_dict(served.state_dict())
    written = document_losses(model, text).mean
    assert abs(written - exact) > 0.002
    card = (updated / "current/README.md").read_text()
    assert float(re.findall(r"\| b \| [^|]+ \| ([\d.]+)", card)[-1]) == pytest.approx(written, abs=6e-4)


def test_a_step_that_rounding_undoes_leaves_in_float32_or_by_force(updated, tmp_path):
    run = lpt.Run(shutil.copytree(updated / "run", tmp_path / "run"))
    trained = folder_of(run.folder, "train updated b").model
    start, end = read_weights(folder_of(run.folder, "import").model), read_weights(trained)
    nudged = {name: start[name] + 1e-4 * start[name].abs() * (end[name] - start[name]).sign() for name in end}
    write_with_weights(trained, trained, nudged)

    run.export(tmp_path / "out")
    assert exported(tmp_path / "out").dtype == torch.float32
    assert "fails the gate once it is rounded to bfloat16" in (tmp_path / "out/README.md").read_text()
    with pytest.raises(lpt.LptError, match=r"rounded to bfloat16 \(gain on b: .0\.000.*--dtype float32"):
        run.export(tmp_path / "out", dtype="published")
    run.export(tmp_path / "out", dtype="published", force=True)
    assert exported(tmp_path / "out").dtype == torch.bfloat16


def test_a_model_that_can_no_longer_be_judged_leaves_as_it_was_judged(updated, tmp_path):
    run = lpt.Run(shutil.copytree(updated / "run", tmp_path / "run"))
    run.forget("b")
    run.export(tmp_path / "out")
    assert exported(tmp_path / "out").dtype == torch.float32
