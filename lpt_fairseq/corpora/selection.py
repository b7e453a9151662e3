"""Choosing records by their fields and dates, and naming the time step that each belongs to."""

from collections.abc import Mapping, Sequence
from typing import Any

from lpt_fairseq.corpora import dates
from lpt_fairseq.corpora.fields import find_date_field, folded, has_field, labels, require_field
from lpt_fairseq.corpora.records import Record
from lpt_fairseq.corpora.text import Reading
from lpt_fairseq.errors import LptError, nearest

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
        self.where = {name: {folded(label) for label in labels(value)} for name, value in where.items()}
        self.period = dates.parse_period(period) if period is not None else None
        self.date_field, self.date_order, self.split_by = date_field, date_order, split_by
        self.columns = tuple(name for name in (*where, date_field, split_by) if name)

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

    def require_fields(self, sample: Sequence[Record]) -> None:
        for name in self.columns:
            if name != self.split_by or name not in dates.UNITS:
                require_field(sample, name)

    def step_of(self, record: Record, reading: Reading) -> str | None:
        """The record's step, "" if there is only one, or None if the record is left out."""
        for name, wanted in self.where.items():
            values = {folded(label) for label in labels(record.get(name))}
            seen = values if len(reading.values) < _VALUES_KEPT else values & wanted
            reading.values.update((name, value) for value in seen)
            if values.isdisjoint(wanted):
                reading.skipped[f"{'another' if values else 'no'} {name}"] += 1
                return None
        try:
            if self.period and self._period_of(record, self.period[0]) != self.period[1]:
                reading.skipped[f"another {self.period[0]}"] += 1
                return None
            if not self.split_by:
                return ""
            if self._by_date:
                return self._period_of(record, self.split_by)
        except _Undated:
            reading.skipped[f"no {self._date}"] += 1
            return None
        except ValueError as error:
            reading.broken("unreadable dates", f"{record.place} {error}. Repair it.")
            return None
        # Of several values, the first that `where` asks for.
        names = labels(record.get(self.split_by))
        if self.split_by in self.where:
            names = [name for name in names if folded(name) in self.where[self.split_by]]
        if not names:
            reading.skipped[f"no {self.split_by}"] += 1
        return names[0] if names else None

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
            if wanted.isdisjoint(seen):
                break  # the later fields were never looked at
        return remarks


class _Undated(Exception):
    pass
