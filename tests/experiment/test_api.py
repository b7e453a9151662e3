"""`lpt_fairseq.run` and `Run`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import lpt_fairseq as lpt
from tests.experiment.workshop import EXPERIMENT, folder_of, results

EVERY_2 = "replay.every=2"


def test_a_script_with_no_main_guard_runs_a_dictionary_once_and_shows_its_progress(file):
    experiment = yaml.safe_load(EXPERIMENT.replace("1e-2", "0.01"))
    experiment["stream"][1] |= {"name": "b's \\${x} \\", "files": "b.txt"}
    (file.parent / "tokenize.py").write_text("raise SystemExit('no setting names this file')")
    (file.parent / "code").mkdir()
    (file.parent / "code/my_methods.py").write_text(
        "from lpt_fairseq.extend import Adaptation, register_adaptation\n"
        "@register_adaptation('mine')\nclass Mine(Adaptation): pass\n"
    )
    experiment |= {"plugins": ["my_methods"], "methods": [{"name": "naive", "adaptations": ["mine"]}]}
    (file.parent / "code/script.py").write_text(
        "import lpt_fairseq as lpt\n"
        "print('begins')\n"
        f"run = lpt.run({experiment!r}, out='run', overrides={{'train.lr': 3e-5}})\n"
        "run.export('updated')\n"  # imports fairseq
        "import logging; assert logging.root.level == logging.WARNING and not logging.root.handlers\n"
        "print(run.status().complete, len(run.results()), run.results()[-1]['after'])\n"
    )
    done = subprocess.run([sys.executable, "code/script.py"], cwd=file.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("begins") == 1 and "done: train naive a" in done.stdout
    assert done.stdout.splitlines()[-1] == "True 6 b's ${x} \\"
    assert "--lr 3e-05" in folder_of(file.parent / "run", "train naive a").command.read_text()


def test_results_are_the_rows_of_the_csv_with_their_types(reference):
    rows = lpt.Run(reference).results()
    as_text = [{key: "" if value is None else str(value) for key, value in row.items()} for row in rows]
    assert as_text == results(reference)
    assert {type(row["value"]) for row in rows} == {float}


def test_status_reads_as_data_and_as_text(moved):
    folder_of(moved, "train naive c").reopen()
    status = lpt.Run(moved).status()
    assert not status.complete and status.counts["waiting"] == 1
    assert [job.label for job in status.jobs if job.state != "done"] == ["train naive c"]
    assert re.search(r"\d+ done, 1 waiting", str(status))


def test_a_run_exports_predicts_reports_and_forgets(moved, tmp_path, warm):
    run = lpt.Run(str(moved))
    assert run.export(tmp_path / "updated", method="naive", variant=EVERY_2).endswith("ForMaskedLM")
    assert (tmp_path / "updated/model.safetensors").exists()
    choice = {"method": "naive", "variant": EVERY_2, "step": "a", "dataset": "topics"}
    rows = run.predict(moved.parent / "topics/test.jsonl", **choice)
    assert len(rows) == 16 and {row["predicted"] for row in rows} <= {"a", "b"}
    assert run.report() == moved / "report.html"
    assert "its validation set" in run.forget("a", keep="validation").split("What remains")[1]
    assert run.cancel() == "Nothing is running."


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda file: lpt.Run(file.parent), "is not a run"),
        (lambda file: lpt.run({"model": "x"}, file.parent / "run"), "stream is missing"),
        (lambda file: lpt.run({"model": {1, 2}}, file.parent / "run"), "Use text, numbers"),
        (lambda file: lpt.run(file.with_name("absent.yaml"), file.parent / "run"), "Can't read"),
        (lambda file: lpt.run(file, file / "run"), "Not a directory"),
        (lambda file: lpt.run(file, file.parent / "run", cluster="slurn"), "Did you mean 'slurm'"),
        (lambda file: lpt.run(file, file.parent / "run", {"stream.b.files": Path("x")}), "no file"),
    ],
)
def test_bad_input_raises_lpt_error(file, call, message):
    with pytest.raises(lpt.LptError, match=message):
        call(file)
