import pytest

from lpt_fairseq.corpora.prepare import prepare_split
from lpt_fairseq.corpora.source import Source
from lpt_fairseq.errors import LptError
from tests.corpora.samples import read, sentences, texts, write

MARCH_2020 = [
    *(
        "2020-03-14",
        "2020-03-14T10:00:00Z",
        "2020-04-01 02:00:00+05:30",
        "2020-02-29T23:00:00-0200",
        "2020-03",
    ),
    *(
        "2020/03/04",
        "14/03/2020",
        "3/14/2020 10:00",
        "14.03.2020",
        "03/03/2020",
        "4 Mar 2020",
        "March 4, 2020",
    ),
    *("Sat Mar 14 16:00:00 +0000 2020", "20200314", 1584180000, 1584180000000, 1584180000.0),
]


def dated(tmp_path, *dates):
    return write(tmp_path / "a.jsonl", [{"Date": date, "text": str(date)} for date in dates])


def test_every_spelling_of_a_date_finds_its_month(tmp_path):
    path = dated(tmp_path, "2020-02-29", *MARCH_2020, None, "2021-03-14")
    assert read(path, period="2020-03", format="json") == list(map(str, MARCH_2020))
    assert len(read(path, period="2020q1", format="json")) == len(MARCH_2020) + 1


def test_an_ambiguous_day_and_month_is_asked_about_when_it_matters(tmp_path):
    path = dated(tmp_path, "03/04/2020")
    with pytest.raises(
        LptError, match=r"line 1: the date '03/04/2020' can be read in two ways. Set date_order"
    ):
        read(path, period="2020-03")
    assert read(path, period="2020-03", date_order="mdy") == read(path, period=2020) == ["03/04/2020"]
    assert read(path, period="2020-03", date_order="dmy") == []


@pytest.mark.parametrize("date", ["soon", "March 4", "2020", "43904", "2020-13-01", "31/02/2020", "01/02/03"])
def test_what_tells_no_month_is_not_guessed(tmp_path, date):
    with pytest.raises(LptError, match=f"line 1.*{date}"):
        read(dated(tmp_path, date), period="2020-03")


def test_a_date_against_the_stated_order_is_refused(tmp_path):
    with pytest.raises(LptError, match="no date"):
        read(dated(tmp_path, "14/03/2020"), period="2020-03", date_order="mdy")


def test_a_split_gives_the_steps_that_period_gives_in_order_of_time(tmp_path, byte_bpe, prepare):
    rows = [{"date": f"2020-{12 - n % 12:02}-01", "text": text} for n, text in enumerate(sentences(48))]
    source = Source([write(tmp_path / "a.jsonl", rows)])
    steps = prepare_split(source, tmp_path / "stream", "quarter", byte_bpe)
    assert [step.name for step in steps] == ["2020-Q1", "2020-Q2", "2020-Q3", "2020-Q4"]
    assert sorted(texts(steps[0])) == sorted(row["text"] for row in rows if row["date"] < "2020-04")
    assert steps[2].digest == prepare("alone", rows, period="2020-Q3").digest


@pytest.mark.parametrize(
    ("values", "names"),
    [(["Oxide", "cs", " oxide ", "CS."], ["Oxide", "cs"]), ([10, "9", 10.0, "9.0"], ["9", "10"])],
)
def test_a_split_by_value_joins_spellings_and_counts_records_without_one(tmp_path, byte_bpe, values, names):
    rows = [{"topic": value, "text": text} for value, text in zip([*values, None], sentences(5), strict=True)]
    steps = prepare_split(Source([write(tmp_path / "a.jsonl", rows)]), tmp_path / "stream", "topic", byte_bpe)
    assert [(step.name, len(texts(step))) for step in steps] == [(name, 2) for name in names]
    assert [step.info["skipped"] for step in steps if step.info["skipped"]] == [{"no topic": 1}]


def test_a_mistyped_value_is_pointed_out(prepare):
    rows = [{"topic": ["biology", "physics"][n % 2], "text": text} for n, text in enumerate(sentences(8))]
    with pytest.raises(LptError, match=r"another topic: 8.*Did you mean 'biology'"):
        prepare("none", rows, where={"topic": "biolgy"})
    (note,) = prepare("some", rows, where={"topic": ["biolgy", "Physics"]}).info["notes"]
    assert "Did you mean 'biology'" in note
