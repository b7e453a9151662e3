"""Each file in examples/ is planned by --dry-run, on a few rows in each source's published format."""

import re
import shlex
from collections import Counter
from itertools import pairwise

import pytest

from lpt_fairseq.cli import main
from lpt_fairseq.experiment.document import read_document
from lpt_fairseq.jobs import starting
from lpt_fairseq.models.io.source import HubError
from tests.example_data import EXAMPLES, write_example_data


@pytest.fixture
def dry_run(tmp_path, monkeypatch, capsys):
    """Gives each planned fairseq command, by its job's label, as a dictionary of options."""

    def no_hub(*_, **__):
        raise HubError("offline")

    write_example_data(tmp_path)
    monkeypatch.setenv("LPT_DATA", str(tmp_path))
    monkeypatch.setattr(starting, "download_settings", no_hub)

    def plan(name, *more):
        status = main(["run", str(EXAMPLES / name), "--out", str(tmp_path / "run"), "--dry-run", *more])
        output = capsys.readouterr()
        assert status == 0, output.err
        commands = {}
        for block in output.out.split("\n\n"):
            label, _, command = block.strip().partition("\n")
            if command.startswith("fairseq-train"):
                words = shlex.split(command.replace("\\\n", " "))
                commands[label.removeprefix("# ")] = dict(pairwise(words))
        return commands

    return plan


def whole_batch(options, ranks):
    return int(options["--batch-size"]) * int(options.get("--update-freq", 1)) * ranks


def count(commands, kind):
    return sum(label.startswith(kind) for label in commands)


def test_papers_has_the_settings_of_section_5_1(dry_run):
    commands = dry_run("papers.yaml", "--cluster", "slurm")
    for label, updates in [
        ("adapter biomedical", 8000),
        ("naive computer_science", 4000),
        ("logit_kd materials_science", 4400),
    ]:
        options = commands[f"train {label}"]
        assert int(options["--max-update"]) == updates
        assert (options["--batch-size"], whole_batch(options, ranks=8)) == ("128", 2048)
        assert (float(options["--lr"]), options["--tokens-per-sample"]) == (5e-4, "128")
    # Distinct models after each step: 3, 6 and 6, with the starting model and two task-specific ones.
    assert count(commands, "train") == 3 + 6 + 6 + 2
    assert count(commands, "finetune") == 3 * 2 * ((3 + 6 + 6 + 1) + (6 + 6 + 2) + (6 + 2))


def test_tweets_has_the_settings_of_section_5_1(dry_run):
    commands = dry_run("tweets.yaml", "--cluster", "slurm")
    for year in (2014, 2016, 2018, 2020):
        options = commands[f"train task_specific {year}"]
        assert (options["--max-update"], whole_batch(options, ranks=8), float(options["--lr"])) == (
            "8000",
            2048,
            3e-4,
        )
    assert count(commands, "finetune") == 3 * 5 * (4 + 3)  # seeds, rows, and the columns of Tables 3 and 4


def test_papers_small_plans_its_methods(dry_run):
    commands = dry_run("papers_small.yaml")
    assert count(commands, "train") == 2 + 5 + 5 + 2
    assert commands["train er computer_science"]["--max-update"] == "165"
    assert count(dry_run("papers_small.yaml", "downstream=null"), "finetune") == 0


def test_tweets_small_plans_both_hashtag_tables(dry_run):
    assert count(dry_run("tweets_small.yaml"), "finetune") == 5 * (2 * (4 + 2) + 4)  # from_2014 has 4 seeds


def test_every_method_of_the_study_has_as_many_trials():
    entries = read_document(EXAMPLES / "study_tuning.yaml")["methods"]
    trials = Counter(re.sub(r"_\d.*", "", entry["name"]) for entry in entries)
    assert len(trials) == 8 and set(trials.values()) == {9}
