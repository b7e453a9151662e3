"""The files that an update is given, and deleting those that an accepted step has read whole."""

import fcntl
import glob
import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import IO

from lpt_fairseq.corpora.folders import searched_folder
from lpt_fairseq.corpora.formats.text import one_line
from lpt_fairseq.corpora.prepare import ReadFile
from lpt_fairseq.corpora.remote import is_address
from lpt_fairseq.corpora.source import listing
from lpt_fairseq.data.tokenizers.base import without_surrogates
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import file_digest, version_of
from lpt_fairseq.runs.layout import WrittenByRuns

ASIDE = ".lpt-consuming"  # beside a file: the folder that holds it for the moment before it is deleted
MAX_LISTED = 50


@dataclass(frozen=True)
class Inbox:
    """As it is at one moment. An address is taken to give files, and none of those is deleted."""

    patterns: list[str]  # the files, folders and globs that give any file
    files: list[Path]
    left: dict[Path, str]  # what is not to be read, or not to be deleted, with the reason
    versions: list[list[int]]

    @classmethod
    def look_at(cls, patterns: Sequence[str], may_be_gone: bool = False) -> "Inbox":
        inbox = cls([], [], {}, [])
        written_by_runs = WrittenByRuns()
        for pattern in patterns:
            if is_address(pattern):
                inbox.patterns.append(pattern)
                continue
            if may_be_gone and not os.path.exists(pattern) and not glob.has_magic(pattern):
                continue
            found = listing([pattern], Path())
            inbox.left.update(found.passed_over)
            files = [file for file in found.files if os.path.isfile(pattern) or file not in written_by_runs]
            if files:
                inbox.patterns.append(pattern)
            for file in files:
                with suppress(FileNotFoundError):  # it has just been moved
                    inbox.versions.append(version_of(file))
                    inbox.files.append(file)
                if _is_behind_a_link(file, pattern):
                    inbox.left[file] = "it is in a linked folder"
        return inbox

    @property
    def is_empty(self) -> bool:
        return not self.patterns

    def consume(self, read: Sequence[ReadFile], in_use: set[Path]) -> list[str]:
        """Delete the files that are still as they were read. Return what was done, in words."""
        by_path = {Path(file.path): file for file in read}
        left, deleted = dict(self.left), 0
        for file in dict.fromkeys(self.files):
            if file in left:
                continue
            if file not in by_path:
                left[file] = "it came later, and waits for the next step"
            elif file.resolve() in in_use:
                left[file] = "another setting names it"
            elif by_path[file].shortfall:
                left[file] = f"it was not read whole: {by_path[file].shortfall}"
            elif obstacle := _delete_if_unchanged(file, by_path[file].digest):
                left[file] = obstacle
            else:
                deleted += 1
        return [f"Deleted {deleted:,} source files that were read whole.", *in_words("Not deleted:", left)]


def in_words(heading: str, reasons: dict[Path, str]) -> list[str]:
    lines = [f"  {one_line(without_surrogates(f'{path}: {reason}'))}" for path, reason in reasons.items()]
    if len(lines) > MAX_LISTED:
        lines[MAX_LISTED:] = [f"  and {len(lines) - MAX_LISTED:,} more"]
    return [heading, *lines] if lines else []


def _is_behind_a_link(file: Path, pattern: str) -> bool:
    """Such a file is somewhere else than in the folder that the user named."""
    if os.path.isfile(pattern):
        return False
    named = Path(pattern) if os.path.isdir(pattern) else searched_folder(pattern, Path())
    return any(folder.is_symlink() for folder in file.parents if named in folder.parents)


def _delete_if_unchanged(file: Path, digest: str) -> str | None:
    """Return why not. The file is first moved aside, so that nobody can open it while it is compared."""
    changed = "it has changed since it was read, and waits for the next step"
    try:
        if file_digest(file) != digest:
            return changed
        if file.is_symlink():  # its target stays
            file.unlink()
            return None
        with _set_aside(file) as aside, aside.open("rb") as opened:
            if _is_open_for_writing(opened):
                return "a program is writing to it"
            if file_digest(aside) != digest or _is_open_for_writing(opened):
                return changed
            aside.unlink()
    except FileNotFoundError:
        return "it has been moved"
    except OSError as error:
        raise LptError(
            f"The step is accepted, but {file} can't be deleted: {error.strerror}. Change its folder's "
            "permissions, and run this again."
        ) from None
    return None


@contextmanager
def _set_aside(file: Path) -> Iterator[Path]:
    folder = file.parent / ASIDE
    folder.mkdir(exist_ok=True)
    try:
        yield file.rename(folder / file.name)
    finally:
        put_back(file.parent)


def put_back(folder: Path) -> None:
    """Return what was set aside in a folder. A name that a new file has taken gets a number before it."""
    if not (folder / ASIDE).is_dir():
        return
    for aside in (folder / ASIDE).iterdir():
        for number in count():
            place = folder / (f"{number}-{aside.name}" if number else aside.name)
            if _move_unless_taken(aside, place):
                break
    (folder / ASIDE).rmdir()


def _move_unless_taken(file: Path, place: Path) -> bool:
    try:
        os.link(file, place)  # unlike a rename, it never replaces a file that arrives just now
    except FileExistsError:
        if not os.path.samestat(file.stat(), place.lstat()):  # or else a kill came right after the link
            return False
    except OSError:  # not every file system has links
        if os.path.lexists(place):
            return False
        file.rename(place)
    file.unlink(missing_ok=True)
    return True


def _is_open_for_writing(file: IO[bytes]) -> bool:
    """Linux refuses a lease on such a file. It tells only the file's owner, and only of this machine."""
    try:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the default signal would end this process
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return True
    except OSError:
        return _is_among_open_files(file)
    return False


def _is_among_open_files(file: IO[bytes]) -> bool:
    """Of the other processes that we may look at."""
    for descriptor in glob.glob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            is_ours = descriptor.startswith(f"/proc/{os.getpid()}/")
            if not is_ours and os.readlink(descriptor) == os.path.realpath(file.name):
                return True
    return False
