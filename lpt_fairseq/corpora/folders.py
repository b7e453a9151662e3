"""Walking folders and matching globs.

The standard `glob` keeps quiet about a folder that it can't read, and can follow links in circles for hours.
"""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from lpt_fairseq.corpora.formats.archives import why_passed_over

_DATASET_METADATA = re.compile(r"state\.json|dataset_info\.json|dataset_dict\.json|cache-\w+\.arrow")
_WILDCARD = re.compile(r"[*?[]")


class Search:
    """Finds files, and notes what it passes over. A folder that can't be read raises OSError."""

    def __init__(self) -> None:
        self.passed_over: dict[Path, str] = {}

    def files_at(self, path: Path) -> list[Path]:
        """A folder's files at any depth, or the file itself."""
        if not path.is_dir():
            return [path] if self._is_file(path) else []
        files = sorted(self._walk(path, set()), key=natural)
        data = without_dataset_metadata(files)
        for file in sorted(set(files) - set(data)):
            self.passed_over[file] = "describes a saved dataset"
        return data

    def matches(self, pattern: str, base: Path) -> list[Path]:
        """The files and folders that a glob names."""
        found = set(self._match(base, Path(pattern).parts, set()))
        if pattern.startswith("**"):
            found.discard(base)
        if pattern.endswith("/"):
            found = set(filter(Path.is_dir, found))
        return sorted(found, key=natural)

    def _walk(self, folder: Path, visited: set[Path]) -> Iterator[Path]:
        if not self._is_first_visit(folder, visited):
            return
        for path in _entries(folder):
            reason = why_passed_over(path.name)
            if reason:
                self.passed_over[path] = reason
            elif path.is_dir():
                yield from self._walk(path, visited)
            elif self._is_file(path):
                yield path

    def _match(self, path: Path, parts: tuple[str, ...], visited: set[Path]) -> Iterator[Path]:
        """`visited` holds the folders that the `**` at the start of `parts` has been through."""
        if not parts:
            yield path
            return
        if not path.is_dir():
            return
        first, rest = parts[0], parts[1:]
        if first == "**":
            yield from self._match_at_any_depth(path, parts, visited)
        elif _WILDCARD.search(first):
            for entry in _entries(path):
                if not fnmatchcase(entry.name, first):
                    continue
                if first.startswith(".") or not entry.name.startswith("."):
                    yield from self._match(entry, rest, set())
                elif not rest or entry.is_dir():
                    self.passed_over[entry] = "hidden"
        elif (path / first).is_symlink() or (path / first).exists():
            yield from self._match(path / first, rest, set())

    def _match_at_any_depth(self, folder: Path, parts: tuple[str, ...], visited: set[Path]) -> Iterator[Path]:
        if not self._is_first_visit(folder, visited):
            return
        rest = parts[1:]
        yield from self._match(folder, rest, set())
        for entry in _entries(folder):
            if entry.name.startswith("."):
                if not rest or entry.is_dir():
                    self.passed_over[entry] = "hidden"
            elif entry.is_dir():
                yield from self._match(entry, parts, visited)
            elif not rest:
                yield entry

    def _is_first_visit(self, folder: Path, visited: set[Path]) -> bool:
        real = folder.resolve()
        if real in visited:
            self.passed_over[folder] = "another name of a folder that is read"
            return False
        visited.add(real)
        return True

    def _is_file(self, path: Path) -> bool:
        if path.is_file():
            return True
        self.passed_over[path] = "a pipe, socket or device" if path.exists() else "a broken link"
        return False


def _entries(folder: Path) -> list[Path]:
    """In the order of the paths below them, so that a folder with two names is met by the first."""
    return [folder / name for name in sorted(os.listdir(folder), key=lambda name: natural(name + "/"))]


def searched_folder(pattern: str, base: Path) -> Path:
    """A glob's start, up to its first wildcard. Without a wildcard, that is the whole path."""
    folder = base
    for part in Path(pattern).parts:
        if _WILDCARD.search(part):
            break
        folder /= part
    return folder


def without_dataset_metadata(files: list[Path]) -> list[Path]:
    """Less what `save_to_disk` writes beside the data."""
    if not any(path.suffix == ".arrow" for path in files):
        return files
    return [path for path in files if not _DATASET_METADATA.fullmatch(path.name)]


def natural(name: str | Path) -> list[Any]:
    """A sort key under which part2 comes before part10."""
    pieces = re.split(r"(\d+)", str(name))
    return [(len(piece) if piece.isdecimal() else 0, piece) for piece in pieces]
