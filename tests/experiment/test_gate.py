"""The gate on runs from experiment files: `lpt check`, the warning, and what export lets through."""

import json
import math
import os
import random
import shutil
import subprocess
import sys
from itertools import pairwise

import pytest
import yaml
from huggingface_hub import ModelCard

import lpt_fairseq as lpt
from lpt_fairseq.cli import main
from lpt_fairseq.evaluation.intervals import Interval
from lpt_fairseq.runs.gate import _drop_over, _judged
from tests.experiment.workshop import (
    LETTERS,
    REFERENCE,
    THREE_STEPS,
    folder_of,
    jobs_of,
    losses,
    markers,
    plan_of,
    sentence,
)
from tests.published import save_embedder, save_published

pytestmark = pytest.mark.usefixtures("warm")
NAIVE = {"method": "naive", "variant": "replay.every=2"}


@pytest.mark.parametrize(
    ("kind", "change", "passed"),
    [
        ("forgetting", Interval(0.3, 0.2, 0.4), False),
        ("forgetting", Interval(0.3, -0.5, 1.1), False),
        ("forgetting", Interval(0.0, -0.5, 0.5), True),
        ("forgetting", Interval(1), False),
        ("forgetting", Interval(math.nan), False),
        ("gain", Interval(-0.5, -4, 3), False),
        ("gain", Interval(0.3, 0.0, 0.6), True),
    ],
)
def test_a_check_goes_by_the_mean(kind, change, passed):
    assert _judged(kind, "a", change, limit=0.1).passed == passed


def test_a_downstream_drop_is_paired_by_seed():
    over_seeds = _drop_over([(80, 70), (60, 51), (40, 29)], test_size=100)
    assert (over_seeds.mean, over_seeds.high - over_seeds.mean) == pytest.approx(
        (10, 4.303 / 3**0.5), abs=1e-3
    )
    one_seed = _drop_over([(90, 50)], test_size=100)
    assert one_seed.high - one_seed.mean == pytest.approx(1.984 * (9 + 25) ** 0.5, abs=1e-2)


def test_the_checks_are_the_changes_in_the_table_whether_stored_or_computed(moved):
    table = {key[2:]: loss for key, loss in losses(moved).items() if key[:2] == ("naive", "replay.every=2")}
    verdict = lpt.Run(moved).check(**NAIVE)
    table |= {key[2:]: loss for key, loss in losses(moved).items() if key[:2] == ("base", "replay.every=2")}
    best = {name: min(table[after, name] for after in ("base", "a", "b")) for name in "ab"}
    expected = {("forgetting", name): table["c", name] - best[name] for name in "ab"}
    expected["forgetting", "general"] = table["c", "general"] - table["base", "general"]
    expected |= {("gain", "c"): table["b", "c"] - table["c", "c"], ("drop", "topics"): None}
    assert {(check.kind, check.name): check.mean for check in verdict.checks} == pytest.approx(expected)

    for stored in moved.glob("jobs/score-*/losses-*.npy"):  # as in a run of the first release
        stored.unlink()
    assert lpt.Run(moved).check(**NAIVE) == verdict
    assert len(lpt.Run(moved).check().checks) == 4 * len(verdict.checks)


def test_a_gate_that_the_user_sets_stops_the_export_and_trains_nothing_again(moved, tmp_path, capsys):
    before = markers(moved)
    run = lpt.run(moved.with_name("experiment.yaml"), moved, [*REFERENCE, "gate.min_gain=5"])
    assert markers(moved) == before
    assert "fails the gate at a: gain on a" in capsys.readouterr().out
    assert main(["check", str(moved), "--step", "b", "--json"]) == 3
    assert json.loads(capsys.readouterr().out)["passed"] is False
    with pytest.raises(lpt.LptError, match=r"fails the gate \(gain on c.*--force"):
        run.export(tmp_path / "out", **NAIVE)
    assert not (tmp_path / "out").exists()
    run.export(tmp_path / "out", force=True, **NAIVE)
    assert "This export was forced" in (tmp_path / "out/README.md").read_text()


def test_a_ruined_model_stays_in_the_run_even_after_a_later_step(file, tmp_path):
    run = lpt.run(file, tmp_path / "run", [THREE_STEPS, "stream.b.lr=30", "stream.c.lr=1e-4"])
    assert [run.check(step).passed for step in "ab"] == [True, False]
    run.export(tmp_path / "out", step="a")
    for step in "bc":
        with pytest.raises(lpt.LptError, match="is ruined: training on b"):
            run.export(tmp_path / "out", step=step)


def test_small_losses_do_not_add_up(file, tmp_path):
    rng = random.Random(0)
    stream = [{"name": "a", "files": ["a.txt"], "updates": 40}]
    for number in range(3):
        lines = [sentence(rng, LETTERS["d"]) for _ in range(40)]
        file.with_name(f"{number}.txt").write_text("\n".join(lines))
        stream.append({"name": f"s{number}", "files": [f"{number}.txt"], "updates": 4})
    run = lpt.run(file, tmp_path / "run", {"stream": stream})
    history = [losses(run.folder)["naive", "", step["name"], "a"] for step in stream]
    largest_rise = max(later - earlier for earlier, later in pairwise(history))
    run = lpt.run(file, run.folder, {"stream": stream, "gate.max_forgetting": largest_rise + 0.001})
    (failure,) = run.check().failures
    assert (failure.name, failure.against) == ("a", "the model after a")
    assert failure.mean == pytest.approx(history[-1] - history[0])


def test_a_step_with_too_few_documents_to_tell_is_no_pass(file, tmp_path):
    file.with_name("b.txt").write_text("\n".join(file.with_name("b.txt").read_text().splitlines()[:12]))
    (failure,) = lpt.run(file, tmp_path / "run", ["gate.min_gain=-9"]).check().failures
    assert failure.note == "it takes 5 validation documents to tell, and there are 3"


def test_an_embedder_is_judged_by_the_drift_of_its_embeddings(file, tmp_path):
    save_embedder(tmp_path / "embedder")
    settings = ["train={tokens_per_sample: 16, batch_size: 4}", "new_head.updates=2", "updates=10"]
    settings += [f"model={tmp_path / 'embedder'}", "method=naive", "gate={min_gain: -9, max_gain: 9}"]
    run, text = tmp_path / "run", file.with_name("a.txt")
    (failure,) = lpt.update(run, text, "a", [*settings, "train.lr=0.05", "loss_terms.output_kd=0"]).failures
    drifts = [row["value"] for row in lpt.Run(run).results() if row["metric"] == "output_drift"]
    assert failure.kind == "drift" and [failure.mean] == pytest.approx(drifts, abs=0.01)  # it is of one half
    assert lpt.update(run, text, "a", [*settings, "train.lr=1e-4"]).passed


def test_a_closed_pipe_hides_no_failure(moved):
    lpt.run(moved.with_name("experiment.yaml"), moved, [*REFERENCE, "gate.min_gain=5"])
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-u", "-m", "lpt_fairseq", "check", moved]
    assert subprocess.run(command, stdout=writer).returncode == 3
    os.close(writer)


def test_a_step_on_one_repeated_line_fails_unless_such_a_gain_is_allowed(file, tmp_path):
    file.with_name("b.txt").write_text(
        "".join(f"{'g ' * 150}{'a' * n}{'b' * m}\n" for n in range(9) for m in range(9))
    )
    steps = ["stream.b.updates=40", "gate.max_forgetting=99"]
    run = lpt.run(file, tmp_path / "run", steps)
    assert run.check("a").passed
    assert [(check.kind, "gate.max_gain" in check.note) for check in run.check("b").failures] == [
        ("memorising", True)
    ]
    assert lpt.run(file, tmp_path / "run", [*steps, "gate.max_gain=99"]).check("b").passed


def test_the_card_is_in_the_hubs_format_and_has_no_path_or_text(file, tmp_path):
    save_published(tmp_path / "my model", "distilbert")
    (tmp_path / "my model/README.md").write_text("---\nlicense: apache-2.0\n---\nA model.")
    settings = [f"model={tmp_path / 'my model'}", "methods=[er]", "stream.a.name=<b>|a"]
    run = lpt.run(file, tmp_path / "run", settings)
    run.forget("b", keep=["memory"])
    run.export(tmp_path / "out")
    card = ModelCard.load(tmp_path / "out/README.md")
    assert (card.data.license, card.data.library_name) == ("apache-2.0", "transformers")
    assert "`my model`" in card.text and str(tmp_path) not in card.content
    assert not any(line in card.content for line in (tmp_path / "a.txt").read_text().splitlines())
    assert r"| \<b\>\|a | 100 |" in card.text and "| er | lr 0.01, batch_size 4" in card.text
    assert f"| {losses(run.folder)['er', '', 'b', 'b']:.3f} (" in card.text
    assert "- b: examples in a replay memory\n" in card.text


def long_stream(file, steps):
    entries = [{"name": f"s{number}", "files": ["a.txt"], "updates": 1} for number in range(steps)]
    return plan_of(
        file, f"stream={yaml.safe_dump(entries, default_flow_style=True, width=10**6)}", "score_matrix=thin"
    )


def test_a_thin_matrix_grows_in_proportion_to_the_stream(file):
    for steps in (10, 40):
        plan = long_stream(file, steps)
        assert len(jobs_of(plan, "score")) == steps + 1
        assert len(plan.scores) == steps + 2 * (steps - 1) + steps


def test_a_thin_matrix_has_the_full_ones_measures_and_can_be_filled_in(file, tmp_path):
    run = lpt.run(file, tmp_path / "run", [THREE_STEPS, "score_matrix=thin"])
    thin, report, verdict = losses(run.folder), (run.folder / "report.md").read_text(), run.check()
    assert ("naive", "", "b", "a") not in thin
    assert "The matrix is thin" in report and "?" not in report

    before = markers(run.folder)
    lpt.run(file, run.folder, [THREE_STEPS])
    assert len(markers(run.folder)) == len(before) + 2 and thin.items() < losses(run.folder).items()
    assert run.check() == verdict


def test_without_a_models_weights_its_mean_losses_still_count(moved):
    before = lpt.Run(moved).check(**NAIVE).checks[0]
    for stored in moved.glob("jobs/score-*/losses-*.npy"):
        stored.unlink()
    shutil.rmtree(folder_of(moved, "train naive b").model)
    after = lpt.Run(moved).check(**NAIVE).checks[0]
    assert (after.mean, after.low, after.note) == (pytest.approx(before.mean), None, "only the mean was kept")
