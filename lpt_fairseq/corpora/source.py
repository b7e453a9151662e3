"""A time step's source: which files, and which of their records become documents."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lpt_fairseq.corpora import remote
from lpt_fairseq.corpora.fields import abridged
from lpt_fairseq.corpora.folders import Search, searched_folder
from lpt_fairseq.corpora.formats.text import one_line
from lpt_fairseq.corpora.options import CorpusOptions, explaining_mistakes
from lpt_fairseq.data.tokenizers.base import without_surrogates
from lpt_fairseq.errors import LptError, nearest

_NAMES_SHOWN = 5


class Source(CorpusOptions):
    """Files, and the options that they are read with."""

    files: tuple[Path, ...]

    def __init__(self, files: Iterable[str | Path], **options: Any) -> None:
        values = {"files": tuple(map(Path, files)), **options}
        with explaining_mistakes(CorpusOptions):
            super().__init__(**values)

    @staticmethod
    def without_defaults(reading: dict[str, Any]) -> dict[str, Any]:
        """These options, less those that say the same as leaving them unset."""
        as_if_unset = {"holdout": 0, "where": {}}
        return {key: value for key, value in reading.items() if value != as_if_unset.get(key)}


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
        names = [f"{path} ({self.passed_over[path]})" for path in hidden_last]
        return one_line(without_surrogates(f"Passed over: {abridged(names, _NAMES_SHOWN)}."))


def listing(patterns: Iterable[str | Path], base: Path) -> Listing:
    """An empty folder, or a glob without a match, is no error. A missing path or an unreadable folder is.

    An address stands for the copy that `expand` has fetched.
    """
    search = Search()
    files: dict[Path, Path] = {}  # by their real paths
    for pattern in patterns:
        for file in _files_named(_on_disk(pattern), base, search):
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
        if remote.is_address(pattern):
            remote.fetch(str(pattern))
        found = listing([pattern], base)
        if not found.files:
            path = base / _on_disk(pattern)
            if found.passed_over:
                raise LptError(
                    f"{path} holds no files to read. {found.remark()} Name a file to have it read."
                )
            raise _nothing_at(path)
        for file in found.files:
            files.setdefault(file.resolve(), file)
    return tuple(files.values())


def _on_disk(pattern: str | Path) -> str:
    if remote.is_address(pattern):
        return str(remote.local_copy(str(pattern)))
    return os.path.expanduser(pattern)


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
    problem = f"{path} holds no files." if path.exists() else f"There is no file {path}."
    siblings = set(os.listdir(path.parent)) if path.parent.is_dir() else set()
    cure = nearest(path.name, siblings - {path.name}) or " Check the path."
    return LptError(problem + cure)
