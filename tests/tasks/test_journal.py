"""A job's journal, against fairseq's own log, and across a kill."""

import json
import math

import pytest

from lpt_fairseq.jobs.journal import Journal
from lpt_fairseq.tasks.training import train

OPTIONS = ("--max-update", 25, "--total-num-update", 25, "--log-interval", 3, "--save-interval-updates", 7)


class Killed(Exception):
    pass


def journal_of(toy, folder, killed_at=None):
    """As it is on disk after one more attempt."""
    journal = Journal.read(folder / "journal.json")

    def listener(update):
        if update.number == killed_at:
            raise Killed
        journal.add(update)

    train(toy.argv(folder, *OPTIONS, "--save-interval", 1000, step="b"), listener)
    return Journal.read(journal.path)


@pytest.fixture(scope="module")
def whole(toy, tmp_path_factory):
    return journal_of(toy, tmp_path_factory.mktemp("whole"))


def test_it_has_the_losses_and_the_tokens_that_fairseq_logs(toy, whole, tmp_path, caplog):
    caplog.set_level("INFO")
    toy.train(tmp_path, *OPTIONS, "--log-interval", 1, step="b")
    lines = [json.loads(record.message) for record in caplog.records if record.name == "train_inner"]
    assert whole.tokens == sum(float(line["wpb"]) for line in lines)
    assert (whole.updates, whole.device, len(whole.epochs)) == (25, "CPU, float32", lines[-1]["epoch"])
    assert len(whole.epochs) > 1

    caplog.clear()
    toy.train(tmp_path / "again", *OPTIONS, step="b")
    lines = [json.loads(record.message) for record in caplog.records if record.name == "train_inner"]
    logged = {int(line["num_updates"]): float(line["mlm"]) * math.log(2) for line in lines}
    assert dict(whole.curve) == pytest.approx(logged, abs=1e-4)


def test_kills_change_nothing(toy, whole, tmp_path):
    for update in (5, 13, 20, 23):
        with pytest.raises(Killed):
            journal_of(toy, tmp_path, killed_at=update)
    resumed = journal_of(toy, tmp_path)
    assert (resumed.tokens, resumed.curve) == (whole.tokens, whole.curve)


def test_a_job_that_began_without_one_gets_fair_totals(toy, whole, tmp_path):
    with pytest.raises(Killed):
        journal_of(toy, tmp_path, killed_at=17)
    (tmp_path / "journal.json").unlink()
    resumed = journal_of(toy, tmp_path)
    assert resumed.tokens == pytest.approx(whole.tokens, rel=0.1)
    assert resumed.curve == whole.curve[4:]
