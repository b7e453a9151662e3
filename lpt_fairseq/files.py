"""Writing files so that a kill leaves them whole or absent, and naming things by their content."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lpt_fairseq.errors import LptError

USER_DIR = Path(__file__).parent / "plugin" / "lpt_user_dir"


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a free name beside `path`. The file or folder made there replaces `path` if no error occurs.

    The name is always the same, so a rerun clears what a killed writer left. Writers that may run at
    the same time must hold a lock.
    """
    path = Path(os.path.abspath(path))
    partial, old = _beside(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(partial)
    try:
        yield partial
        if partial.is_dir() and path.is_dir():  # a rename can't replace a folder that has content
            remove(old)
            path.rename(old)
        partial.replace(path)
        remove(old)
    finally:
        remove(partial)


@contextmanager
def folder_for_text() -> Iterator[Path]:
    """A private temporary folder that goes when this process does, whatever signal ends it."""
    with tempfile.TemporaryDirectory() as folder:
        # `read` returns once the pipe is closed. A session of its own spares the shell our signals.
        command = ["sh", "-c", 'trap "" TERM; read _; rm -rf "$0"', folder]
        with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
            yield Path(folder)


@contextmanager
def working_in(folder: Path) -> Iterator[None]:
    before = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


def settle(path: Path) -> None:
    """Clear what a killed `replacing` left. If it fell between the two renames, the old folder returns."""
    partial, old = _beside(path)
    if old.exists() and not path.exists():
        old.rename(path)
    remove(partial)
    remove(old)


def _beside(path: Path) -> tuple[Path, Path]:
    return path.with_name(f".{path.name}.partial"), path.with_name(f".{path.name}.old")


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def check_format(path: Path, found: Any, known: int) -> None:
    """Refuse what a later release has written."""
    if not isinstance(found, int):
        raise LptError(f"{path} has no format version, so lpt_fairseq did not write it. Check the path.")
    if found > known:
        raise LptError(
            f"{path} has format {found}, and this release reads up to {known}. Upgrade lpt_fairseq."
        )


def read_json(path: Path, format: int | None = None) -> Any:
    """Read one of our own JSON files. `format` is the newest version of it that the caller knows."""
    try:
        value = json.loads(path.read_text(encoding="utf-8"))
    except OSError as error:
        raise LptError(f"Can't read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise LptError(f"{path} is damaged ({error}). Restore it, or make its folder again.") from None
    if format is not None:
        check_format(path, value.get("format") if isinstance(value, dict) else None, format)
    return value


def digest(value: Any) -> str:
    """The SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    return hasher.hexdigest()


def version_of(path: Path) -> list[int]:
    """Changes when a file does, also where its size and its date are put back."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def slug(name: str) -> str:
    """A file name that is safe in shells and in fairseq's colon-separated paths, and distinct per name."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-")[:40]
    return name if plain == name and name else f"{plain or 'name'}-{digest(name)[:6]}"


def spreadsheet_cell(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula.

    Text that starts with an apostrophe gets another, so that reading can always drop one. A label such as -1
    is no formula, and stays as it is.
    """
    if isinstance(value, str) and re.match(r"(?!-[0-9]+(\.[0-9]+)?\Z)\s*[-=+@']", value):
        return "'" + value
    return value


def link_or_copy(source: str | Path, copy: str | Path) -> None:
    """Outputs are never changed in place, so two folders can share one."""
    try:
        os.link(source, copy)
    except OSError:
        shutil.copyfile(source, copy)


def free_bytes(path: Path) -> int:
    """On the disk where `path` is, or will be."""
    nearest_folder = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    return shutil.disk_usage(nearest_folder).free
