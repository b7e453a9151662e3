"""A number that could be two dates is never guessed at."""

import random
import time

import pytest

from lpt_fairseq.corpora.dates import period_of
from lpt_fairseq.errors import LptError
from tests.corpora.samples import read, write


@pytest.mark.parametrize(
    ("value", "order", "month"),
    [
        (2024031512, "ymd", "2024-03"),
        ("202403151230", "ymd", "2024-03"),
        ("150320241230", "dmy", "2024-03"),
        ("20240315123059", None, "2024-03"),
        ("15032024", None, "2024-03"),
        ("01022024", "mdy", "2024-01"),
        ("20240315", "dmy", "2024-03"),
        ("24-03-15", "ymd", "2024-03"),
        (2024031512, "unix", "2034-02"),
        (1710101012, None, "2024-03"),
        (1710101012, "dmy", "2024-03"),
    ],
)
def test_a_number_with_one_reading_is_read(value, order, month):
    assert period_of(value, "month", order) == month


@pytest.mark.parametrize(
    ("value", "cure"),
    [
        (2024031512, "unix .* ymd"),
        (202403151230, "unix .* ymd"),
        (150320241230, "unix .* dmy"),
        (2403151230, "unix .* years in full"),
        (240315123059, "unix .* years in full"),
        ("01022024", "dmy or mdy"),
    ],
)
def test_a_number_with_two_readings_is_refused(value, cure):
    with pytest.raises(LptError, match=f"Set date_order to {cure}"):
        period_of(value, "month", None)


def test_ordinary_unix_times_need_no_setting():
    for seconds in random.Random(0).sample(range(640_000_000, 1_890_000_000), 2000):
        month = time.strftime("%Y-%m", time.gmtime(seconds))
        assert period_of(seconds, "month", None) == period_of(seconds * 1000, "month", None) == month


def test_a_field_in_which_every_number_spells_a_date_is_not_taken_for_unix_time(tmp_path):
    path = write(tmp_path / "a.jsonl", [{"date": f"1503{day}1230", "text": "A b"} for day in range(10, 20)])
    with pytest.raises(LptError, match=r"a\.jsonl: 1503101230 can be Unix time"):
        read(path, period=2017)
    assert len(read(path, period=2017, date_order="unix")) == 10
