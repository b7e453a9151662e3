"""Choosing records by their fields and dates, and naming the time step that each belongs to."""

import re
from collections.abc import Sequence

from lpt_fairseq.corpora import dates
from lpt_fairseq.corpora.fields import find_date_field, folded, has_field, labels, require_field
from lpt_fairseq.corpora.formats.record import Reading, Record
from lpt_fairseq.corpora.options import CorpusOptions
from lpt_fairseq.errors import LptError, blaming, nearest

_CODES = re.compile(r"[a-z]+[.-][A-Za-z.-]+( [a-z]+[.-][A-Za-z.-]+)+")
_VALUES_KEPT = 500  # of those that `where` turned down, to offer in place of a mistyped one


class Selection:
    def __init__(self, options: CorpusOptions, split_by: str | None) -> None:
        self.where: dict[str, set[str]] = {}  # the wanted values of each field
        self._by_word: set[str] = set()  # the fields in which each word is a value
        for written, wanted in (options.where or {}).items():
            name = written.removesuffix("~")
            self.where[name] = set(map(folded, labels(wanted)))
            if written.endswith("~"):
                self._by_word.add(name)
        self.period = None if options.period is None else dates.parse_period(options.period)
        self.date_field = options.date_field
        self.date_order = options.date_order
        self.split_by = split_by
        self.columns = tuple(name for name in (*self.where, self.date_field, split_by) if name)

        # Of the file that was last looked at:
        self._date = ""  # its date field
        self._splits_by_date = False

    @property
    def _needs_dates(self) -> bool:
        return self.period is not None or self._splits_by_date

    def look_at(self, sample: Sequence[Record]) -> None:
        """Find the date in the first records of a file. A column named `year` serves if there is none."""
        self._splits_by_date = self.split_by in dates.UNITS
        if self.date_field:
            self._date = require_field(sample, self.date_field)
        elif self._needs_dates:
            try:
                self._date = find_date_field(sample)
            except LptError:
                if self.period or not has_field(sample, str(self.split_by)):
                    raise
                self._splits_by_date = False

    def check_dates(self, sample: Sequence[Record]) -> None:
        """Of the file that was last looked at."""
        if self._needs_dates:
            with blaming(sample[0].path):
                dates.check_unix_times((record.get(self._date) for record in sample), self.date_order)

    @property
    def fields_used(self) -> list[str]:
        """In the file that was last looked at."""
        used = list(self.where)
        if self._needs_dates:
            used.append(self._date)
        if self.split_by and not self._splits_by_date:
            used.append(self.split_by)
        return list(dict.fromkeys(used))

    def require_fields(self, sample: Sequence[Record]) -> None:
        for name in self.columns:
            is_unit_of_time = name == self.split_by and name in dates.UNITS
            if not is_unit_of_time:
                require_field(sample, name)

    def step_of(self, record: Record, reading: Reading) -> str | None:
        """The record's step, "" if there is only one, or None if the record is left out."""
        if not self._has_wanted_values(record, reading):
            return None
        try:
            if self.period:
                unit, wanted = self.period
                if self._period_of(record, unit) != wanted:
                    reading.skip(f"another {unit}")
                    return None
            if not self.split_by:
                return ""
            if self._splits_by_date:
                return self._period_of(record, self.split_by)
        except _Undated:
            reading.skip(f"no {self._date}")
            return None
        except ValueError as error:
            reading.broken("unreadable dates", f"{record.place} {error}. Repair it.")
            return None
        return self._step_by_field(record, self.split_by, reading)

    def _has_wanted_values(self, record: Record, reading: Reading) -> bool:
        for name, wanted in self.where.items():
            values = set(map(folded, self._values(record, name)))
            for value in values:
                if value in wanted or len(reading.values) < _VALUES_KEPT:
                    reading.values.add((name, value))
            if not values:
                reading.skip(f"no {name}")
                return False
            if values.isdisjoint(wanted):
                reading.skip(f"another {name}")
                return False
        return True

    def _step_by_field(self, record: Record, name: str, reading: Reading) -> str | None:
        """Of several values, the first that `where` asks for."""
        for value in self._values(record, name):
            if name not in self.where or folded(value) in self.where[name]:
                return value
        reading.skip(f"no {name}")
        return None

    def _values(self, record: Record, name: str) -> list[str]:
        """Codes such as arXiv's `cs.CL hep-th` are several values. Other words are, only on request."""
        values: list[str] = []
        for label in labels(record.get(name)):
            are_codes = _CODES.fullmatch(label) and folded(label) not in self.where.get(name, ())
            if are_codes or name in self._by_word:
                values += re.findall(r"[^\s,;|]+", label)
            else:
                values.append(label)
        return values

    def _period_of(self, record: Record, unit: str) -> str:
        value = record.get(self._date)
        if value in (None, ""):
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
            for value in sorted(wanted.difference(seen)):
                remarks.append(f"No {name} is {value!r}.{nearest(value, seen)}")
            turned_down = set(seen) - wanted
            if any(wanted.intersection(value.split()) for value in turned_down):
                remarks.append(
                    f"Records with that word among others are left out. To keep them, ask for {name}~."
                )
            if wanted.isdisjoint(seen):
                break  # the later fields were never looked at
        return remarks


class _Undated(Exception):
    pass
