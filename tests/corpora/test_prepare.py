import os
import random
import re
import signal
import subprocess
import sys

import pytest

from lpt_fairseq.cli import main
from lpt_fairseq.corpora import documents as documents_module
from lpt_fairseq.corpora import step_writer
from lpt_fairseq.corpora.prepare import prepare_step
from lpt_fairseq.corpora.source import Source
from lpt_fairseq.corpora.workers import parallel_map
from lpt_fairseq.data.stream import open_step
from lpt_fairseq.errors import LptError
from tests.corpora.samples import contents, sentences, texts, write, write_tokenizer


def test_each_document_lands_once_and_the_rest_is_counted(prepare):
    lines = sentences(100)
    rows = [{"text": text} for text in [*lines, lines[0], lines[1].upper().replace(" ", "  "), "", None]]
    step = prepare("a", [*rows, "{broken"], skip_broken=True)
    assert texts(step, "train") == [line for line in lines if line not in texts(step, "valid")]
    assert len(texts(step, "valid")) == 20
    assert step.info["duplicates"] == 2
    assert step.info["skipped"] == {"broken lines": 1, "no text": 2}


def test_a_long_document_is_kept_whole_and_validation_is_capped(prepare, monkeypatch):
    monkeypatch.setattr(step_writer, "VALID_TOKENS", (100, 100))
    monkeypatch.setattr(step_writer, "VALID_DOCUMENT_TOKENS", 30)
    long = [" ".join(sentences(20, start=20 * n)) for n in range(400)]
    step = prepare("a", long)
    assert list(step.valid.open()[1]) == [31] * 4
    assert len(texts(step, "train")) == 396 and set(texts(step, "train")) < set(long)


@pytest.mark.parametrize("seed", range(12))
def test_no_step_trains_on_what_any_step_reserves(tmp_path, prepare, seed):
    """Overlapping exports of all sizes and hold-outs. Each step's text is deleted before the next."""
    chance, steps, trained, reserved = random.Random(seed), [], set(), set()
    for number in range(4):
        lines = chance.sample(sentences(300), chance.choice([5, 30, 250])) + sentences(
            12, 1000 * (number + 1)
        )
        respelled = [line.upper() for line in lines] if number % 2 else lines
        step = prepare(f"s{number}", respelled, steps, holdout=chance.choice([None, 0.1, 0.4, 3]))
        assert texts(step, "valid")
        assert trained.isdisjoint(text.lower() for text in texts(step, "train"))
        trained |= {text.lower() for text in texts(step, "train")}
        reserved |= {text.lower() for text in texts(step, "valid", "holdout")}
        assert set(lines) <= trained | reserved
        for path in [tmp_path / f"s{number}.txt", *step.folder.glob("train*"), *step.folder.glob("*.jsonl")]:
            path.unlink()
        steps.append(step)
    assert not trained & reserved


def test_texts_with_the_same_letters_are_all_kept_and_never_on_both_sides(prepare):
    forms = ["{}", "{} 👇", "¡{} !", "«{}»"]
    lines = [
        form.format(text.replace("e", "eé"[n % 2])) for text in sentences(101) for n, form in enumerate(forms)
    ]
    step = prepare("a", lines, holdout=50)
    trained, reserved = (
        {re.search(r"\d+", text)[0] for text in texts(step, *splits)}
        for splits in (["train"], ["valid", "holdout"])
    )
    assert trained.isdisjoint(reserved) and len(texts(step, "train")) == 4 * len(trained) > 250
    assert step.info["skipped"] == {"copies of validation or held-out text": 404 - 4 * len(trained) - 50 - 20}


def test_lost_hashes_stop_the_next_step(prepare):
    first = prepare("a", sentences(30))
    (first.folder / "hashes-trained.npy").unlink()
    with pytest.raises(LptError, match=r"hashes-trained.npy is missing"):
        prepare("b", sentences(60), [first])


def test_holdout_is_a_share_or_a_count(prepare):
    assert 250 < len(texts(prepare("share", sentences(1000), holdout=0.3), "holdout")) < 350
    assert len(texts(prepare("count", sentences(100), holdout=40), "holdout")) == 40
    with pytest.raises(LptError, match="can't hold out 100 of its 100"):
        prepare("all", sentences(100), holdout=100)


def test_a_corpus_for_evaluation_is_all_validation_but_for_what_was_trained_on(prepare):
    trained = prepare("a", sentences(20))
    step = prepare("b", sentences(50), [trained], validation_only=True)
    assert not step.train
    assert set(texts(step)) == set(sentences(50)) - set(texts(trained, "train"))


@pytest.mark.parametrize(
    ("lines", "message"), [([], "It is empty"), (["one"], "no document left to train on")]
)
def test_too_little_text_is_refused_and_leaves_no_step(tmp_path, prepare, lines, message):
    with pytest.raises(LptError, match=message):
        prepare("a", lines)
    assert not list(tmp_path.glob("a/steps/*"))


def test_a_high_share_of_unknown_tokens_stops_preparation(tmp_path):
    source = Source([write(tmp_path / "a.txt", [f"это текст {n}" for n in range(30)])])
    with pytest.raises(LptError, match=r"\d+% of the tokens .* are <unk>"):
        prepare_step(source, tmp_path / "stream", "a", write_tokenizer(tmp_path / "bert", "bert"))


def test_a_finished_step_is_kept_restored_or_defended(prepare):
    step = prepare("a", sentences(30))
    before, shard = contents(step.folder), step.folder / "train0.bin"
    os.utime(shard, (0, 0))
    assert prepare("a", sentences(30)) == step and shard.stat().st_mtime == 0
    shard.unlink()
    prepare("a", sentences(30))
    with pytest.raises(LptError, match="already has a step 'a'"):
        prepare("a", sentences(31))
    assert contents(step.folder) == before


def test_the_number_of_workers_changes_no_byte(tmp_path, byte_bpe, monkeypatch):
    monkeypatch.setattr(documents_module, "PORTION_BYTES", 1000)
    monkeypatch.setattr(step_writer, "BATCH_BYTES", 700)
    monkeypatch.setattr(step_writer, "SHARD_TOKENS", 1000)
    files = [write(tmp_path / f"{n}.txt", sentences(n % 4 * 40, start=30 * n)) for n in range(9)]
    for workers in (1, 3):
        step = prepare_step(Source(files), tmp_path / f"s{workers}", "a", byte_bpe, workers=workers)
    assert len(step.train) > 2
    assert sorted(texts(step)) == sorted({line for file in files for line in file.read_text().splitlines()})
    assert contents(tmp_path / "s1") == contents(tmp_path / "s3")


def test_a_killed_worker_is_an_error_and_not_a_hang():
    with (
        pytest.raises(LptError, match="worker was killed"),
        parallel_map(
            lambda task, _: task or os.kill(os.getpid(), signal.SIGKILL), [1, 0], 2, print
        ) as results,
    ):
        list(results)


@pytest.mark.parametrize("stage", ["reading", "tokenizing a"])
def test_after_sigkill_no_worker_stays_and_a_rerun_gives_the_same_bytes(tmp_path, byte_bpe, stage):
    files = [write(tmp_path / f"{n}.txt", sentences(1200, start=1200 * n)) for n in range(3)]
    script = f"""
import os, pathlib
from lpt_fairseq.corpora import documents, prepare, source, step_writer
documents.PORTION_BYTES = step_writer.BATCH_BYTES = 1000
def die(stage, done, total):
    if stage == {stage!r} and done:
        os.kill(os.getpid(), 9)
files, stream = {list(map(str, files))!r}, pathlib.Path({str(tmp_path / "killed")!r})
model = pathlib.Path({str(byte_bpe)!r})
prepare.prepare_step(source.Source(files), stream, "a", model, progress=die, workers=2)
"""
    # The workers share the pipe of the output, so it closes only when all of them are gone.
    killed = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert killed.returncode == -signal.SIGKILL
    left = [path.read_bytes() for path in (tmp_path / "killed").rglob("*") if path.is_file()]
    assert not any(sentences(1)[0].encode() in content for content in left)
    for stream in ("killed", "whole"):
        prepare_step(Source(files), tmp_path / stream, "a", byte_bpe)
    assert contents(tmp_path / "killed") == contents(tmp_path / "whole")


def test_prepare_and_show_on_the_command_line(tmp_path, byte_bpe, capsys):
    lines = [*sentences(20), "a <mask>\nand\u2028[bold] \x1b[31m"]
    path, stream = write(tmp_path / "a.jsonl", [{"text": line} for line in lines]), str(tmp_path / "stream")
    assert main(["prepare", str(path), "--stream", stream, "--step", "[red]", "--model", str(byte_bpe)]) == 0
    assert capsys.readouterr().out.split("[red]")[1].split()[0] == "15"
    assert main(["show", stream, "--step", "[red]"]) == 0
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(
        [*lines[:20], r"a <mask> and [bold] \x1b[31m"]
    )
    assert main(["show", stream, "--limit", "3"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 3


def test_the_command_lines_messages_name_its_flags(tmp_path, capsys):
    path = write(tmp_path / "a.jsonl", [{"body": "a b", "abstract": "c d"}])
    assert main(["prepare", str(path), "--stream", str(tmp_path / "stream"), "--step", "a"]) == 1
    assert "Set --text-field to one of: 'body', 'abstract'" in capsys.readouterr().err


def test_one_dictionary_serves_the_whole_stream(tmp_path, byte_bpe, capsys):
    def prepare(step, *options):
        path = write(tmp_path / f"{step}.txt", sentences(100, start=100 * step))
        return main(
            ["prepare", str(path), "--stream", str(tmp_path / "stream"), "--step", str(step), *options]
        )

    assert prepare(1) == 1 and "needs a tokenizer" in capsys.readouterr().err
    assert prepare(1, "--vocab-size", "80") == prepare(2) == 0
    assert sorted(texts(open_step(tmp_path / "stream", "2"))) == sorted(sentences(100, start=200))
    assert prepare(3, "--model", str(byte_bpe)) == 1 and "another dictionary" in capsys.readouterr().err
