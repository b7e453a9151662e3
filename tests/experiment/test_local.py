"""Runs on this machine."""

import errno
import io
import json
import os
import random
import resource
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

from lpt_fairseq.cli import main
from lpt_fairseq.data.memory import Memory
from lpt_fairseq.data.shards import shard_files
from lpt_fairseq.data.stream import open_step
from lpt_fairseq.errors import LptError
from lpt_fairseq.evaluation.loss import validation_loss
from lpt_fairseq.execution.children import cause_of
from lpt_fairseq.execution.launch import run_experiment
from lpt_fairseq.execution.progress import Follower
from lpt_fairseq.jobs.journal import Journal
from lpt_fairseq.report.records import read_records
from lpt_fairseq.runs.history import load_plan
from lpt_fairseq.runs.results import find_checkpoint
from lpt_fairseq.runs.status import JobState, current_states
from lpt_fairseq.tasks.training import Logged, Update, train
from tests.experiment.workshop import (
    LETTERS,
    REFERENCE,
    THREE_STEPS,
    folder_of,
    losses,
    markers,
    results,
    sentence,
    start_lpt,
    wait_until,
)
from tests.toy import same_weights

EVERY_2 = "replay.every=2"


def again(run, *overrides):
    run_experiment(run.parent / "experiment.yaml", run, overrides)


def new_labels(run, before):
    plan = load_plan(run)
    return {plan.jobs[name].label for name, _ in markers(run).items() - before.items()}


def delete_old_text(run):
    for path in [*run.parent.glob("[abd].txt"), *run.glob("jobs/prepare-*/stream/steps/*/train*")]:
        path.unlink()


def test_a_run_equals_the_bare_commands_of_the_method(reference, tmp_path):
    """The second step of logit_kd, written out by hand."""
    first, stream = folder_of(reference, "train naive a").weights, folder_of(reference, "prepare b").stream
    memory = folder_of(reference, "memory a").memory
    argv = f"""{stream} --user-dir user_dir --task lifelong_mlm --arch lifelong_roberta --save-dir {tmp_path}
        --finetune-from-model {first} --criterion mlm_logit_kd --teacher {first} --replay-memory {memory}
        --replay-every 2 --tokens-per-sample 16 --batch-size 4 --optimizer lifelong_adamw --clip-norm 1
        --lr 1e-2 --lr-scheduler polynomial_decay --total-num-update 9 --max-update 9 --disable-validation
        --distributed-world-size 1"""
    train(argv.replace("user_dir", str(Path(__file__).parents[2] / "user_dir")).split())
    assert same_weights(tmp_path / "checkpoint_last.pt", find_checkpoint(reference, "logit_kd", "b", EVERY_2))
    old_step = open_step(folder_of(reference, "prepare a").stream)
    by_hand = validation_loss(tmp_path / "checkpoint_last.pt", old_step, 16)
    assert losses(reference)["logit_kd", EVERY_2, "b", "a"] == pytest.approx(by_hand, abs=1e-6)


def test_every_score_and_cost_reaches_the_records(reference):
    header = (reference / "results.csv").read_text().splitlines()[0]
    assert header == "method,variant,after,kind,dataset,metric,pretrain_seed,finetune_seed,value"
    assert len(losses(reference)) == 2 * (1 + 2 * 3) * 4
    assert len([row for row in results(reference) if row["dataset"] == "topics"]) == 2 * 2 * 2 * 2
    records = read_records(reference)
    costs = {(cost.method, cost.step): cost for cost in records.costs if cost.variant == EVERY_2}
    for method, updates in (("naive", 6), ("logit_kd", 9)):
        assert updates * 4 * 16 - 14 <= costs[method, "b"].tokens <= updates * 4 * 16  # one may be short
        curve = [p for p in records.curves if (p.method, p.variant, p.step) == (method, EVERY_2, "b")]
        assert [point.update for point in curve] == list(range(1, updates + 1))
    assert costs["logit_kd", "b"].stored_bytes > costs["naive", "b"].stored_bytes > 0
    assert records.summary.variants[0].downstream[0].test_size == 16
    assert not records.summary.missing and (reference / "report.html").exists()


def test_a_finished_step_keeps_its_weights_and_its_story_only(reference):
    folder = folder_of(reference, "train logit_kd b").path
    kept = {path.name for path in folder.glob("[!.]*")}
    assert kept == {"model", "job.json", "command.sh", "log.txt", "done.json"}
    assert "torch" in json.loads((folder / "job.json").read_text())["versions"]
    assert list((reference / "boards" / folder.name).rglob("events.*"))
    subprocess.run(["sh", "-n", folder / "command.sh"], check=True)


def test_models_are_found_by_method_and_step(reference):
    assert (
        find_checkpoint(reference, "naive", variant=EVERY_2) == folder_of(reference, "train naive c").weights
    )
    assert find_checkpoint(reference, "base") == folder_of(reference, "new_model").weights
    finetuned = find_checkpoint(reference, "logit_kd", "a", EVERY_2, dataset="topics", finetune_seed=2)
    assert finetuned == folder_of(reference, "finetune naive a on topics seed2").model
    with pytest.raises(LptError, match="more than one method"):
        find_checkpoint(reference)
    with pytest.raises(LptError, match="Did you mean 'naive'"):
        find_checkpoint(reference, "nave")


def test_a_moved_run_does_nothing_again_and_prints_its_table(moved, reference, capsys, warm):
    before = markers(moved)
    delete_old_text(moved)
    again(moved, *REFERENCE)
    assert markers(moved) == before and results(moved) == results(reference)
    assert "forgetting" in capsys.readouterr().out
    with pytest.raises(LptError, match=r"needs the text of stream\.b, but its files and shards are gone"):
        again(moved, THREE_STEPS, "methods=[er]")
    with pytest.raises(LptError, match="its files are gone, and the job `tokenizer` was not done"):
        again(moved, "model.vocab_size=50")


def test_a_new_step_needs_no_old_text_and_continue_from_gives_the_same(moved, tmp_path, warm):
    new_step = "{name: new, files: [c.txt], updates: 6}"
    common = "methods=[logit_kd_first]", "evaluate=[{name: general, files: [d.txt]}]"
    before = markers(moved)
    delete_old_text(moved)
    again(moved, THREE_STEPS.replace("{name: c, files: [c.txt], updates: 6}", new_step), *common)
    assert {label for label in new_labels(moved, before) if "score" not in label} == {
        "prepare new",
        "memory new",
        "train logit_kd_first new",
    }
    assert not list(moved.glob("jobs/prepare-[ab]-*/stream/steps/*/train*"))

    origin = "continue_from={run: run, method: logit_kd_first, step: b}"
    continued = [origin, "model=null", f"stream=[{new_step}]", "methods=[logit_kd_first]"]
    run_experiment(moved.parent / "experiment.yaml", tmp_path / "next", continued)
    assert same_weights(find_checkpoint(tmp_path / "next"), find_checkpoint(moved))
    whole, rest = losses(moved), losses(tmp_path / "next")
    assert {key[2:] for key in rest} >= {(after, "a") for after in ("base", "a", "b", "new")}
    for (method, variant, after, dataset), value in rest.items():
        assert value == whole["logit_kd_first", variant, "b" if method == "base" else after, dataset]
    assert list(Memory.read(folder_of(tmp_path / "next", "memory new").memory).shards) == ["a", "b", "new"]

    shutil.rmtree(moved)
    run_experiment(moved.parent / "experiment.yaml", tmp_path / "next", continued)
    assert losses(tmp_path / "next") == rest


def test_hashtag_sets_are_made_from_the_steps_and_fine_tuned_on(moved, warm):
    rng = random.Random(0)
    for year in (2014, 2020):
        tags = rng.choices("cd", k=300)
        tweets = [f"{sentence(rng, LETTERS['a'] + LETTERS[tag])} #{LETTERS[tag]}" for tag in tags]
        (moved.parent / f"{year}.txt").write_text("\n".join(tweets))
    years = ", ".join(f"{{name: {year}, files: [{year}.txt], holdout: 0.5}}" for year in (2014, 2020))
    temporal = "downstream=[{name: tags, hashtags: {train: 2014, test: 2020, labels: 2, test_size: 20}}]"
    again(moved, f"stream=[{years}]", temporal, "methods=[base]", "finetune={seeds: [1], max_epoch: 1}")
    (row,) = [row for row in results(moved) if row["dataset"] == "tags"]
    assert (row["kind"], row["metric"]) == ("multilabel", "lrap") and 50 <= float(row["value"]) <= 100
    (task,) = read_records(moved).summary.variants[0].downstream
    assert (task.train_step, task.step, task.test_size) == ("2014", "2020", 20)


def test_the_progress_bar_shows_the_loss_the_speed_and_the_time_left(moved):
    plan, folder = load_plan(moved), folder_of(moved, "train naive b")
    update = Update(2, 2, 128, "CPU", Logged(1.386, 12345.6, 0.05), precedes_checkpoint=False)
    Journal(folder.journal, total_updates=6).add(update)
    states = current_states(moved, plan) | {folder.path.name: JobState("running")}
    console = Console(file=io.StringIO(), force_terminal=True, width=200, _environ={})
    Follower(console, moved, plan, [plan.jobs[folder.path.name]]).follow(lambda: states, lambda: False, 0)
    assert "2/6, loss 1.39, 12,346 tokens/s, 0:01:20 left" in console.file.getvalue()


def write_data_bin(folder, step):
    folder.mkdir()
    shutil.copy(step.dictionary, folder)
    for name, shard in (("train", step.train[0]), ("valid", step.valid)):
        for source, copy in zip(shard_files(shard.prefix), shard_files(folder / name), strict=True):
            shutil.copy(source, copy)


def test_a_data_bin_trains_in_place_and_its_validation_set_outlives_it(reference, file, warm):
    step, run = open_step(folder_of(reference, "prepare a").stream), file.parent / "run"
    write_data_bin(file.parent / "bin", step)
    model = f"model={folder_of(reference, 'new_model').model}"
    again(run, model, "stream=[{name: a, data_bin: bin}]", "methods=[er]", "train.batch_size=32")
    one_pass = -(-step.train[0].tokens // (14 * 32))
    assert folder_of(run, "train er a").result()["updates"] == 3 * one_pass  # as on any small corpus
    assert losses(run)["base", "", "base", "a"] == losses(reference)["base", EVERY_2, "base", "a"]
    assert len(Memory.read(folder_of(run, "memory a").memory)) == 8
    shutil.rmtree(file.parent / "bin")
    kept = open_step(folder_of(run, "prepare a").stream)
    assert not kept.train and np.array_equal(kept.valid.open()[0], step.valid.open()[0])
    again(run, model, "stream=[{name: a, data_bin: bin}]", "methods=[er]", "train.batch_size=32")


@pytest.mark.parametrize("fault", ["empty", "dictionary"])
def test_bad_data_in_a_later_step_stops_the_run_before_it_trains(moved, tmp_path, fault, warm):
    (tmp_path / "empty.txt").write_text("\n")
    write_data_bin(tmp_path / "bin", open_step(folder_of(moved, "prepare a").stream))
    lines = (tmp_path / "bin/dict.txt").read_text().splitlines(keepends=True)
    (tmp_path / "bin/dict.txt").write_text("".join([lines[1], lines[0], *lines[2:]]))
    source, message = {
        "empty": (f"files: [{tmp_path}/empty.txt]", "There is no document in"),
        "dictionary": (f"data_bin: {tmp_path}/bin", "is not the model's dictionary"),
    }[fault]
    before = markers(moved)
    with pytest.raises(LptError, match=message):
        again(moved, f"stream.b={{name: b, {source}}}", "train.lr=0.1")
    assert markers(moved) == before


def test_a_failure_stops_its_dependants_only_and_status_gives_the_cause(moved, capsys):
    """Two workers side by side. A shard was deleted, so its step is prepared again."""
    next(folder_of(moved, "prepare b").stream.rglob("train*.bin")).unlink()
    wild = "{name: '[red]wild', method: naive, train: {lr: 1e30}}"
    idle = "{name: idle, method: adapter, train: {lr: 0, keep_checkpoints: true}}"
    file = moved.parent / "experiment.yaml"
    overrides = [f"methods=[{wild}, {idle}]", "local.workers=2", "evaluate=[{name: seen, files: [a.txt]}]"]
    assert main(["run", str(file), "--out", str(moved), *overrides]) == 1
    shown = capsys.readouterr()
    assert "train [red]wild a: The loss or its gradient is NaN" in shown.err
    assert "Warning: train idle b changed no weight" in shown.out
    seen = open_step(folder_of(moved, "prepare seen").stream)
    assert (seen.valid.documents, seen.info["skipped"]) == (20, {"trained on by a step": 100})
    assert (folder_of(moved, "train idle b").checkpoints / "checkpoint_last.pt").exists()
    assert folder_of(moved, "train idle a").log.read_text().count("starting on") == 1
    assert {key[0] for key in losses(moved)} == {"base", "idle"}

    assert main(["status", str(moved)]) == 0
    status = capsys.readouterr().out
    assert "train [red]wild b: needs train [red]wild a" in status
    assert "NaN" in status and str(folder_of(moved, "train [red]wild a").log) in status


def test_a_full_disk_is_named_and_leaves_no_half_written_step(moved):
    """A limit on the size of files stands in for the disk."""
    words = ["run", moved.parent / "experiment.yaml", "--out", moved, "stream.b.files=[large.txt]"]
    rng = np.random.default_rng(0)
    (moved.parent / "large.txt").write_text(
        "".join(f"{'ab ' * 300}{'a' * n} {rng.integers(2)}\n" for n in range(300))
    )
    limited = start_lpt(
        *words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
    )
    assert "prepare b: The disk is full" in limited.communicate()[0]
    assert limited.returncode == 1
    assert not list(folder_of(moved, "prepare b").stream.rglob("*.bin"))


def test_a_full_disk_is_recognised_inside_another_error():
    try:
        try:
            raise OSError(errno.ENOSPC, "No space left on device")
        except OSError:
            raise RuntimeError("unexpected pos 704 vs 598") from None
    except RuntimeError as error:
        assert cause_of(error).startswith("The disk is full")


def processes_with(variable):
    """A variable in the environment marks all descendants, whatever group or parent they have now."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            found += [path.parent.name] if variable.encode() in path.read_bytes() else []
    return found


@pytest.mark.skipif(not Path("/proc/self/environ").exists(), reason="needs /proc to list processes")
@pytest.mark.parametrize("how", ["ctrl-c", "kill", "cancel"])
def test_no_process_outlives_a_stopped_run(moved, monkeypatch, how):
    mark = f"{moved}-{how}"
    words = ["run", moved.parent / "experiment.yaml", "--out", moved, "stream.b.updates=1e6"]
    lpt = start_lpt(
        *words,
        env={**os.environ, "MARK": mark},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        wait_until(
            lambda: (
                lpt.poll() is not None
                or any(
                    b"train_inner" in log.read_bytes()
                    for log in moved.glob("jobs/*/log.txt")
                    if (log.parent / "attempt.json").exists()
                )
            ),
            "training",
        )
        endless = folder_of(moved, "train naive b").path.name
        assert current_states(moved, load_plan(moved))[endless].state == "running"
        assert len(processes_with(mark)) >= 4
        if how == "cancel":
            with pytest.raises(LptError, match="Another `lpt run` is working"):
                again(moved)
            assert main(["cancel", str(moved)]) == 0
        elif how == "ctrl-c":
            os.killpg(lpt.pid, signal.SIGINT)  # as a terminal sends it
        else:
            lpt.kill()
        assert "Traceback" not in lpt.communicate()[0]
    finally:
        lpt.kill()
    assert lpt.returncode == {"ctrl-c": 130, "kill": -9, "cancel": 1}[how]
    wait_until(lambda: not processes_with(mark), "the last process to end")
    assert current_states(moved, load_plan(moved))[endless].state == "stopped"
