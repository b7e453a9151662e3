"""Dates as people write them, and the year, quarter or month that they fall in."""

import re
from collections.abc import Iterable
from datetime import date, datetime, timezone
from functools import lru_cache
from typing import Any

from dateutil import parser

from lpt_fairseq.errors import LptError

UNITS = ("year", "quarter", "month")
DATE_NAMES = ("date", "created_at", "timestamp", "datetime", "published", "published_at", "time", "year")

_ORDINARY_UNIX_YEARS = range(1990, 2030)  # in these, a number is Unix time even if it could spell a date
_DAYS_THAT_TELL = 5  # Unix times of so many days don't all spell dates by chance
_DAY_FORMATS = {"ymd": "%Y%m%d", "dmy": "%d%m%Y", "mdy": "%m%d%Y"}
_SHORT_DAY_FORMAT = "%y%m%d"

Month = tuple[int, int | None]  # a year, and its month if that is known


def parse_period(period: str | int) -> tuple[str, str]:
    """A period's unit and its usual spelling: 2020, 2020-Q1 or 2020-03."""
    found = re.fullmatch(r"(\d{4})(?:[- ]?Q([1-4])|-(0?[1-9]|1[0-2]))?", str(period).strip().upper())
    if not found:
        raise LptError(
            f"period must be a year, a quarter or a month (2020, 2020-Q1, 2020-03), not {period!r}."
        )
    year, quarter, month = found.groups()
    if quarter:
        return "quarter", f"{year}-Q{quarter}"
    return ("month", f"{year}-{int(month):02}") if month else ("year", year)


def period_of(value: Any, unit: str, order: str | None) -> str:
    """Raises ValueError for what is no date, and LptError for a date that can be read in two ways."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, str | int | float | date):
        raise ValueError("has no date")
    readings = [_month(value)] if isinstance(value, date) else _readings(str(value).strip(), order)
    if unit != "year" and any(month is None for _, month in readings):
        raise ValueError(f"has the date {value!r}, which tells no {unit}")
    periods = {_spell(year, month or 1, unit) for year, month in readings}
    if len(periods) > 1:
        raise LptError(f"the date {value!r} can be read in two ways. Set date_order to dmy or mdy.")
    return periods.pop()


def _spell(year: int, month: int, unit: str) -> str:
    return {"year": f"{year}", "quarter": f"{year}-Q{(month + 2) // 3}", "month": f"{year}-{month:02}"}[unit]


def _month(moment: date) -> Month:
    if isinstance(moment, datetime) and moment.tzinfo:
        moment = moment.astimezone(timezone.utc)
    return moment.year, moment.month


@lru_cache(maxsize=4096)
def _readings(text: str, order: str | None) -> list[Month]:
    """Every month that a text can mean."""
    try:
        if not 4 <= len(text) <= 80:
            raise ValueError
        if re.fullmatch(r"\d+(\.\d+)?", text):
            return _number(text, order)
        if re.match(r"\d\d?[-/. ]+\d\d?[-/. ]+\d\d", text):
            return _day_and_month(text, order)
        return [_spelled(text)]
    except (ValueError, OverflowError):
        raise ValueError(f"has {text[:40]!r}, which is no date with a year (such as 2020-01-31)") from None


def _number(text: str, order: str | None) -> list[Month]:
    """A year, a date without separators, or Unix time. A spreadsheet's serial number depends on its maker."""
    digits, _, fraction = text.partition(".")
    if len(digits) == 4 and not fraction.strip("0"):
        return [(int(digits), None)]
    spelled = _spelled_by(digits) if order != "unix" else {}
    unix = _unix_time(digits) if order != "ymd" else None
    if unix and (order == "unix" or unix[0] in _ORDINARY_UNIX_YEARS):
        return [unix]
    if order in spelled:
        return [spelled[order]]
    if unix is None:
        if "ymd" in spelled:
            return [spelled["ymd"]]
        if order or not spelled:
            raise ValueError
        return list(spelled.values())
    if spelled or _compact(digits, _SHORT_DAY_FORMAT):
        raise _may_be_unix_time(digits)
    return [unix]


def check_unix_times(values: Iterable[Any], order: str | None) -> None:
    """Refuse a field such as 1503151230, 1504021745, ..., in which each number alone passes for Unix time."""
    numbers = [str(value).strip().partition(".")[0] for value in values if value not in (None, "")]
    if order in ("unix", "ymd") or len({number[:6] for number in numbers}) < _DAYS_THAT_TELL:
        return
    if all(_unix_time(number) and _compact(number, _SHORT_DAY_FORMAT) for number in numbers):
        raise _may_be_unix_time(numbers[0])


def _may_be_unix_time(digits: str) -> LptError:
    orders = " or ".join(_spelled_by(digits))
    cure = f"to {orders} if it is a date" if orders else "write the years in full"
    return LptError(
        f"{digits} can be Unix time, or a date without separators. "
        f"Set date_order to unix if it is Unix time, or {cure}."
    )


def _unix_time(digits: str) -> Month | None:
    if not digits.isdecimal() or len(digits) not in (9, 10, 12, 13):
        return None
    seconds = int(digits) // 1000 if len(digits) > 10 else int(digits)
    return _month(datetime.fromtimestamp(seconds, timezone.utc))


def _spelled_by(digits: str) -> dict[str, Month]:
    """The month of 20200131, 2020013112 and the like, in each order that gives a date."""
    months = {}
    for order, day_format in _DAY_FORMATS.items():
        if order != "ymd" and len(digits) == 10:
            continue  # nobody writes 3101202012
        if month := _compact(digits, day_format):
            months[order] = month
    return months


def _compact(digits: str, day_format: str) -> Month | None:
    """Of a day that may be followed by its hour, minute and second."""
    time_digits = len(digits) - (8 if "%Y" in day_format else 6)
    if time_digits not in (0, 2, 4, 6):
        return None
    pattern = day_format + "%H%M%S"[:time_digits]
    try:
        moment = datetime.strptime(digits, pattern)
    except ValueError:
        return None
    earliest_year = 1000 if pattern == "%Y%m%d" else 1900
    return _month(moment) if earliest_year <= moment.year < 2100 else None


def _day_and_month(text: str, order: str | None) -> list[Month]:
    first, second, third = re.findall(r"\d+", text)[:3]
    if len(third) == 2 and order == "ymd":
        if int(second) > 12:
            raise ValueError
        return [_month(_parse(text, 1, yearfirst=True))]
    if order not in ("dmy", "mdy"):
        order = None
    if len(third) == 2 and not order:
        raise LptError(
            f"the date {text!r} doesn't show where its year is. Set date_order to dmy, mdy or ymd."
        )
    months = {"dmy": int(second), "mdy": int(first)}
    orders = [name for name, month in months.items() if month <= 12 and order in (None, name)]
    if not orders:
        raise ValueError
    return [_month(_parse(text, 1, dayfirst=name == "dmy")) for name in orders]


def _spelled(text: str) -> Month:
    try:  # the two common forms first: dateutil takes ten times as long or more
        if text[0].isdigit():
            return _month(datetime.fromisoformat(text.replace("Z", "+00:00")))
        return _month(datetime.strptime(text, "%a %b %d %H:%M:%S %z %Y"))
    except ValueError:
        pass
    # dateutil fills in what is missing. Two different fillings show what that is.
    one, other = _parse(text, 1), _parse(text, 3)
    if one.year != other.year:
        raise ValueError
    return _month(one) if one.month == other.month else (one.year, None)


def _parse(text: str, filling: int, dayfirst: bool = False, yearfirst: bool = False) -> datetime:
    """A zone's bare name, which dateutil would look up on this machine, counts as UTC."""
    default = datetime(2000 + filling, filling, 1)
    return parser.parse(
        text, default=default, dayfirst=dayfirst, yearfirst=yearfirst, tzinfos=lambda _, offset: offset or 0
    )
