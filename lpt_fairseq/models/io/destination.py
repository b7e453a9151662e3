"""Writing to an output folder that the user named, without ever destroying their files. Imports no torch."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import file_digest, read_json, replacing, settle, write_json

RECEIPT = ".lpt_written.json"
FORMAT = 1
ACLS = ("system.posix_acl_access", "system.posix_acl_default")


@contextmanager
def output_folder(folder: Path) -> Iterator[Path]:
    """Yields an empty folder that takes the place of `folder`, and its permissions, when the block ends well.

    `folder` must be new, or empty, or hold only what an earlier call wrote. To tell, each call leaves
    a receipt with the digest of every file.
    """
    folder = folder.resolve()
    check_replaceable(folder)
    with replacing(folder) as temporary:
        if folder.exists():
            temporary.mkdir(mode=0o700)
            _copy_permissions(folder, temporary)
            # Closed to others. What is made inside it still takes on its group and its default ACL.
            temporary.chmod(temporary.stat().st_mode & stat.S_ISGID | stat.S_IRWXU)
        else:
            temporary.mkdir()
        yield temporary
        digests = {name: file_digest(temporary / name) for name in _files_in(temporary)}
        write_json(temporary / RECEIPT, {"format": FORMAT, "files": digests})
        if folder.exists():
            _check_contents(folder)  # the user may have put a file there meanwhile
            _keep_permissions(folder, temporary)


def check_replaceable(folder: Path) -> None:
    """Raises if `output_folder` would refuse this folder. First restores one that a kill left aside."""
    folder = folder.resolve()
    if folder == Path.cwd():
        raise LptError(f"{folder} is the current folder. Name a new folder inside it.")
    if os.path.ismount(folder):
        raise LptError(f"{folder} is a mount point, which can't be replaced. Name a new folder inside it.")
    try:
        parent = next(path for path in folder.parents if path.exists())
        with TemporaryDirectory(prefix=".lpt-", dir=parent) as trial:
            settle(folder)
            if folder.exists():
                _check_contents(folder)
                _copy_permissions(folder, Path(trial))
    except OSError as error:
        raise LptError(
            f"Can't write {folder}: {error.strerror}. It is made beside its place and then renamed, so you "
            "must be able to write to the folder above it too. Name another folder."
        ) from None


def _check_contents(folder: Path) -> None:
    if not folder.is_dir():
        raise LptError(f"{folder} is a file. Name a new or empty folder.")
    if not os.access(folder, os.W_OK):
        raise LptError(f"You may not write to {folder}. Change its permissions, or name another folder.")
    receipt = folder / RECEIPT
    written = read_json(receipt, format=FORMAT)["files"] if receipt.exists() else {}
    for name in _files_in(folder):
        path = folder / name
        unchanged = name in written and path.is_file() and file_digest(path) == written[name]
        if path != receipt and not unchanged:
            raise LptError(
                f"{folder} holds {name}, which lpt didn't write or which has changed since. "
                "Name a new or empty folder."
            )


def _keep_permissions(old: Path, new: Path) -> None:
    """Of the folder, and of everything in it that keeps its name."""
    for path in new.rglob("*"):
        replaced = old / path.relative_to(new)
        if replaced.exists() and replaced.is_dir() == path.is_dir():
            _copy_permissions(replaced, path)
    _copy_permissions(old, new)


def _copy_permissions(old: Path, new: Path) -> None:
    """The mode and the group, and where the system lets us, the owner and the ACLs."""
    status = old.stat()
    _copy_group(old, new)
    with suppress(PermissionError):  # only root may give a file away
        os.chown(new, status.st_uid, -1)
    for acl in ACLS:
        with suppress(OSError):  # it has none, or the file system has no such thing
            os.removexattr(new, acl)  # one that it took from its parent
    shutil.copystat(old, new)
    os.utime(new)


def _copy_group(old: Path, new: Path) -> None:
    status = old.stat()
    try:
        os.chown(new, -1, status.st_gid)
    except PermissionError:
        group_rights = (status.st_mode & stat.S_IRWXG) >> 3
        if group_rights != status.st_mode & stat.S_IRWXO:
            raise LptError(
                f"{old} belongs to the group {status.st_gid}, which you are not in, so what replaces it "
                "would be open to other people. Join that group, or name another folder."
            ) from None


def _files_in(folder: Path) -> Iterator[str]:
    """Relative paths, through all subfolders. An empty subfolder and a link count as files."""
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.is_symlink() and any(path.iterdir()):
            yield from (f"{path.name}/{name}" for name in _files_in(path))
        else:
            yield path.name
