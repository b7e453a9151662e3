"""`lpt update --consume --export`: one command for cron, which loses no document."""

import json
import os
import random
import shutil
import sys
import traceback
from pathlib import Path

import pytest

import lpt_fairseq as lpt
from lpt_fairseq.cli import main
from lpt_fairseq.corpora.prepare import ReadFile
from lpt_fairseq.corpora.show import decoded
from lpt_fairseq.data.stream import open_step
from lpt_fairseq.execution import launch
from lpt_fairseq.files import file_digest
from lpt_fairseq.jobs.folder import folder_here
from lpt_fairseq.runs.history import History, load_plan
from lpt_fairseq.runs.inbox import ASIDE, Inbox, put_back
from tests.experiment.workshop import LETTERS, markers, sentence
from tests.published import save_published

SETTINGS = ["train={tokens_per_sample: 16, batch_size: 4, lr: 1e-2}", "updates=3", "method=naive"]
KILLED = 9


def lines(rng, count):
    return [f"{sentence(rng, LETTERS['a'])} {rng.getrandbits(40):012x}" for _ in range(count)]


def append(path, documents):
    with open(path, "a") as file:
        file.writelines(document + "\n" for document in documents)


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if not path.is_dir())


@pytest.fixture
def inbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_published(tmp_path / "model", "gpt2")
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


def cron(step, *words):
    options = ["--step", step, "--model", "model", "--consume", "--export", "current"]
    return main(["update", "run", "inbox", *options, *SETTINGS, *words])


def test_only_what_an_accepted_step_read_whole_is_deleted(inbox, warm, monkeypatch, capsys):
    assert cron("empty") == 0 and not Path("run").exists()
    rng = random.Random(0)
    for name in ("read.txt", "grows.txt", "general.txt", "licence.csv", ".hidden", "../elsewhere.txt"):
        append(inbox / name, lines(rng, 30))
    append(inbox / "broken.jsonl", [*(json.dumps({"text": line}) for line in lines(rng, 9)), "{broken"])
    (inbox / "link.txt").symlink_to("../elsewhere.txt")
    everything, settings = names_in(inbox), ["evaluate=inbox/general.txt", "skip_broken=true", "--forget"]
    assert cron("q1", *settings, "gate.min_gain=9") == 3
    assert names_in(inbox) == everything and not Path("current").exists()

    work = launch.Launcher.work

    def while_files_arrive(*arguments, **options):
        append(inbox / "late.txt", lines(rng, 30))
        append(inbox / "grows.txt", lines(rng, 30))
        return work(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(launch.Launcher, "work", while_files_arrive)
        capsys.readouterr()
        assert cron("q1", *settings) == 0
    said = capsys.readouterr().out.partition("Not deleted:")[2]
    left = [".hidden", "broken.jsonl", "general.txt", "grows.txt", "late.txt", "licence.csv"]
    assert names_in(inbox) == left and all(name in said for name in left)
    assert Path("elsewhere.txt").exists()
    assert "- q1: its validation set\n" in Path("current/README.md").read_text()

    assert cron("q1") == 0 and names_in(inbox) == left  # the rest waits for another name
    shutil.copy(inbox / "late.txt", "again.txt")
    assert cron("q2") == 0 and "trained on by an earlier step" in capsys.readouterr().out
    assert names_in(inbox) == [".hidden", "broken.jsonl", "general.txt", "licence.csv"]

    before = markers(Path("run"))
    shutil.copy("again.txt", inbox)
    assert cron("q3") == 0 and "nothing new" in capsys.readouterr().out
    assert not (inbox / "again.txt").exists()
    assert markers(Path("run")) == before and lpt.Run("run").status().complete


def test_an_inbox_with_only_a_skipped_image_holds_nothing_new(inbox, warm, capsys):
    (inbox / "shot.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
    assert cron("q1") == 1
    assert cron("q1", "skip_broken=true") == 0 and "nothing new" in capsys.readouterr().out
    assert names_in(inbox) == ["shot.png"]


def test_text_stays_until_the_export_is_written(inbox, warm, monkeypatch, capsys):
    append(inbox / "a.txt", lines(random.Random(0), 40))
    Path("current").mkdir()
    Path("current/mine.txt").touch()
    assert cron("q1") == 1 and not Path("run").exists()
    Path("current/mine.txt").unlink()

    work = launch.Launcher.work
    monkeypatch.setattr(
        launch.Launcher,
        "work",
        lambda *words, **named: (Path("current/mine.txt").touch(), work(*words, **named)),
    )
    assert cron("q1", "--forget") == 1 and (inbox / "a.txt").exists()
    Path("current/mine.txt").unlink()
    assert cron("q2") == 0  # which first finishes q1, as that was asked for
    assert not names_in(inbox) and Path("current/config.json").exists()
    assert not list(Path("run").glob("jobs/*/stream/steps/q1/train*"))


def test_a_file_that_is_open_for_writing_or_behind_a_link_stays(tmp_path):
    (tmp_path / "inbox").mkdir()
    (tmp_path / "archive").mkdir()
    (tmp_path / "inbox/linked").symlink_to("../archive")
    for name in ("open.txt", "closed.txt", "linked/a.txt"):
        append(tmp_path / "inbox" / name, [name])
    inbox = Inbox.look_at([str(tmp_path / "inbox")])
    read = [ReadFile(str(file), file_digest(file), "") for file in inbox.files]
    with open(tmp_path / "inbox/open.txt", "a"):
        said = "\n".join(inbox.consume(read, set()))
    assert names_in(tmp_path) == ["archive/a.txt", "inbox/open.txt"]
    assert "a program is writing to it" in said and "in a linked folder" in said


def test_a_file_that_was_set_aside_returns_without_replacing_a_new_one(tmp_path):
    (tmp_path / ASIDE).mkdir()
    (tmp_path / ASIDE / "a.txt").write_text("old")
    (tmp_path / "a.txt").write_text("new")
    put_back(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.txt": "new", "1-a.txt": "old"}


def work_in_this_process(console, run, plan, jobs, planned):
    here = os.getcwd()
    os.chdir(run)
    try:
        for job in jobs:
            folder = folder_here(job.name)
            folder.start(job.to_record())
            folder.log.touch()
            folder.finish(job.work(folder) | {"peak_memory_bytes": 0}, 0)
    finally:
        os.chdir(here)


class Mischief:
    """Before any operation on a file, it may change the inbox or end the process with no clearing up."""

    def __init__(self, inbox, seed):
        self.inbox, self.rng, self.is_busy = inbox, random.Random(seed), False

    def __call__(self, event, arguments):
        if self.is_busy or event not in ("open", "os.rename", "os.remove", "os.link", "os.rmdir"):
            return
        self.is_busy = True
        in_inbox = str(arguments[0]).startswith(str(self.inbox))
        if self.rng.random() < (0.03 if in_inbox else 0.002):
            self.change()
        if event != "open" and self.rng.random() < (0.12 if in_inbox else 0.002):
            os._exit(KILLED)
        self.is_busy = False

    def change(self, arrives=False):
        files = sorted(self.inbox.glob("*.txt"))
        action = "arrive" if arrives or not files else self.rng.choice(["arrive", "grow", "edit", "rename"])
        free = self.inbox / f"{self.rng.getrandbits(32)}.txt"
        file = free if action == "arrive" else self.rng.choice(files)
        if action == "rename":
            file.rename(free)
        elif action == "edit":  # in place, with the same size and date
            status, (first, *rest) = file.stat(), file.read_text().splitlines()
            edited = f"{first[:-12]}{self.rng.getrandbits(40):012x}"
            file.write_text("".join(line + "\n" for line in (edited, *rest)))
            os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
            append(self.inbox.parent / "written", [edited])
            append(self.inbox.parent / "overwritten", [first])
        else:
            documents = lines(self.rng, 20)
            append(file, documents)
            append(self.inbox.parent / "written", documents)


def cron_in_a_child(step, *words, mischief=None):
    if (child := os.fork()) == 0:
        try:
            if mischief:
                sys.addaudithook(mischief)
            os._exit(cron(step, *words))
        except BaseException:
            traceback.print_exc()
            os._exit(70)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def accepted_documents(run):
    for attempt in History.load(run).accepted:
        stage = load_plan(run).chains[0].stage(attempt.step)
        yield from decoded(open_step(run / "jobs" / stage.data / "stream"))


@pytest.mark.parametrize("seed", range(int(os.environ.get("LPT_SEEDS", 1))))
def test_each_document_ends_in_an_accepted_step_or_stays_on_disk(inbox, monkeypatch, seed):
    import lpt_fairseq.plugin
    import lpt_fairseq.tasks.training  # noqa: F401 - once, for all the children

    monkeypatch.setattr(launch, "_work_here", work_in_this_process)
    rng, statuses = random.Random(seed), []
    Path("overwritten").touch()

    def check():
        wanted = set(Path("written").read_text().splitlines()) - set(
            Path("overwritten").read_text().split("\n")
        )
        on_disk = {line for name in names_in(inbox) for line in (inbox / name).read_text().splitlines()}
        accepted = [document.strip() for document in accepted_documents(Path("run"))]
        assert wanted <= on_disk.union(accepted)
        assert len(accepted) == len(set(accepted))

    step = 0
    for number in range(10):
        Mischief(inbox, rng.random()).change(arrives=True)
        step += rng.random() < 0.6  # or else the same command is run again
        is_rejected = number == 4
        step += is_rejected
        gate = f"gate={{min_gain: {9 if is_rejected else -9}, max_forgetting: 9}}"
        statuses.append(cron_in_a_child(f"s{step}", gate, mischief=Mischief(inbox, rng.random())))
        step += is_rejected
        check()
    assert KILLED in statuses and set(statuses) <= {0, 1, 3, KILLED}

    Mischief(inbox, rng.random()).change(arrives=True)
    assert cron_in_a_child("last", "gate={min_gain: -9, max_forgetting: 9}") == 0
    check()
    assert not list(inbox.iterdir()) and "| last |" in Path("current/README.md").read_text()
    print("statuses:", statuses)
