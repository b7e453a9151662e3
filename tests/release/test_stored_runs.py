"""Runs that the releases stored open whole with today's code, and go on. store.py made the archives.

These tests use only what the manual documents, so that they hold through any change of the package's inside.
"""

import csv
import json
import shutil
import tarfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import safetensors.torch
import torch

import lpt_fairseq as lpt
from lpt_fairseq.cli import main
from lpt_fairseq.experiment.defaults import Defaults
from lpt_fairseq.runs.history import load_plan
from tests.release.inputs import STORED, as_flags
from tests.release.splitting import splitting_as_released
from tests.release.test_pins import RELEASED_LAPLACE

ARCHIVES = sorted(path.name.removesuffix(".tar.xz") for path in STORED.glob("*.tar.xz"))
RUN = Path("run")
EXPORTED = Path("../exported")
ROUNDING = 5e-4  # by which a loss that is computed again may differ on another processor, or another torch


def archives_of(project):
    return [archive for archive in ARCHIVES if archive.endswith(f"-{project}")]


@pytest.fixture
def release(archive, tmp_path, monkeypatch):
    """Unpacks the archive, goes into its project, and gives its release.json."""
    with tarfile.open(STORED / f"{archive}.tar.xz") as files:
        files.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / "project")
    with splitting_as_released():
        yield read_json(tmp_path / "release.json")


def read_json(file):
    return json.loads(file.read_text())


def read_csv(file):
    with file.open(newline="") as opened:
        return list(csv.DictReader(opened))


def scores(rows):
    """From the rows of results.csv or of `Run.results()`."""
    columns = ("method", "variant", "after", "dataset", "metric", "pretrain_seed", "finetune_seed")
    return {tuple(str(row[column] or "") for column in columns): float(row["value"]) for row in rows}


def losses(rows):
    return scores(row for row in rows if row["metric"].endswith("_loss"))


def finished_jobs():
    """Each one's marker, with the time at which it was written."""
    markers = RUN.glob("jobs/*/done.json")
    return {marker.parent.name: (marker.stat().st_mtime_ns, marker.read_text()) for marker in markers}


def training_jobs():
    """Those that have begun to train or to fine-tune, finished or not."""
    return {command.parent.name for command in RUN.glob("jobs/*/command.sh")}


def assert_keeps(earlier, now):
    assert earlier
    assert {key: now.get(key) for key in earlier} == earlier


def models_after(step, rows):
    return {(row["method"], row["variant"]) for row in rows if row["after"] == step}


def gain_on(step, rows, model):
    """The loss on a step's text before that step, less the loss after it."""
    by_step = {}
    for row in rows:
        is_of_model = row["method"] in (model.get("method", "updated"), "base")
        is_of_variant = row["variant"] == model.get("variant", "")
        if is_of_model and is_of_variant and row["dataset"] == step and row["metric"].endswith("_loss"):
            by_step[row["after"]] = float(row["value"])
    steps = list(by_step)  # in the stream's order
    return by_step[steps[steps.index(step) - 1]] - by_step[step]


@pytest.mark.parametrize("archive", ARCHIVES)
def test_it_opens_with_the_scores_and_the_model_that_the_release_gave(release):
    stored, model = release["results"]["stored"], release["model"]
    finished = finished_jobs()
    run = lpt.Run(RUN)

    assert main(["status", "run"]) == 0
    status = run.status()
    assert not status.complete
    assert status.counts["stopped"] == 1
    assert status.counts.keys() == {"done", "stopped", "waiting"}

    assert scores(run.results()) == scores(stored)
    (RUN / "results.csv").unlink()
    assert model["step"] in run.report().read_text()
    assert scores(read_csv(RUN / "results.csv")) == scores(stored)

    (gain,) = [check for check in run.check(**model).checks if check.kind == "gain"]
    assert gain.mean == pytest.approx(gain_on(model["step"], stored, model), abs=ROUNDING)

    assert main(["export", "run", "now", *as_flags(model)]) == 0
    weights = safetensors.torch.load_file("now/model.safetensors")
    released_weights = safetensors.torch.load_file(EXPORTED / "model.safetensors")
    torch.testing.assert_close(weights, released_weights, atol=0, rtol=0)
    released_config = read_json(EXPORTED / "config.json")
    released_config.pop("transformers_version", None)
    assert_keeps(released_config, read_json(Path("now/config.json")))
    assert read_json(Path("now/tokenizer.json")) == read_json(EXPORTED / "tokenizer.json")

    assert_keeps(finished, finished_jobs())


@pytest.mark.parametrize("archive", ARCHIVES)
def test_it_finishes_the_killed_step_and_takes_another_as_the_release_did(release, monkeypatch):
    monkeypatch.setattr("lpt_fairseq.experiment.next_step.Defaults", WithPackedExamples)
    results = release["results"]
    (checkpoint,) = RUN.glob("jobs/*/checkpoints/checkpoint_last.pt")
    killed = checkpoint.parents[1]

    finished, trained = finished_jobs(), training_jobs()
    assert main(as_released(release["finish"])) == 0
    assert lpt.Run(RUN).status().complete
    assert_keeps(finished, finished_jobs())
    assert killed.name in finished_jobs()
    assert "Loaded checkpoint" in (killed / "log.txt").read_text()
    assert all(int(row["tokens"]) > 0 for row in read_csv(RUN / "costs.csv"))
    models_not_begun = len(models_after(release["unfinished_step"], results["finished"])) - 1
    assert len(training_jobs() - trained) == models_not_begun
    assert_scores_are(results["finished"], results["stored"])

    finished, trained = finished_jobs(), training_jobs()
    shutil.rmtree("earlier", ignore_errors=True)  # a run needs the one that it continues from only once
    assert main(as_released(release["go_on"])) == 0
    assert lpt.Run(RUN).status().complete
    assert_keeps(finished, finished_jobs())
    assert len(training_jobs() - trained) == len(models_after(release["next_step"], results["gone_on"]))
    assert_scores_are(results["gone_on"], results["stored"])


@dataclass(frozen=True)
class WithPackedExamples(Defaults):
    """As in the releases. To set `examples` would make another job of the corpus."""

    examples: dict[str, str] = field(default_factory=dict)


def as_released(command):
    """An update takes today's defaults, so it is given the release's."""
    options = [f"train.{name}={value}" for name, value in RELEASED_LAPLACE["train"].items()]
    return [*command, "protect=none", *options] if command[0] == "update" else command


def assert_scores_are(released, stored):
    """New losses match the release's only if the step has inherited its memory, teacher and states."""
    rows = lpt.Run(RUN).results()
    assert losses(rows) == pytest.approx(losses(released), abs=ROUNDING)
    still_listed = {key: value for key, value in scores(stored).items() if key in scores(released)}
    assert_keeps(still_listed, scores(rows))


@pytest.mark.parametrize("method", ["centred", "adapter"])
@pytest.mark.parametrize("archive", archives_of("replay"))
def test_a_fine_tuned_model_predicts_what_it_did(release, method):
    (predictions,) = RUN.glob(f"jobs/finetune-{method}-*/predictions.csv")
    released = [row["predicted"] for row in read_csv(predictions)]
    rows = lpt.Run(RUN).predict("topics/test.jsonl", method=method, step="b", dataset="topics")
    assert [row["predicted"] for row in rows] == released
    assert set(released) == {"a", "b"}


@pytest.mark.parametrize("archive", archives_of("update"))
def test_each_update_keeps_its_verdict_and_is_not_trained_again(release):
    finished, trained = finished_jobs(), training_jobs()
    for step, passed in release["passed"].items():
        assert main(["check", "run", "--step", step]) == (0 if passed else 3)
    assert lpt.update(RUN, "q3.txt", "q3").passed
    with pytest.raises(lpt.LptError):
        lpt.update(RUN, "q5.txt", "q3")  # other text under an accepted step's name
    with pytest.raises(lpt.LptError):
        lpt.Run(RUN).export("now", step="ruinous")
    assert_keeps(finished, finished_jobs())
    assert training_jobs() == trained


@pytest.mark.parametrize("archive", archives_of("update"))
def test_a_next_update_has_the_remembered_settings(release):
    """The killed step is left as it is."""
    verdict = lpt.update(RUN, "q5.txt", "q5", ["lr=1e-2", "updates=40"])
    assert verdict.passed
    checks = {(check.kind, check.name): check for check in verdict.checks}
    assert checks["gain", "q5"].low > 0.1
    assert checks["forgetting", "q1"].mean is None  # nothing of its text was kept
    for corpus in ("q2", "q3", "few", "general"):
        assert checks["forgetting", corpus].mean is not None
    assert checks["forgetting", "q2"].limit == 1
    assert load_plan(RUN).chains[0].stages[-1].keeps_own_sample
    assert {"ruinous", "q4"}.isdisjoint(check.name for check in verdict.checks)
