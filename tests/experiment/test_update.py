"""`lpt update`: a run that grows a step at a time, with no experiment file."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import lpt_fairseq as lpt
from lpt_fairseq.cli import main
from lpt_fairseq.corpora.show import decoded
from lpt_fairseq.data.stream import open_step
from lpt_fairseq.jobs.length import LengthRule
from lpt_fairseq.models.store import read_checkpoint
from lpt_fairseq.runs.results import find_checkpoint
from tests.experiment.workshop import THREE_STEPS, folder_of, losses, markers

pytestmark = pytest.mark.usefixtures("warm")
FIRST = [
    "model={layers: 1, width: 16, ffn_width: 32, heads: 2, positions: 32, vocab_size: 60}",
    *("train={tokens_per_sample: 16, batch_size: 4, lr: 1e-2}", "updates=6", "gate.max_forgetting=3"),
]


@pytest.fixture
def update(file, monkeypatch, capsys):
    """Returns the exit status and the JSON, or the error."""
    monkeypatch.chdir(file.parent)

    def call(step, *words, files=None):
        capsys.readouterr()
        status = main(["update", "run", files or f"{step}.txt", "--step", step, "--json", *words])
        output = capsys.readouterr()
        return status, output.err if status == 1 else json.loads(output.out)

    return call


def weights(run, **choice):
    return read_checkpoint(find_checkpoint(run, **choice))[1]


def test_updates_end_as_the_same_experiment_does_whatever_was_rejected_between(file, update):
    run, replay = file.parent / "run", ["replay.size=8", "replay.every=2"]
    assert update("a", *FIRST, "method=er", *replay, "--forget")[0] == 0
    status, ruined = update("b", "train.lr=30", "replay.size=2", "--forget")
    assert (status, ruined["passed"]) == (3, False)
    assert list(run.glob("jobs/*/stream/steps/b/train*")) and not list(
        run.glob("jobs/*/stream/steps/a/train*")
    )
    torch.testing.assert_close(weights(run), weights(run, step="a"))
    assert lpt.Run(run).check().step == "a" and not lpt.Run(run).check("b").passed
    with pytest.raises(lpt.LptError, match="--force"):
        lpt.Run(run).export("out", step="b")

    assert update("b", "--forget")[0] == 0
    assert update("bad", "train.lr=30", files="d.txt")[0] == 3
    status, verdict = update("c")
    assert status == 0 and [check["name"] for check in verdict["checks"]] == ["c", "a", "b"]
    assert main(["check", "run", "--step", "bad"]) == 3
    assert [step.step for step in lpt.Run(run).status().steps if step.state == "rejected"] == ["b", "bad"]

    lpt.run(file, "whole", [THREE_STEPS, "methods=[er]"])
    torch.testing.assert_close(weights(run), weights(file.parent / "whole"), atol=0, rtol=0)
    assert losses(run)["updated", "", "c", "a"] == losses(file.parent / "whole")["er", "", "c", "a"]


def test_a_setting_holds_from_its_step_on_and_one_path_serves_every_step(file, update):
    run = file.parent / "run"
    shutil.copy("a.txt", "inbox.txt")
    assert update("a", *FIRST, "evaluate=d.txt", files="inbox.txt")[0] == 0
    done = markers(run)
    assert update("a", *FIRST, files="inbox.txt")[0] == 0 and markers(run) == done
    assert "accepted with other settings" in update("a", "updates=7", files="inbox.txt")[1]

    shutil.copy("b.txt", "inbox.txt")
    assert "accepted with other text" in update("a", files="inbox.txt")[1]
    assert (
        update("b", "train.lr=2e-3", "--forget", "--keep", "nothing", "updates=5", files="inbox.txt")[0] == 0
    )
    status, verdict = update("c", "methods=[memory_kd]")
    assert status == 0 and done.items() <= markers(run).items()
    commands = [folder_of(run, f"train updated {step}").command.read_text() for step in "abc"]
    assert "--lr 0.01 " in commands[0] and "--adaptations laplace" in commands[1]
    assert (
        "--lr 0.002 " in commands[2] and "--average-share" in commands[2] and "--max-update 5 " in commands[2]
    )
    notes = {check["name"]: check["note"] for check in verdict["checks"] if check["mean"] is None}
    assert notes == {"b": "can't be judged, since its validation set is gone"}
    assert "d" in [check["name"] for check in verdict["checks"]]


def test_a_rejected_first_step_leaves_its_model_and_a_downstream_task_is_judged(file, update):
    assert update("a", *FIRST, "gate.min_gain=9")[0] == 3
    assert main(["check", "run"]) == 3
    with pytest.raises(lpt.LptError, match="has not passed the gate"):
        lpt.Run("run").export("out")
    task = [
        "downstream=[{name: topics, kind: classification, path: topics}]",
        "finetune={seeds: [1], max_epoch: 1}",
    ]
    status, verdict = update("a", *FIRST[1:], *task, "gate.max_drop=-200")
    assert status == 3 and [check["kind"] for check in verdict["checks"] if not check["passed"]] == ["drop"]


def test_a_run_from_an_experiment_file_goes_on_in_a_new_folder(file, update):
    lpt.run(file, "run")
    assert "--model run" in update("c")[1]
    verdict = lpt.update("later", "c.txt", "c", FIRST[1:], model="run")
    assert [check.name for check in verdict.checks] == ["c", "a", "b"]
    with pytest.raises(lpt.LptError, match="Leave out --model"):
        lpt.update("later", "d.txt", "d", model="google/bert_uncased_L-2_H-128_A-2")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "needs a model"),
        ([*FIRST, "trian.lr=1"], "Did you mean 'train'?"),
        ([*FIRST, "method=joint"], "doesn't go on from the last model"),
        ([*FIRST, "gate.max_forgeting=1"], "Did you mean 'max_forgetting'?"),
        ([*FIRST, "--keep", "nothing"], "Add --forget"),
        ([*FIRST, "--forget", "--keep", "all"], "can be kept"),
        ([*FIRST, "absent.txt"], "There is no file"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_folder(file, update, words, message):
    status, error = update("a", *words)
    assert status == 1 and message in error
    assert not (file.parent / "run").exists()


@pytest.mark.parametrize(("examples", "updates"), [(10, 3), (640, 60), (2000, 100), (32_000, 1000)])
def test_a_small_corpus_gets_a_few_passes(examples, updates):
    assert LengthRule(few_updates=100, most_passes=3).updates(examples, whole_batch=32) == updates


def test_a_rejected_attempt_changes_no_verdict_and_can_be_mended(file, update):
    (file.parent / "inbox").mkdir()
    for name in ("b.txt", "c.txt"):
        shutil.copy(name, "inbox")
    first = update("a", *FIRST, "lr=5e-3")[1]
    assert update("b", "evaluate=d.txt", "gate.min_gain=9", files="inbox")[0] == 3
    assert lpt.Run("run").check().as_json()["checks"] == first["checks"]

    (file.parent / "inbox/c.txt").unlink()
    assert update("b", "gate.min_gain=9", files="inbox")[0] == 3
    assert "nothing new" in update("again", files="a.txt")[1]["notes"][0]
    notes = update("c", "train.lr=1e-3", "gate.min_gain=-9", "--forget")[1]["notes"]
    assert "--lr 0.001 " in folder_of(file.parent / "run", "train updated c").command.read_text()
    assert "step b, which is not accepted" in notes[-1]


def test_a_step_that_changed_nothing_is_rejected_whatever_the_limits(update):
    status, verdict = update("a", *FIRST, "train.lr=0", "gate.min_gain=-9", "--forget")
    assert status == 3 and "no weight has changed" in verdict["checks"][0]["note"]
    assert list(Path("run").glob("jobs/*/stream/steps/a/train0.bin"))


def test_too_few_documents_are_refused_before_training_with_the_number_that_it_takes(update):
    documents = Path("a.txt").read_text().splitlines()
    Path("few.txt").write_text("\n".join(documents[:16]))
    assert "at least 17 documents" in update("a", *FIRST, files="few.txt")[1]
    assert not list(Path("run").glob("jobs/train-*"))
    Path("few.txt").write_text("\n".join(documents[:17]))
    assert update("a", *FIRST, "gate.min_gain=-9", files="few.txt")[0] == 0


def documents_of(step, split):
    return list(decoded(open_step(folder_of(Path("run"), f"prepare {step}").stream), split))


def test_nothing_is_trained_on_twice_or_judges_a_model_that_was_trained_on_it(update):
    a, b = (Path(name).read_text().splitlines() for name in ("a.txt", "b.txt"))
    Path("general.txt").write_text("\n".join(a[:30]))
    assert update("a", *FIRST, "gate.min_gain=9")[0] == 3  # an attempt without the corpus
    assert update("a", *FIRST, "evaluate=general.txt", "--forget", "--keep", "validation")[0] == 0
    assert len(documents_of("general", "valid")) == 30
    assert folder_of(Path("run"), "prepare a").result()["documents"] == 120 - 30 - 20

    Path("both.txt").write_text("\n".join(a + b[:60]))
    status, verdict = update("b", files="both.txt")
    assert status == 0 and "trained on by an earlier step: 70" in verdict["notes"][0]
    assert len(documents_of("b", None)) == 60

    Path("later.txt").write_text("\n".join(a[30:] + b[60:]))  # 70 of these have been trained on
    assert update("c", "evaluate=[general.txt, later.txt]")[0] == 0
    assert len(documents_of("later", "valid")) == 20 + 60


def test_a_step_with_another_method_carries_the_curvature_on(update):
    def factors(step):
        return read_checkpoint(find_checkpoint(Path("run"), step=step))[0].term_states["adaptation laplace"]

    for step, settings in (("a", FIRST), ("b", ["method=logit_kd"]), ("c", ["method=null"])):
        assert update(step, *settings, "gate.min_gain=-9")[0] == 0
    torch.testing.assert_close(factors("b"), factors("a"), atol=0, rtol=0)
    assert factors("c")["steps"] == 2


def test_an_address_is_never_consumed_and_its_copy_is_forgotten(file, update, monkeypatch):
    folder = file.parent
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    assert (
        update("a", *FIRST, "method=naive", "--forget", "--consume", files=f"file://{folder}/a.txt")[0] == 0
    )
    assert (folder / "a.txt").exists() and not list(folder.glob("cache/**/a.txt"))
    status, verdict = update("b", "--forget", "--consume", files=f"file://{folder}/a.txt")
    assert (status, verdict["checks"]) == (0, [])
    assert (folder / "a.txt").exists() and not list(folder.glob("cache/**/a.txt"))
