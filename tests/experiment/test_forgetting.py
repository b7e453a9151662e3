"""`lpt forget` keeps its promise, and files that grow or reach into the run change no finished step."""

import os
import random
import shutil

import numpy as np
import pytest

import lpt_fairseq as lpt
from lpt_fairseq.data.tokenizers import load_tokenizer
from tests.experiment.workshop import LETTERS, jobs_of, markers, plan_of, sentence

pytestmark = pytest.mark.usefixtures("warm")
MARK = "xaxbxcxdxexf"


def holders(run):
    """The files that have the mark, as text or as token ids."""
    ids = load_tokenizer(next(run.glob("jobs/*/stream"))).encode([MARK])[0]
    forms = [MARK.encode(), *(np.asarray(ids, dtype).tobytes() for dtype in ("uint16", "int32", "int64"))]
    files = [path for path in run.rglob("*") if path.is_file()]
    return [path for path in files if any(form in path.read_bytes() for form in forms)]


def experiment(stream, evaluate=(), memory=8, start=None):
    model = {"layers": 1, "width": 8, "ffn_width": 8, "heads": 1, "positions": 64, "vocab_size": 60}
    return {
        **({"continue_from": {"run": str(start)}} if start else {"model": model}),
        "stream": [
            {"name": name, "files": files, "updates": 1, "examples": "document"} for name, files in stream
        ],
        "evaluate": [{"name": name, "files": files} for name, files in evaluate],
        "methods": ["er"],
        "train": {"tokens_per_sample": 64, "batch_size": 2},
        "replay": {"size": memory},
    }


def write_secret(path, rng, count=40, mode="w"):
    with open(path, mode) as file:
        file.writelines(f"{MARK} {sentence(rng, LETTERS['b'])}\n" for _ in range(count))


@pytest.mark.parametrize("seed", range(3))
def test_after_random_edits_and_reruns_no_marked_document_is_left_unnamed(file, monkeypatch, seed):
    monkeypatch.chdir(file.parent)
    rng, run = random.Random(seed), file.parent / "run"
    write_secret("secret.txt", rng)
    name, files, evaluate, memory = "s0", ["secret.txt"], [], 8
    lpt.run(experiment([("a", ["a.txt"])], [("preview", files)]), run)
    edits = rng.sample(["rename", "append", "copy", "score", "memory", "move", "mix"], 4)
    edits.sort(key=lambda edit: edit in ("score", "mix"))  # a step that is prepared later leaves those out
    for edit in ["nothing", *edits]:
        if edit == "rename":
            name += "x"
        elif edit == "append":
            write_secret(files[0], rng, 5, "a")
        elif edit == "copy":
            files = [shutil.copy(files[0], "copy.txt")]
        elif edit == "score":
            evaluate.append(("again", files))
        elif edit == "mix":
            evaluate.append(("mixed", [*files, "c.txt"]))
        elif edit == "memory":
            memory += 2
        elif edit == "move":
            run = run.rename(run.with_name("moved"))
        lpt.run(experiment([("a", ["a.txt"]), (name, files)], evaluate, memory), run)
    child = lpt.run(experiment([("d", ["d.txt"])], start=run), "child")
    assert holders(run) and holders(child.folder)

    said = lpt.Run(run).forget(name)
    judges = {name for name, _ in evaluate}
    assert {path.parent.name for path in holders(run)} == judges
    assert all(f"of its documents in {judge}: " in said for judge in judges)
    assert f"in {name} of the run {child.folder.resolve()}" in said
    assert list(run.glob("jobs/*/stream/steps/a/train0.bin"))

    said = child.forget(name)
    assert {path.parent.name for path in holders(child.folder)} <= judges
    assert "yours to delete" not in said


def test_a_name_that_was_given_to_other_text_keeps_that_text(file, monkeypatch):
    monkeypatch.chdir(file.parent)
    write_secret("secret.txt", random.Random(0))
    for names in ("xy", "yx"):
        stream = [("a", ["a.txt"]), *zip(names, (["secret.txt"], ["c.txt"]), strict=True)]
        run = lpt.run(experiment(stream), "run")
    run.forget("y")
    assert not holders(run.folder)
    assert len(list(run.folder.glob("jobs/*/stream/steps/x/train0.bin"))) == 1


def test_a_dated_file_may_grow_and_lose_its_forgotten_rows(file):
    def rows(corpus, date):
        return [f"{date},{line}" for line in file.with_name(corpus).read_text().splitlines()]

    def write(*parts):
        file.with_name("notes.csv").write_text(
            "\n".join(["date,text", *(row for part in parts for row in part)])
        )

    def stream(*quarters):
        entries = [f"{{name: q{n}, files: [notes.csv], period: 2024-Q{n}, updates: 1}}" for n in quarters]
        return f"stream=[{', '.join(entries)}]"

    first, second = rows("a.txt", "2024-02-15"), rows("b.txt", "2024-05-15")
    write(first)
    run = lpt.run(file, file.parent / "run", stream(1))
    write(first[1:], second)
    assert not markers(run.folder).keys() & plan_of(file, stream(1)).jobs.keys()
    write([first[0] + "!", *first[1:]], second)
    assert not markers(run.folder).keys() & plan_of(file, stream(1)).jobs.keys()

    write(first, second)
    lpt.run(file, run.folder, stream(1, 2))
    assert len(list(run.folder.glob("jobs/train-*"))) == 2
    assert "read for q2 too" in run.forget("q1")
    write(second)
    assert not plan_of(file, stream(1, 2)).missing(run.folder)


def test_only_a_source_of_this_copy_that_still_holds_the_text_is_offered_for_deletion(moved, reference):
    said = lpt.Run(moved).forget("a")
    assert f"yours to delete: {moved.parent / 'a.txt'}" in said and str(reference.parent) not in said
    (moved.parent / "b.txt").write_text("the next quarter's text")
    assert "yours to delete" not in lpt.Run(moved).forget("b")
    (moved.parent / "c.txt").unlink()
    assert f"perhaps read by {reference} too" in lpt.Run(moved).forget("c")


def test_a_glob_leaves_out_the_files_of_runs(file):
    everything = "stream=[{name: all, files: ['**/*.txt'], updates: 1}]"
    lpt.run(file, file.parent / "run", everything)
    shutil.copytree(file.parent / "run", file.parent / "another")
    (job,) = jobs_of(plan_of(file, everything), "prepare")
    assert sorted(map(os.path.basename, job.files)) == ["a.txt", "b.txt", "c.txt", "d.txt"]


def test_a_forgotten_step_is_not_fetched_again(file, monkeypatch, warm):
    folder = file.parent
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    stream = f"stream=[{{name: a, files: ['file://{folder}/a.txt'], updates: 1}}]"
    run = lpt.run(file, folder / "run", [stream])
    assert list(folder.glob("cache/**/a.txt"))
    run.forget("a")
    finished = markers(folder / "run")
    lpt.run(file, folder / "run", [stream])
    assert markers(folder / "run") == finished and not list(folder.glob("cache/**/a.txt"))
