"""A set that belongs to a step, from `lpt update` to the gate, the reviewer's page and the card."""

import json
import random
import shutil
from statistics import NormalDist

import lxml.html
import numpy as np
import pytest

import lpt_fairseq as lpt
from lpt_fairseq.evaluation.metrics import ACCURACY
from lpt_fairseq.files import working_in
from lpt_fairseq.runs.gate import _set_limit
from lpt_fairseq.runs.plan import Stage
from tests.experiment.workshop import LETTERS, plan_of, write_experiment
from tests.published import save_published

pytestmark = pytest.mark.usefixtures("warm_module")
SETTINGS = [
    "model=gpt2",
    "method=naive",
    "updates=20",
    "lr=1e-2",
    "train={tokens_per_sample: 16, batch_size: 4}",
]
SETTINGS += ["own_sample={protecting: 8, judging: 6}", "gate={max_forgetting: 9, max_drift: 9}"]
MARKUP = "<script>"


def write_choices(path, right, wrong):
    """A model that has read a corpus prefers its letters."""
    rng = random.Random(path.name)
    with path.open("w") as file:
        for number in range(40):
            choices = ["".join(rng.choices(LETTERS[name], k=2)) for name in (right, wrong)]
            print(json.dumps({"context": f"{MARKUP}{number}", "choices": choices, "label": 0}), file=file)


@pytest.fixture(scope="module")
def project(tmp_path_factory, warm_module):
    """The step b would undo what a has taught, and is moved back. Then a is undone in a copy of the run."""
    folder = tmp_path_factory.mktemp("sets")
    write_experiment(folder)
    save_published(folder / "gpt2", "gpt2", initializer_range=0.3)
    write_choices(folder / "on_a.jsonl", "a", "b")
    write_choices(folder / "on_b.jsonl", "b", "c")
    with working_in(folder):
        first = lpt.update("run", "a.txt", "a", [*SETTINGS, "choices=on_a.jsonl"])
        (folder / "on_a.jsonl").unlink()
        second = lpt.update("run", "b.txt", "b", ["choices=on_b.jsonl", "lr=2e-3", "gate.max_drop=20"])
    return lpt.Run(folder / "run"), first, second


def accuracies(run):
    return {
        (row["dataset"], row["after"]): row["value"] for row in run.results() if row["metric"] == "accuracy"
    }


def check_on(verdict, name):
    return next(check for check in verdict.checks if check.name == name)


def test_it_is_scored_before_and_after_its_step_and_must_then_be_kept(project):
    run, first, second = project
    scores = accuracies(run)
    assert scores.keys() == {("a_choices", after) for after in ("base", "a", "b")} | {
        ("b_choices", after) for after in "ab"
    }
    gained = check_on(first, "a_choices")
    assert (gained.kind, gained.mean) == (
        "gain",
        pytest.approx(scores["a_choices", "a"] - scores["a_choices", "base"]),
    )
    assert first.passed and gained.low > 0

    kept = check_on(second, "a_choices")
    assert (kept.kind, kept.against) == ("drop", "the model after a")
    assert second.passed and second.moved_back
    assert scores["a_choices", "a"] - scores["a_choices", "b"] <= kept.limit


def test_the_page_opens_with_the_verdict_and_lists_the_items_that_the_card_leaves_out(project, tmp_path):
    run, _, second = project
    scores = accuracies(run)
    page = lxml.html.parse(run.report()).getroot()
    sections = [section.get("id") for section in page.iter("section")]
    assert sections[:5] == ["verdict", "learned", "kept", "drifted", "items"]
    verdict = " ".join(page.get_element_by_id("verdict").text_content().split())
    assert verdict.startswith("The step b is accepted.") and f"moved {second.moved_back:.0%}" in verdict
    assert f"from {scores['b_choices', 'a']:.1f} to {scores['b_choices', 'b']:.1f} points" in verdict
    assert [len(chart.findall("circle")) for chart in page.get_element_by_id("kept").iter("svg")] == [3, 3]

    turned = {"right": 0, "wrong": 0}
    for listed in page.find_class("turned"):
        if "b_choices" in listed.find("summary").text_content():
            turned[listed.get("class").split()[1]] = len(listed.findall("ol/li"))
    assert (
        100 * (turned["right"] - turned["wrong"]) / 40 == scores["b_choices", "b"] - scores["b_choices", "a"]
    )
    assert MARKUP in page.get_element_by_id("items").text_content() and not list(page.iter("script"))

    run.export(tmp_path / "out")
    card = (tmp_path / "out/README.md").read_text()
    assert f"| accuracy, in points; higher is better | {scores['b_choices', 'a']:.1f} (" in card
    assert "script" not in card


def test_undoing_a_step_takes_its_set_along(project, tmp_path):
    run = lpt.Run(shutil.copytree(project[0].folder, tmp_path / "run"))
    run.undo()
    assert accuracies(run).keys() == {("a_choices", "base"), ("a_choices", "a")}
    assert "The step a is accepted." in run.report().read_text()


def test_the_page_says_why_a_step_is_rejected(project, tmp_path):
    run = lpt.Run(shutil.copytree(project[0].folder, tmp_path / "run"))
    settings = ["updates=1", "gate.min_gain=9"]
    verdict = lpt.update(run.folder, project[0].folder.with_name("c.txt"), "c", settings)
    assert not verdict.passed
    text = lxml.html.parse(run.report()).getroot().get_element_by_id("verdict").text_content()
    assert "The step c is rejected." in text and "The run keeps the model after b." in text
    assert "It failed because the loss on the held-out text of c went from" in text


def test_a_run_is_asked_beside_its_starting_model(project):
    run = project[0]
    answer = lpt.ask(run.folder, "ab cd", max_tokens=6)
    assert (
        answer.against.text
        == lpt.ask(run.folder.with_name("gpt2"), "ab cd", max_tokens=6).text
        != answer.text
    )


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("stream.b={name: b, files: ['*_b.jsonl'], choices: on_b.jsonl}", "the step b would train on it"),
        ("evaluate=[{name: q, kind: choices, files: on_b.jsonl, step: bb}]", "step can't be 'bb'"),
        ("evaluate=[{name: q, files: on_b.jsonl, step: b}]", "step is for other kinds"),
        ("evaluate=[{name: q, kind: cloze, files: on_b.jsonl, task: x}]", "task is for the kind harness"),
    ],
)
def test_a_mistake_is_refused_by_planning(project, tmp_path, setting, message):
    file = write_experiment(tmp_path)
    write_choices(tmp_path / "on_b.jsonl", "b", "c")
    with pytest.raises(lpt.LptError, match=message):
        plan_of(file, f"model={project[0].folder.with_name('gpt2')}", setting)


@pytest.mark.parametrize(("items", "sets"), [(20, 1), (100, 4), (300, 4), (300, 40)])
def test_luck_fails_about_one_sound_step_in_a_hundred_however_many_sets_judge_it(items, sets):
    turned = (ACCURACY.noise / 100) ** 2  # the share of the items that a sound step turns, half of them wrong
    wrong, right, _ = (
        np.random.default_rng(0).multinomial(items, [turned / 2] * 2 + [1 - turned], (4000, sets)).T
    )
    limit = _set_limit(ACCURACY, items, sets, Stage("a", "", ""))
    assert (100 * (wrong - right) / items > limit).any(0).mean() < 0.025
    assert limit == pytest.approx(NormalDist().inv_cdf(1 - 0.01 / sets) * 22 / items**0.5, abs=0.05)


def test_five_points_fail_on_a_large_set_and_a_limit_of_the_users_is_exact():
    assert _set_limit(ACCURACY, 250, 40, Stage("a", "", "")) < 5
    assert _set_limit(ACCURACY, 10**4, 1, Stage("a", "", "")) == ACCURACY.limit
    assert _set_limit(ACCURACY, 20, 1, Stage("a", "", "", gate={"max_drop": 1})) == 1
