"""Finding damaged weights. torch saves a zip archive, with a checksum of each tensor that it never reads."""

import zipfile
from functools import cache
from pathlib import Path

from lpt_fairseq.errors import LptError

BLOCK = 1 << 22  # bytes


def check_checksums(path: Path) -> None:
    """Reads the whole file, once in a process. A file that is no archive is left to its reader."""
    if path.suffix != ".safetensors" and zipfile.is_zipfile(path):
        status = path.stat()
        _check_archive(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@cache
def _check_archive(path: Path, version: tuple[int, ...]) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                if member.CRC:  # torch can be told to write none
                    with archive.open(member) as content:
                        while content.read(BLOCK):
                            pass
    except Exception as error:  # a damaged header can raise anything
        raise LptError(
            f"{path} is damaged: its content doesn't match its checksums ({error}). Restore it from a "
            "backup, or use another copy of the model."
        ) from None
