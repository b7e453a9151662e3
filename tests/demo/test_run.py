import csv

import huggingface_hub
import pytest
import yaml

from lpt_fairseq.cli import main
from lpt_fairseq.demo import run
from lpt_fairseq.demo.run import set_up


@pytest.fixture
def no_text(monkeypatch):
    monkeypatch.setattr(run, "write_data", lambda folder: folder.mkdir())


def test_a_second_demo_keeps_the_users_changes(tmp_path, no_text):
    set_up(tmp_path).write_text("changed")
    assert set_up(tmp_path).read_text() == "changed"


def test_a_folder_with_other_files_is_left_alone(tmp_path, capsys):
    (tmp_path / "plan.json").write_text("mine")
    assert main(["demo", "--out", str(tmp_path)]) == 1
    assert "--out" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["plan.json"]


def test_without_the_hub_the_demo_says_so_and_trains_from_scratch(tmp_path, monkeypatch, capsys, warm):
    experiment = set_up(tmp_path / "lpt-demo")
    settings = yaml.safe_load(experiment.read_text())
    for step in settings["stream"]:  # a few seconds' worth
        corpus = experiment.with_name(step["files"][0])
        corpus.write_text("".join(corpus.read_text().splitlines(keepends=True)[:1000]))
        step["updates"] = 2
    del settings["stream"][1:]
    for split in experiment.with_name("sympy_topics").iterdir():
        split.write_text("".join(split.read_text().splitlines(keepends=True)[::5]))
    settings |= {"methods": ["naive"], "finetune": {"seeds": [1], "max_epoch": 1}, "local": {}}
    experiment.write_text(yaml.safe_dump(settings))

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    assert "from scratch" in capsys.readouterr().out
    with open(tmp_path / "lpt-demo" / "results.csv") as file:
        scored = {(row["after"], row["dataset"]) for row in csv.DictReader(file)}
    assert scored == {("base", "sympy"), ("sympy", "sympy"), ("sympy", "sympy_topics")}

    page = tmp_path / "lpt-demo" / "report.html"
    page.unlink()
    assert main(["report", str(page.parent)]) == 0
    assert "sympy_topics" in page.read_text(encoding="utf-8")
