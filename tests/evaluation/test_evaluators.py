"""A user's evaluator, examples/minimal_pairs.py, from its file to the gate and the card."""

import csv
import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import torch
import transformers

import lpt_fairseq as lpt
from lpt_fairseq.cli import main
from lpt_fairseq.evaluation.model import ScoredModel
from lpt_fairseq.extend import Evaluator, Metric, Values
from lpt_fairseq.models.io.convert import import_model
from tests.experiment.workshop import LETTERS, markers, plan_of, sentence, write_experiment
from tests.published import save_published

pytestmark = pytest.mark.usefixtures("warm")
PLUGIN = Path(__file__).parents[2] / "examples/minimal_pairs.py"
RNG = random.Random(0)
PAIRS = [
    (sentence(RNG, LETTERS["b"])[:12].strip(), sentence(RNG, LETTERS["a"])[:12].strip()) for _ in range(30)
]
ENTRY = "evaluate=[{name: pairs, kind: minimal_pairs, files: [pairs.csv]}]"


def margins(folder):
    """The oracle."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def nats(text):
        ids = torch.tensor([[*tokenizer(text).input_ids, tokenizer.eos_token_id]])
        return model(ids, labels=ids).loss.item() * (ids.numel() - 1)

    return np.array([nats(bad) - nats(good) for good, bad in PAIRS])


def students(values):
    low, high = scipy.stats.ttest_1samp(values, 0).confidence_interval(0.95)
    return pytest.approx({"mean": values.mean(), "low": low, "high": high}, abs=1e-3)


def write_project(folder):
    file = write_experiment(folder)
    save_published(folder / "gpt2", "gpt2")
    shutil.copy(PLUGIN, folder)
    with (folder / "pairs.csv").open("w", newline="") as opened:
        csv.writer(opened).writerows([("sentence_good", "sentence_bad"), *PAIRS])
    return file


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The step trains on the letters of the bad sentences, and so harms the accuracy."""
    file = write_project(tmp_path_factory.mktemp("pairs"))
    stream = "stream=[{name: a, files: [a.txt], updates: 20}]"
    run = lpt.run(file, file.with_name("run"), ["model=gpt2", "plugins=[minimal_pairs.py]", ENTRY, stream])
    run.export(file.with_name("trained"))
    return file.parent


def test_a_run_scores_every_model_and_the_gate_pairs_the_items(project):
    before, after = margins(project / "gpt2"), margins(project / "trained")
    rows = [row for row in lpt.Run(project / "run").results() if row["kind"] == "minimal_pairs"]
    expected = {("base", "accuracy"): 100 * np.mean(before > 0), ("base", "margin"): before.mean()}
    expected |= {("a", "accuracy"): 100 * np.mean(after > 0), ("a", "margin"): after.mean()}
    assert {(row["after"], row["metric"]): row["value"] for row in rows} == pytest.approx(expected, abs=1e-3)

    verdict = lpt.Run(project / "run").check()
    (check,) = [check for check in verdict.as_json()["checks"] if check["name"] == "pairs"]
    assert {key: check[key] for key in ("mean", "low", "high")} == students(
        100 * (before > 0) - 100 * (after > 0)
    )
    assert (check["kind"], check["metric"], check["limit"], check["passed"]) == ("drop", "accuracy", 5, False)

    card = (project / "trained/README.md").read_text()
    assert f"| pairs | accuracy, in points; higher is better | {expected['base', 'accuracy']:.1f} (" in card
    assert "FAIL drop on pairs (accuracy)" in card and not any(good in card for good, _ in PAIRS)


def test_the_report_has_its_table_and_needs_neither_torch_nor_the_plugin(project):
    script = (
        "import sys, lpt_fairseq.cli as cli; cli.main(['report', 'run']); assert 'torch' not in sys.modules"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=project, text=True)
    table = printed.partition("pairs (minimal_pairs)")[2].partition("Perplexity")[0]
    assert "accuracy is in points; higher is better" in table
    assert all(f"{margins(project / model).mean():.3f}" in table for model in ("gpt2", "trained"))


def test_lpt_score_gives_the_metrics_and_their_paired_differences(project, capsys, monkeypatch):
    monkeypatch.chdir(project)
    words = "score trained pairs.csv --kind minimal_pairs --plugins minimal_pairs.py --against gpt2 --json"
    assert main(words.split()) == 0
    found = json.loads(capsys.readouterr().out)
    before, after = margins("gpt2"), margins("trained")
    assert found["metrics"]["margin"] == students(after)
    assert found["against"]["metrics"]["accuracy"] == students(100.0 * (before > 0))
    assert found["difference"]["margin"] == students(after - before)


def test_an_update_is_rejected_by_the_limit_and_the_set_outlives_its_file(tmp_path, monkeypatch):
    write_project(tmp_path)
    monkeypatch.chdir(tmp_path)
    settings = ["model=gpt2", "plugins=[minimal_pairs.py]", "method=naive", "updates=20", "lr=1e-2"]
    settings.append("train={tokens_per_sample: 16, batch_size: 4}")
    beyond_mending = ENTRY.replace("}]", ", limits: {accuracy: -50}}]")
    (failure,) = lpt.update("run", "a.txt", "a", [*settings, beyond_mending]).failures
    assert failure.finding.endswith("points from the starting model, at most -50")
    assert lpt.Run("run").check("a").failures == [failure]

    before = markers(tmp_path / "run")
    lenient = ENTRY.replace("}]", ", limits: {accuracy: 100}}]")
    assert lpt.update("run", "a.txt", "a", [*settings, lenient]).passed
    assert markers(tmp_path / "run") == before

    Path("pairs.csv").unlink()
    verdict = lpt.update("run", "b.txt", "b", ["gate.max_forgetting=9"])
    (check,) = [check for check in verdict.checks if check.name == "pairs"]
    scores = {row["after"]: row["value"] for row in lpt.Run("run").results() if row["metric"] == "accuracy"}
    assert verdict.passed and check.mean == pytest.approx(scores["base"] - scores["b"])

    lpt.Run("run").undo()
    assert {row["after"] for row in lpt.Run("run").results() if row["dataset"] == "pairs"} == {"base", "a"}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (
            "evaluate.pairs.kind=minimal_pair",
            "evaluate.pairs.kind: There is no kind.*Did you mean 'minimal_pairs'",
        ),
        ("evaluate.pairs.limits={acuracy: 1}", "Did you mean 'accuracy'"),
        ("evaluate.pairs.clean=tweets", "evaluate.pairs.clean is for the kind loss"),
        ("model={vocab_size: 60}", "evaluate.pairs: .* needs a decoder"),
    ],
)
def test_a_mistaken_entry_is_refused_by_planning(project, setting, message):
    with pytest.raises(lpt.LptError, match=message):
        plan_of(project / "experiment.yaml", "model=gpt2", "plugins=[minimal_pairs.py]", ENTRY, setting)


def test_a_bad_set_is_refused_before_any_work(tmp_path):
    file = write_project(tmp_path)
    settings = ["model=gpt2", "plugins=[minimal_pairs.py]", ENTRY]
    (tmp_path / "pairs.csv").write_text("sentence_good,sentence_bad\na b,c d\ne f,\n")
    with pytest.raises(lpt.LptError, match=r"evaluate.pairs: .*pairs.csv, line 3 has no sentence_bad"):
        lpt.run(file, tmp_path / "run", settings)
    (tmp_path / "pairs.csv").write_text("sentence_good,sentence_bad\na b,c d\n")
    with pytest.raises(lpt.LptError, match="It takes 5 items"):
        lpt.run(file, tmp_path / "run", settings)
    assert not markers(tmp_path / "run")


@pytest.mark.parametrize(
    ("scores", "message"),
    [({}, "for each item"), ({"m": 0.5}, "for each item"), ({"m": [np.nan]}, "not finite")],
)
def test_what_an_evaluator_gives_is_checked(scores, message):
    class Faulty(Evaluator):
        metrics = (Metric("m", "points", higher_is_better=True),)

        def score(self, model, items):
            return scores

    with pytest.raises(lpt.LptError, match=message):
        Faulty().measure(type("Model", (), {"name": "a model"}), [])


def test_a_masked_model_gets_the_same_few_targets_every_time(tmp_path):
    save_published(tmp_path / "published", "distilbert")
    import_model(tmp_path / "published", tmp_path / "model")
    model, texts = ScoredModel(tmp_path / "model/model.pt"), [good for good, _ in PAIRS]
    losses = model.losses(texts)
    shares = 0.15 * np.array([len(ids) for ids in model.tokenizer.encode(texts)])
    assert (abs(losses.weights - shares) < 1).all()
    assert model.losses(texts[:3]).totals == pytest.approx(losses.totals[:3], abs=1e-4)
    with pytest.raises(lpt.LptError, match="takes at most"):
        model.losses(["word " * 999])


def test_a_metrics_direction_says_what_is_worse():
    old, new = Values.of([1, 2]), Values.of([2, 4])
    assert Metric("errors", "", higher_is_better=False).worsening(old, new).mean == 1.5
    assert Metric("hits", "", higher_is_better=True).worsening(old, new).mean == -1.5
