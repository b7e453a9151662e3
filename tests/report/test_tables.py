import math
import random
from dataclasses import replace

import pytest

from lpt_fairseq.report.contents import contents
from lpt_fairseq.runs.records import Cost, Missing, Result, Variant
from tests.report.runs import PAPERS, loss, methods, paper_run, random_run, records_of, table_of, task, texts


def score(method, after, name, values):
    return [
        Result(method, "", after, "classification", name, "macro_f1", 1, seed, value)
        for seed, value in enumerate(values)
    ]


def test_table_2_has_the_papers_rows_columns_and_winners():
    table = table_of(paper_run(), "Table 2")
    assert table.rows == ["base", "naive", "er", "adapter", "logit_kd", "task_specific"]
    assert texts(table)["base"] == ["1.993", "1.993", "1.993", "2.153", "2.153", "2.117", ""]
    assert texts(table)["naive"] == ["1.210", "1.548", "1.359", "1.604", "1.853", "1.355", "0.199"]
    assert texts(table)["task_specific"] == ["1.210", "", "", "1.629", "", "1.418", ""]
    best = {name: [i for i, cell in enumerate(cells) if cell.best] for name, cells in table.lines()}
    assert best["logit_kd"] == [0, 1, 2, 4]
    assert best["task_specific"] == []


def without_later_scores_on(records, step, last):
    """As `lpt forget` leaves a run, when `last` was its newest model."""
    later = PAPERS[PAPERS.index(last) + 1 :]
    results = [row for row in records.results if not (row.dataset == step and row.after in later)]
    variant = records.summary.variants[0]
    return records_of(replace(variant, forgotten=[*variant.forgotten, step]), results)


def test_a_deleted_validation_set_drops_out_of_the_columns_and_the_means():
    records = without_later_scores_on(paper_run(), "biomedical", last="computer_science")
    table = table_of(records, "Table 2")
    assert texts(table)["naive"] == ["1.210", "1.548", "1.604", "1.853", "1.355", "0.249"]
    assert any("lpt forget" in note and "biomedical" in note for note in table.footnotes())
    assert texts(table_of(records, "transfer"))["naive"][:4] == ["1.604", "1.355", "0.249", "-0.249"]

    records = without_later_scores_on(records, "computer_science", last="computer_science")
    assert texts(table_of(records, "Table 2"))["naive"] == ["1.210", "1.548", "1.604", "1.355"]
    labels = [column.label for column in table_of(records, "transfer").columns]
    assert labels == ["all steps", "newest", "forward"]


def test_retention_shows_means_noise_the_majority_and_forgetting():
    tasks = [
        task("t", "a", ["a", "b"], test_size=499, note="a stand-in."),
        task("u", "b", ["a", "b"], test_size=500),
    ]
    results = [
        *(row for method in ("good", "close", "poor") for row in score(method, "a", "t", [80, 81, 82])),
        *score("good", "b", "t", [79, 80, 81]),
        *score("close", "b", "t", [78, 79, 80]),
        *score("poor", "b", "t", [60, 61, 62]),
    ]
    variant = Variant("", ["a", "b"], methods("good", "close", "poor"), downstream=tasks)
    table = table_of(records_of(variant, results), "Table 1")
    assert texts(table) == {
        "majority": ["12.5", "12.5", "12.5", ""],
        "good": ["81.0", "80.0", "?", "1.0"],
        "close": ["81.0", "79.0", "?", "2.0"],
        "poor": ["81.0", "61.0", "?", "20.0"],
    }
    marks = [(cell.deviation, cell.best, cell.noise) for cell in table.columns[1].cells[1:]]
    assert marks == [("1.0", True, False), ("1.0", False, True), ("1.0", False, False)]
    assert not any(cell.best for cell in table.columns[0].cells), "a shared model has no winner"
    assert [column.group for column in table.columns] == ["t†‡", "t†‡", "u", ""]
    assert {"† Under 500 test examples: t (499).", "‡ t: a stand-in."} < set(table.footnotes())


def test_hashtag_sets_use_the_final_model_and_the_test_years_rival():
    years = ["2014", "2020"]
    tags = {"kind": "multilabel", "metric": "lrap", "after": ["2020"]}
    tasks = [task("old", "2014", years, **tags), task("drift", "2020", years, train_step="2014", **tags)]
    results = [
        Result(method, "", after, "multilabel", name, "lrap", 1, 1, value)
        for method, after, name, value in [
            ("naive", "2020", "old", 59.0),
            ("naive", "2020", "drift", 44.0),
            ("task_specific", "2014", "old", 59.9),
            ("task_specific", "2020", "drift", 43.4),
        ]
    ]
    records = records_of(Variant("", years, methods("naive", "task_specific"), downstream=tasks), results)
    assert texts(table_of(records, "Table 3")) == {
        "label frequency": ["21.0"],
        "naive": ["59.0"],
        "task_specific": ["59.9"],
    }
    temporal = table_of(records, "Table 4")
    assert texts(temporal) == {"label frequency": ["21.0"], "naive": ["44.0"], "task_specific": ["43.4"]}
    assert temporal.columns[0].label == "2014 → 2020"
    assert not any("Table 1" in table.title for table in contents(records).sections[0].tables)


def test_an_evaluate_corpus_is_shown_beside_the_start_and_stays_out_of_forgetting():
    results = [
        loss("base", "base", "wiki", 2.0, None),
        loss("m", "a", "wiki", 3.0),
        loss("m", "b", "wiki", 9.0),
    ]
    results += [loss("m", "a", "a", 1.0), loss("m", "b", "a", 1.25), loss("m", "b", "b", 1.0)]
    records = records_of(Variant("", ["a", "b"], methods("m"), evaluate=["wiki"]), results)
    assert texts(table_of(records, "never trained")) == {"base": ["2.000", "2.000"], "m": ["3.000", "9.000"]}
    assert texts(table_of(records, "Table 2"))["m"][-1] == "0.250"


@pytest.mark.parametrize(
    "copied, expected",
    [
        ([], ["1.500", "2.000", "1.100", "1.200", "1.000", "0.300"]),
        (
            [loss("m", "a", "a", 1.0, 7), loss("m", "b", "a", 1.5, 7), loss("m", "b", "b", 1.1, 7)],
            ["1.000", "1.500", "2.000", "1.100", "1.200", "1.000", "0.550"],
        ),
    ],
    ids=["from the starting model", "from the earlier run's scores"],
)
def test_a_continued_run_counts_forgetting_of_the_earlier_runs_steps(copied, expected):
    results = [loss("base", "base", "a", 1.5, None), loss("base", "base", "b", 1.1, None)]
    results += [loss("m", "c", "a", 2.0), loss("m", "c", "b", 1.2), loss("m", "c", "c", 1.0), *copied]
    records = records_of(Variant("", ["c"], methods("m"), earlier_steps=["a", "b"]), results)
    assert texts(table_of(records, "Table 2"))["m"] == expected


def test_a_sweep_is_compared_and_then_shown_point_by_point():
    records = random_run([Variant(f"train.lr={lr}", ["a", "b"], methods("naive", "er")) for lr in (1, 2)])
    assert [section.title for section in contents(records).sections] == ["Sweep", "train.lr=1", "train.lr=2"]
    (row,) = [
        row
        for row in records.results
        if (row.method, row.variant, row.after, row.dataset) == ("er", "train.lr=2", "b", "b")
    ]
    assert texts(table_of(records, "sweep"))["er, train.lr=2"][1] == f"{row.value:.3f}"
    assert texts(table_of(records, "Table 2", section=2))["er"][2] == f"{row.value:.3f}"


def test_a_long_stream_keeps_two_columns_a_step():
    steps = [f"q{number}" for number in range(12)]
    table = table_of(random_run([Variant("", steps, methods("er"))]), "Table 2")
    assert [column.label for column in table.groups()[3]] == ["after q3", "after q11"]


def test_costs_add_up_over_steps_and_wait_for_the_last():
    costs = [
        Cost(method, "", step, 1, seconds, 900_000, peak, 20_000_000)
        for method in ("er", "task_specific")
        for step, seconds, peak in [("a", 100, 2 * 10**9), ("b", 80, 10**9)]
    ] + [Cost("naive", "", "a", 1, 1, 1, 1, 1)]
    records = records_of(Variant("", ["a", "b"], methods("base", "naive", "er", "task_specific")), [], costs)
    assert texts(table_of(records, "Cost")) == {
        "naive": ["?"] * 5,
        "er": ["3.0 min", "1.8 M", "10.0 k", "2.0 GB", "20.0 MB"],
        "task_specific": ["3.0 min", "1.8 M", "10.0 k", "2.0 GB", "40.0 MB"],
    }


def test_a_loss_that_is_not_a_number_never_wins():
    results = [loss(name, "a", "a", value) for name, value in [("x", math.nan), ("y", 2.0), ("z", 1.0)]]
    table = table_of(records_of(Variant("", ["a"], methods("x", "y", "z")), results), "Table 2")
    assert [cell.best for cell in table.columns[0].cells] == [False, False, True]


@pytest.mark.parametrize("seed", range(10))
def test_an_unfinished_run_shows_the_finished_runs_value_or_a_question_mark(seed):
    tasks = [task("t", PAPERS[0]), task("u", PAPERS[2])]
    variant = Variant("", PAPERS, methods("base", "er", "task_specific"), evaluate=["w"], downstream=tasks)
    whole = random_run([variant], seed, finetune_seeds=[1])
    part = replace(whole, results=random.Random(seed).sample(whole.results, len(whole.results) * seed // 10))
    pairs = [
        (done.text, partial.text)
        for tables in zip(contents(whole).sections[0].tables, contents(part).sections[0].tables, strict=True)
        for columns in zip(tables[0].columns, tables[1].columns, strict=True)
        for done, partial in zip(columns[0].cells, columns[1].cells, strict=True)
    ]
    assert all(done != "?" and partial in (done, "?") for done, partial in pairs)
    assert any(partial == "?" for _, partial in pairs)


def test_missing_jobs_are_counted_by_state():
    records = paper_run()
    missing = [Missing("train er", "failed"), *(Missing(f"j{number}", "waiting") for number in range(8))]
    said = contents(replace(records, summary=replace(records.summary, missing=missing))).missing
    assert said[1:] == ["1 failed: train er.", "8 waiting: j0; j1; j2 and 5 more."]
    assert contents(records).missing == []


@pytest.mark.parametrize("after", [["a"], ["b"], ["a", "b"], ["b", "c"], ["c"]])
@pytest.mark.parametrize("train_step", [None, "c"])
@pytest.mark.parametrize("step", ["a", "c"])
def test_a_finished_run_shows_every_fine_tuning_and_misses_nothing(step, after, train_step):
    tasks = [task("t", step, ["a", "b", "c"], after=after, train_step=train_step)]
    records = random_run(
        [Variant("", ["a", "b", "c"], methods("base", "er"), downstream=tasks)], finetune_seeds=[1]
    )
    shown = {text for table in contents(records).sections[0].tables for text in texts(table)["er"]}
    assert "?" not in shown
    assert shown >= {
        f"{row.value:.1f}" for row in records.results if (row.method, row.dataset) == ("er", "t")
    }
