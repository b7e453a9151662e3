"""A time step's source: which files, and which of their records become documents."""

import codecs
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lpt_fairseq.corpora.dates import ORDERS
from lpt_fairseq.corpora.fields import labels
from lpt_fairseq.corpora.folders import Search, searched_folder
from lpt_fairseq.corpora.formats.recognising import FORMATS
from lpt_fairseq.corpora.formats.text import one_line
from lpt_fairseq.data.tokenizers.base import without_surrogates
from lpt_fairseq.errors import LptError, nearest

CHOICES = {
    "format": (*FORMATS, "s2orc", "semantic_scholar", "twitter"),
    "date_order": ORDERS,
    "clean": ("tweets",),
    "examples": ("packed", "document"),
}
_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Source:
    """The keys of an experiment's stream entry, as docs/corpora.md explains them. None means unset."""

    files: Sequence[Path]
    format: str | None = None
    encoding: str | None = None
    text_field: str | list[str] | None = None  # several are joined
    where: dict[str, Any] | None = None  # a field's value, or a list of values
    period: str | int | None = None  # 2020, "2020-Q1" or "2020-03"
    date_field: str | None = None
    date_order: str | None = None
    clean: str | None = None
    holdout: float | None = None  # a share below 1, or a number of documents
    examples: str | None = None
    skip_broken: bool | None = None
    element: str | None = None
    sheet: str | None = None
    allow_repeats: bool | None = None  # train on documents that an earlier step has trained on

    @staticmethod
    def without_defaults(reading: dict[str, Any]) -> dict[str, Any]:
        """These fields, less those that say the same as leaving them unset."""
        as_if_unset = {"holdout": 0, "where": {}}
        return {key: value for key, value in reading.items() if value != as_if_unset.get(key)}

    def check_settings(self) -> None:
        for key, choices in CHOICES.items():
            if (value := getattr(self, key)) not in (None, *choices):
                raise LptError(
                    f"{key} can't be {value!r}.{nearest(str(value), choices)} Use: {', '.join(choices)}."
                )
        for key in ("encoding", "text_field", "date_field", "element", "sheet"):
            value = getattr(self, key)
            names = value if key == "text_field" and isinstance(value, list) and value else [value]
            if value is not None and not all(isinstance(name, str) for name in names):
                raise LptError(f"{key} must be one name, not {value!r}. Put a number in quotes.")
        try:
            "".encode(self.encoding or "utf-8").decode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise LptError(f"Unknown encoding {self.encoding!r}. Use a name such as cp1251.") from None
        where = {} if self.where is None else self.where
        if not (
            isinstance(where, dict) and all(isinstance(name, str) and labels(where[name]) for name in where)
        ):
            raise LptError(
                f"where must give each field a value or a list, as in {{lang: en}}, not {where!r}."
            )
        share = self.holdout or 0
        if type(share) not in (int, float) or not (0 <= share < 1 or (share > 1 and share % 1 == 0)):
            raise LptError(
                f"holdout must be a share below 1 or a whole number above 1, not {self.holdout!r}."
            )
        if not isinstance(self.skip_broken, bool | None):
            raise LptError(f"skip_broken must be true or false, not {self.skip_broken!r}.")


@dataclass(frozen=True)
class Listing:
    """What paths, folders and globs name."""

    files: tuple[Path, ...]  # each once, in an order that no system changes
    passed_over: dict[Path, str]  # the reason for each; a folder stands for all that it holds

    def remark(self) -> str:
        """A line on what was passed over, or "" if nothing was."""
        if not self.passed_over:
            return ""
        hidden_last = sorted(self.passed_over, key=lambda path: path.name.startswith("."))
        names = [f"{path} ({self.passed_over[path]})" for path in hidden_last[:_NAMES_SHOWN]]
        line = f"Passed over: {', '.join(names)}"
        if len(hidden_last) > _NAMES_SHOWN:
            line += f" and {len(hidden_last) - _NAMES_SHOWN:,} more"
        return one_line(without_surrogates(line)) + "."


def listing(patterns: Iterable[str | Path], base: Path) -> Listing:
    """An empty folder, or a glob without a match, is no error. A missing path or an unreadable folder is."""
    search = Search()
    files: dict[Path, Path] = {}  # by their real paths
    for pattern in patterns:
        for file in _files_named(os.path.expanduser(pattern), base, search):
            first = files.setdefault(file.resolve(), file)
            if first != file:
                search.passed_over[file] = f"another name of {first}"
    read = set(map(os.path.abspath, files.values()))
    passed_over = {path: why for path, why in search.passed_over.items() if os.path.abspath(path) not in read}
    return Listing(tuple(files.values()), passed_over)


def expand(patterns: Iterable[str | Path], base: Path) -> tuple[Path, ...]:
    """The files of `listing`. Each pattern must give one at least."""
    files: dict[Path, Path] = {}
    for pattern in patterns:
        found = listing([pattern], base)
        if not found.files:
            path = base / os.path.expanduser(pattern)
            if found.passed_over:
                raise LptError(
                    f"{path} holds no files to read. {found.remark()} Name a file to have it read."
                )
            raise _nothing_at(path)
        for file in found.files:
            files.setdefault(file.resolve(), file)
    return tuple(files.values())


def _files_named(pattern: str, base: Path, search: Search) -> list[Path]:
    path = base / pattern
    try:
        if path.is_dir():
            return search.files_at(path)
        if path.exists():
            return [path]
        if not searched_folder(pattern, base).is_dir():
            raise _nothing_at(path)
        return [file for match in search.matches(pattern, base) for file in search.files_at(match)]
    except OSError as error:
        raise LptError(
            f"Can't read {error.filename}: {error.strerror}. Make it readable, or move it away."
        ) from None


def _nothing_at(path: Path) -> LptError:
    siblings = os.listdir(path.parent) if path.parent.is_dir() else []
    problem = f"{path} holds no files." if path.exists() else f"There is no file {path}."
    return LptError(problem + (nearest(path.name, {*siblings} - {path.name}) or " Check the path."))
