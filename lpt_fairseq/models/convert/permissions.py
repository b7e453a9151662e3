"""Giving a new file or folder the permissions of the one that it replaces."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from lpt_fairseq.errors import LptError

ACLS = ("system.posix_acl_access", "system.posix_acl_default")


def copy_permissions(old: Path, new: Path) -> None:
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


def close_to_others(folder: Path) -> None:
    """What is made inside it still takes on its group and its default ACL."""
    folder.chmod(folder.stat().st_mode & stat.S_ISGID | stat.S_IRWXU)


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
