"""Finding a model's damaged files. Imports no torch.

A model folder lists its files in checksums.json. A checkpoint is a zip archive, with a checksum of each
tensor that torch never reads.
"""

import zipfile
from functools import cache
from pathlib import Path
from typing import Any

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import digest, file_digest, read_json, version_of, write_json

CHECKSUMS = "checksums.json"
FORMAT = 1
BLOCK = 1 << 22  # bytes
CURE = "Restore it from a backup, or use another copy of the model."


class Checksums:
    """The size and the SHA-256 of each file of a model folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.files: dict[str, Any] = read_json(folder / CHECKSUMS, FORMAT).get("files", {})
        self.digest = digest(self.files)  # it stands for them all

    @classmethod
    def write(cls, folder: Path, names: list[str]) -> "Checksums":
        files = {}
        for name in names:
            files[name] = {"bytes": (folder / name).stat().st_size, "sha256": file_digest(folder / name)}
        write_json(folder / CHECKSUMS, {"format": FORMAT, "files": files})
        return cls(folder)

    def check_size(self, name: str) -> None:
        path = self.folder / name
        if not path.is_file() or path.stat().st_size != self.files[name]["bytes"]:
            raise LptError(f"{path} is gone, cut short or changed. {CURE}")

    def checked(self, name: str) -> Path:
        """The path of a file that is as it was written. Reads the whole file, once in a process."""
        self.check_size(name)
        path = self.folder / name
        if _digest_of(path, *version_of(path)) != self.files[name]["sha256"]:
            raise LptError(f"{path} is damaged: its content doesn't match the model's checksums. {CURE}")
        return path


@cache
def _digest_of(path: Path, *version: int) -> str:
    return file_digest(path)


def check_archive(path: Path) -> None:
    """Reads the whole file, once in a process. A file that is no archive is left to its reader."""
    if path.suffix != ".safetensors" and zipfile.is_zipfile(path):
        _check_archive(path, path.stat().st_ino, *version_of(path))


@cache
def _check_archive(path: Path, *version: int) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                if member.CRC:  # torch can be told to write none
                    with archive.open(member) as content:
                        while content.read(BLOCK):
                            pass
    except Exception as error:  # a damaged header can raise anything
        raise LptError(
            f"{path} is damaged: its content doesn't match its checksums ({error}). {CURE}"
        ) from None
