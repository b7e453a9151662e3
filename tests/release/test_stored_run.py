"""A run that the release made opens, exports, predicts and goes on with today's code."""

import json
import shutil

import pytest
import safetensors.torch
import torch

from lpt_fairseq.cli import main
from tests.experiment.workshop import losses, markers
from tests.release.inputs import lpt, unpack_release, write_experiment, write_inputs

# A plug-in with all that the release offered: a state that is handed on, both hooks, `cfg` and a method.
PLUGIN = """
import torch

from lpt_fairseq.extend import Lesson, Method, Passes, Term, register_method, register_term


@register_term("centred")
class Centred(Term):
    needs_teacher = False
    reads_every_token = True
    inherits_state = True

    def before_training(self, lesson):
        assert isinstance(lesson, Lesson) and lesson.start.exists()

    def __call__(self, passes):
        states = torch.cat([passes.student.tokens, passes.student.sentences, passes.second_view])
        distance = (states - self.state.get("centre", 0)).square().mean()
        return distance * passes.masked_tokens * self.cfg.mask_prob * self.cfg.kd_temperature

    def after_update(self, lesson, last):
        if last:
            samples = list(lesson.examples(3))
            assert all(each["target"].shape == each["net_input"]["src_tokens"].shape for each in samples)
            states = [Passes(each, lesson.model, None, every_token=False).student.masked for each in samples]
            self.state["centre"] = self.state.get("centre", 0) + torch.cat(states).mean(0).detach()


register_method("centred", Method(replay=True, loss_terms={"centred": 1, "cosine_kd": 1, "ewc": 50}))
"""
KEYS = {
    "plugins": ["my_term.py", "centred.py"],
    "methods": ["centred", {"name": "adapter", "train": {"dropout": 0.1}}],  # a default, written out
    "downstream": [{"name": "topics", "step": "b", "kind": "classification", "path": "topics", "after": "b"}],
    "finetune": {"seeds": [1], "max_epoch": 2, "lr": 1e-2, "keep_weights": True},
}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module")
def stored(release, tmp_path_factory):
    """The release's run of the steps a and b, with a forgotten. Treat it as read-only."""
    folder = tmp_path_factory.mktemp("stored")
    write_inputs(folder)
    shutil.copy(release / "examples/my_term.py", folder)
    (folder / "centred.py").write_text(PLUGIN)
    lpt("run", write_experiment(folder / "two.yaml", "ab", **KEYS), "--out", folder / "run", code=release)
    lpt("forget", folder / "run", "--step", "a", "--keep", "memory", code=release)
    (folder / "a.txt").unlink()
    return folder / "run"


def copy_of(run, folder):
    return shutil.copytree(run.parent, folder) / "run"


def test_it_opens_whole_and_nothing_is_run_again(stored, tmp_path, capsys):
    run = copy_of(stored, tmp_path / "copy")
    before = markers(run)
    assert main(["status", str(run)]) == 0
    assert f"\n{len(before)} done." in capsys.readouterr().out
    lpt("run", run.with_name("two.yaml"), "--out", run)
    assert markers(run) == before
    assert (run / "results.csv").read_text() == (stored / "results.csv").read_text()


def test_it_exports_the_same_model(release, stored, tmp_path):
    lpt("export", stored, tmp_path / "then", "--method", "centred", code=release)
    assert main(["export", str(stored), str(tmp_path / "now"), "--method", "centred"]) == 0
    then, now = (
        safetensors.torch.load_file(tmp_path / f"{name}/model.safetensors") for name in ("then", "now")
    )
    torch.testing.assert_close(now, then, atol=0, rtol=0)
    for name in ("config.json", "tokenizer.json"):
        assert (tmp_path / "now" / name).read_text() == (tmp_path / "then" / name).read_text()


@pytest.mark.parametrize("method", ["centred", "adapter"])
def test_it_predicts_what_it_did(stored, capsys, method):
    test_set = stored.with_name("topics") / "test.jsonl"
    assert main(["predict", str(stored), str(test_set), "--method", method, "--dataset", "topics"]) == 0
    now = [json.loads(line)["predicted"] for line in capsys.readouterr().out.splitlines()]
    (predictions,) = stored.glob(f"jobs/finetune-{method}-*/predictions.csv")
    then = [line.rpartition(",")[2] for line in predictions.read_text().splitlines()[1:]]
    assert now == then and len(now) == 16


def test_a_new_step_trains_alone_and_ends_as_the_release_would_have(release, stored, tmp_path):
    now, then = copy_of(stored, tmp_path / "now"), copy_of(stored, tmp_path / "then")
    before = markers(now)
    lpt("run", write_experiment(now.with_name("three.yaml"), "abc", **KEYS), "--out", now)
    lpt("run", write_experiment(then.with_name("three.yaml"), "abc", **KEYS), "--out", then, code=release)
    assert before.items() <= markers(now).items()
    trained = [name for name in markers(now).keys() - before.keys() if name.startswith(("train", "finetune"))]
    assert sorted(name.rpartition("-")[0] for name in trained) == ["train-adapter-c", "train-centred-c"]
    assert losses(now) == pytest.approx(losses(then), abs=1e-5)
