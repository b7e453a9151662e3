"""Choosing records by their fields and dates, and naming the time step that each belongs to."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from lpt_fairseq.corpora import dates
from lpt_fairseq.corpora.fields import find_date_field, folded, has_field, labels, require_field
from lpt_fairseq.corpora.formats.record import Reading, Record
from lpt_fairseq.errors import LptError, blaming, nearest

_CODES = re.compile(r"[a-z]+[.-][A-Za-z.-]+( [a-z]+[.-][A-Za-z.-]+)+")
_VALUES_KEPT = 500  # of those that `where` turned down, to offer in place of a mistyped one


class Selection:
    def __init__(
        self,
        where: Mapping[str, Any],
        period: str | int | None,
        date_field: str | None,
        date_order: str | None,
        split_by: str | None,
    ) -> None:
        self.where = {
            name.removesuffix("~"): set(map(folded, labels(value))) for name, value in where.items()
        }
        self._by_word = {name.removesuffix("~") for name in where if name.endswith("~")}
        self.period = dates.parse_period(period) if period is not None else None
        self.date_field, self.date_order, self.split_by = date_field, date_order, split_by
        self.columns = tuple(name for name in (*self.where, date_field, split_by) if name)

    def look_at(self, sample: Sequence[Record]) -> None:
        """Find the date in the first records of a file. A column named `year` serves if there is none."""
        self._by_date = self.split_by in dates.UNITS
        if self.date_field:
            self._date = require_field(sample, self.date_field)
        elif self.period or self._by_date:
            try:
                self._date = find_date_field(sample)
            except LptError:
                if self.period or not has_field(sample, str(self.split_by)):
                    raise
                self._by_date = False

    def check_dates(self, sample: Sequence[Record]) -> None:
        """Of the file that was last looked at."""
        if self.period or self._by_date:
            with blaming(sample[0].path):
                dates.check_unix_times((record.get(self._date) for record in sample), self.date_order)

    @property
    def fields_used(self) -> list[str]:
        """In the file that was last looked at."""
        date = [self._date] if self.period or self._by_date else []
        split = [self.split_by] if self.split_by and not self._by_date else []
        return list(dict.fromkeys([*self.where, *date, *split]))

    def require_fields(self, sample: Sequence[Record]) -> None:
        for name in self.columns:
            if name != self.split_by or name not in dates.UNITS:
                require_field(sample, name)

    def step_of(self, record: Record, reading: Reading) -> str | None:
        """The record's step, "" if there is only one, or None if the record is left out."""
        for name, wanted in self.where.items():
            values = {folded(label) for label in self._values(record, name)}
            seen = values if len(reading.values) < _VALUES_KEPT else values & wanted
            reading.values.update((name, value) for value in seen)
            if values.isdisjoint(wanted):
                reading.skip(f"{'another' if values else 'no'} {name}")
                return None
        try:
            if self.period and self._period_of(record, self.period[0]) != self.period[1]:
                reading.skip(f"another {self.period[0]}")
                return None
            if not self.split_by:
                return ""
            if self._by_date:
                return self._period_of(record, self.split_by)
        except _Undated:
            reading.skip(f"no {self._date}")
            return None
        except ValueError as error:
            reading.broken("unreadable dates", f"{record.place} {error}. Repair it.")
            return None
        # Of several values, the first that `where` asks for.
        names = self._values(record, self.split_by)
        if self.split_by in self.where:
            names = [name for name in names if folded(name) in self.where[self.split_by]]
        if not names:
            reading.skip(f"no {self.split_by}")
        return names[0] if names else None

    def _values(self, record: Record, name: str) -> list[str]:
        """Codes such as arXiv's `cs.CL hep-th` are several values. Other words are, only on request."""
        values: list[str] = []
        for label in labels(record.get(name)):
            is_list = name in self._by_word or (
                _CODES.fullmatch(label) and folded(label) not in self.where.get(name, ())
            )
            values += re.findall(r"[^\s,;|]+", label) if is_list else [label]
        return values

    def _period_of(self, record: Record, unit: str) -> str:
        if (value := record.get(self._date)) in (None, ""):
            raise _Undated
        try:
            return dates.period_of(value, unit, self.date_order)
        except LptError as error:
            raise LptError(f"{record.place}: {error}") from None

    def unmatched(self, reading: Reading) -> list[str]:
        """A remark for each value in `where` that no record had."""
        remarks = []
        for name, wanted in self.where.items():
            seen = sorted(value for field, value in reading.values if field == name)
            remarks += [
                f"No {name} is {value!r}.{nearest(value, seen)}" for value in sorted(wanted - {*seen})
            ]
            if any(wanted.intersection(value.split()) for value in seen if value not in wanted):
                remarks.append(
                    f"Records with that word among others are left out. To keep them, ask for {name}~."
                )
            if wanted.isdisjoint(seen):
                break  # the later fields were never looked at
        return remarks


class _Undated(Exception):
    pass
