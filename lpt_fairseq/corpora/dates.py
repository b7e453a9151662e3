"""Dates as people write them, and the year, quarter or month that they fall in."""

import re
from datetime import date, datetime, timezone
from functools import lru_cache
from typing import Any

from dateutil import parser

from lpt_fairseq.errors import LptError

UNITS = ("year", "quarter", "month")
DATE_NAMES = ("date", "created_at", "timestamp", "datetime", "published", "published_at", "time", "year")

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
            return [_number(text)]
        if re.match(r"\d\d?[-/. ]+\d\d?[-/. ]+\d\d", text):
            return _day_and_month(text, order)
        return [_spelled(text)]
    except (ValueError, OverflowError):
        raise ValueError(f"has {text[:40]!r}, which is no date with a year (such as 2020-01-31)") from None


def _number(text: str) -> Month:
    """A year, 20200131, or Unix time. A spreadsheet's serial number depends on the spreadsheet."""
    whole, _, fraction = text.partition(".")
    if len(whole) == 4 and not fraction.strip("0"):
        return int(whole), None
    if len(whole) == 8:
        return _month(datetime.strptime(whole, "%Y%m%d"))
    if len(whole) in (9, 10, 12, 13):
        seconds = int(whole) // 1000 if len(whole) > 10 else int(whole)
        return _month(datetime.fromtimestamp(seconds, timezone.utc))
    raise ValueError


def _day_and_month(text: str, order: str | None) -> list[Month]:
    first, second, year = re.findall(r"\d+", text)[:3]
    if len(year) == 2 and not order:
        raise LptError(f"the date {text!r} doesn't show where its year is. Set date_order to dmy or mdy.")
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


def _parse(text: str, filling: int, dayfirst: bool = False) -> datetime:
    """A zone's bare name, which dateutil would look up on this machine, counts as UTC."""
    default = datetime(2000 + filling, filling, 1)
    return parser.parse(text, default=default, dayfirst=dayfirst, tzinfos=lambda _, offset: offset or 0)
