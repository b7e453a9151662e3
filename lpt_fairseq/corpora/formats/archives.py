"""Files inside tar and zip archives, and the portions that workers read side by side."""

import itertools
import re
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from lpt_fairseq.corpora.formats.record import Reading
from lpt_fairseq.corpora.formats.text import DAMAGE, decompressed, open_binary
from lpt_fairseq.errors import LptError

PORTION_BYTES = 1 << 22
MAX_PORTIONS = 64  # of one archive; the reader of each portion walks the archive's whole listing

_ARCHIVE = re.compile(r"\.(zip|tgz|tbz2?|txz|tar(\.\w+)?)$", re.IGNORECASE)
_LITTER = re.compile(r"\._.*|\.ds_store|__macosx|_success|thumbs\.db|desktop\.ini|~\$.*", re.IGNORECASE)
_README_OR_LICENCE = re.compile(r"(readme|licen[cs]e)(\.\w+)?", re.IGNORECASE)


def why_passed_over(name: str) -> str | None:
    """The reason for which a file or folder of this name is not read, in a folder or an archive."""
    if _LITTER.fullmatch(name):
        return "left by a system"
    if name.startswith(".") and name != "..":
        return "hidden"
    if _README_OR_LICENCE.fullmatch(name):
        return "named like a readme or licence"
    return None


def is_clutter(relative: PurePath) -> bool:
    """Hidden files, and what systems and repositories leave beside the data."""
    return any(map(why_passed_over, relative.parts))


@dataclass(frozen=True)
class Portion:
    """A file, or the members of an archive that start within a range of its bytes."""

    path: Path
    start: int
    stop: int

    @classmethod
    def all_of(cls, path: Path) -> "Portion":
        return cls(path, 0, path.stat().st_size)

    def files(self, reading: Reading) -> Iterator[tuple[str, Any]]:
        """The name and the open binary file of each."""
        reading.source_file = str(self.path)
        with open_binary(self.path) as raw:
            if not _ARCHIVE.search(self.path.name):
                yield str(self.path), raw
                return
            place = "at its start or its end"
            try:
                for name, member in self._members(raw):
                    if not is_clutter(PurePath(name)):
                        yield f"{self.path}/{name}", member
                    elif not any(map(_LITTER.fullmatch, PurePath(name).parts)):
                        reading.leave_unread(f"its member {name}")
                        reading.skip("hidden files, readmes and licences in archives")
                    place = f"after {name}"
            except DAMAGE as error:
                message = f"{self.path} is cut off or damaged {place} ({error}). Fetch it again."
                reading.broken("cut-off archives", message)

    def names_in_archive(self) -> list[str]:
        """Of all portions, as far as they can be read. A file that is no archive has none."""
        names = []
        if _ARCHIVE.search(self.path.name):
            with open_binary(self.path) as raw, suppress(*DAMAGE):
                for name, _ in Portion.all_of(self.path)._members(raw):
                    names.append(f"{self.path}/{name}")
        return names

    def _members(self, raw: Any) -> Iterator[tuple[str, Any]]:
        if self.path.suffix.lower() == ".zip":
            return self._zip_members(raw)
        return self._tar_members(raw)

    def _zip_members(self, raw: Any) -> Iterator[tuple[str, Any]]:
        with zipfile.ZipFile(raw) as archive:
            for member in sorted(archive.infolist(), key=lambda member: member.header_offset):
                if self.start <= member.header_offset < self.stop and not member.is_dir():
                    try:
                        file = archive.open(member)
                    except RuntimeError as error:  # a password, or a compression that Python lacks
                        raise LptError(f"Can't read {self.path} ({error}). Unpack it first.") from None
                    yield member.filename, file

    def _tar_members(self, raw: Any) -> Iterator[tuple[str, Any]]:
        is_last_portion = self.stop == self.path.stat().st_size
        content = decompressed(raw)
        with tarfile.open(fileobj=content, mode="r:", tarinfo=_CheckedHeader) as archive:
            for member in archive:
                if member.offset >= self.stop and not is_last_portion:
                    return
                if member.offset >= self.start and member.isfile():
                    yield member.name, archive.extractfile(member)
            while block := content.read(PORTION_BYTES):
                if block.strip(b"\0"):
                    raise tarfile.ReadError("it goes on after its end, as joined archives do")


class _CheckedHeader(tarfile.TarInfo):
    """tarfile takes a missing or damaged header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> "_CheckedHeader":
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(error) from None


def portions(path: Path) -> list[Portion]:
    """Zip files and uncompressed tar files can be read from the middle; all others are one portion."""
    open_binary(path).close()
    size = path.stat().st_size
    count = min(size // PORTION_BYTES, MAX_PORTIONS)
    is_seekable = path.suffix.lower() in (".tar", ".zip")
    if count < 2 or not is_seekable or not _is_undamaged(path):  # damage is to be reported only once
        return [Portion.all_of(path)]
    bounds = [size * number // count for number in range(count + 1)]
    return [Portion(path, start, stop) for start, stop in itertools.pairwise(bounds)]


def _is_undamaged(path: Path) -> bool:
    if path.suffix.lower() == ".zip":
        return zipfile.is_zipfile(path)
    try:
        with tarfile.open(path, "r:", tarinfo=_CheckedHeader) as archive:
            return bool(archive.getmembers())
    except DAMAGE:
        return False
