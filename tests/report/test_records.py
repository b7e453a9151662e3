import csv
import json
import re
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import spreadsheet_cell
from lpt_fairseq.report.records import read_records, write_records
from lpt_fairseq.runs.records import Missing, Variant
from tests.report.runs import PAPERS, loss, methods, paper_run, random_run, records_of, task


def test_results_have_the_documented_columns(tmp_path):
    write_records(tmp_path, paper_run())
    assert (tmp_path / "results.csv").read_bytes().split(b"\n")[:2] == [
        b"method,variant,after,kind,dataset,metric,pretrain_seed,finetune_seed,value",
        b"naive,,biomedical,mlm,biomedical,mlm_loss,1,,1.21",
    ]


def test_a_whole_run_reads_back_equal(tmp_path):
    tasks = [task("rct", PAPERS[0], note="a stand-in")]
    records = random_run([Variant("train.lr=0.1", PAPERS, methods("base", "er"), ["old"], ["wiki"], tasks)])
    records = replace(records, summary=replace(records.summary, missing=[Missing("a job", "failed")]))
    write_records(tmp_path, records)
    assert read_records(tmp_path) == records


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.text("=+-@' \t\r\n\",;1aé\u2028", max_size=5), st.floats(allow_nan=False))
@example("=1+1", -0.1)
@example("'=1+1", 0.0)
def test_any_name_reads_back_exactly_and_is_no_formula(tmp_path_factory, name, value):
    run = tmp_path_factory.mktemp("run")
    records = records_of(Variant("", [name], methods(name)), [loss(name, name, name, value)])
    write_records(run, records)
    assert read_records(run) == records
    with open(run / "results.csv", encoding="utf-8", newline="") as file:
        (row,) = csv.DictReader(file)
    assert float(row.pop("value")) == value
    texts = [cell for cell in row.values() if not re.fullmatch("-1+", cell)]  # a number is no formula
    assert not any(cell.strip().startswith(tuple("=+-@")) for cell in texts)


def test_a_newer_format_is_refused(tmp_path):
    write_records(tmp_path, paper_run())
    summary = tmp_path / "summary.json"
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"format": 2}))
    with pytest.raises(LptError, match="Upgrade"):
        read_records(tmp_path)


@pytest.mark.parametrize("damage", [lambda text: text.replace(",", ";"), lambda text: text[:-20]])
def test_changed_results_are_refused_with_the_cure(tmp_path, damage):
    write_records(tmp_path, paper_run())
    results = tmp_path / "results.csv"
    results.write_text(damage(results.read_text()))
    with pytest.raises(LptError, match=r"results\.csv.*writes it again"):
        read_records(tmp_path)


def test_a_folder_that_is_no_run_is_refused(tmp_path):
    with pytest.raises(LptError, match="lpt run --out"):
        read_records(tmp_path)


def test_a_negative_label_is_no_formula():
    assert [spreadsheet_cell(text) for text in ("-1", "-1+1", "-1\n", "-")] == ["-1", "'-1+1", "'-1\n", "'-"]
