"""RUN/sources.json: digests of the user's files, remembered so that the files may then be deleted."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lpt_fairseq.corpora.source import expand
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import digest, file_digest, read_json, write_json
from lpt_fairseq.runs.layout import WrittenByRuns

FORMAT = 1
READ_WHOLE_BYTES = 256 << 20  # a larger source is sampled, so that planning takes seconds
SAMPLES, SAMPLE_BYTES = 16, 16 << 10


def text_files(patterns: Sequence[str], base: Path) -> list[Path]:
    """A folder or a glob leaves out what runs have written, or each run would change its own corpus."""
    written = WrittenByRuns()
    files: list[Path] = []
    for pattern in patterns:
        found = expand([pattern], base)
        is_named = (base / os.path.expanduser(pattern)).is_file()
        kept = [file for file in found if is_named or file not in written]
        if not kept:
            raise LptError(f"{pattern} holds only a run's own files. Keep the two folders apart.")
        files += kept
    return list(dict.fromkeys(files))


class Sources:
    def __init__(self, run: Path) -> None:
        self.path = run / "sources.json"
        stored = read_json(self.path, FORMAT) if self.path.exists() else {}
        self._files: dict[str, list[Any]] = stored.get("files", {})  # [size, mtime, sampled, digest]
        self.remembered: dict[str, Any] = stored.get("remembered", {})

    def save(self) -> None:
        write_json(self.path, {"format": FORMAT, "files": self._files, "remembered": self.remembered})

    def knows(self, where: str, written: object) -> dict[str, str] | None:
        """The files that a source had when it was last seen, with their digests."""
        return self.remembered.get(digest([where, written]))

    def digest(self, where: str, written: object, files: Sequence[Path], problem: LptError | None) -> str:
        """The digest of a source's content.

        `written` is how the experiment names the source, `files` are those of it that exist, and
        `problem` says what is missing. When all of a known source is gone, its digest stands.
        """
        before = self.knows(where, written)
        if before and not files:
            return _combined(before)
        now = self._digests(files)
        contents, names = set(now.values()), {file.name for file in files}
        for path, content in (before or {}).items():
            moved = content in contents or (Path(path).name in names and not Path(path).parent.exists())
            if path not in now and not moved:
                raise LptError(
                    f"{where}: {path} is gone, but other files of this source are there. Restore it; or "
                    "delete the others too, to keep the results; or list the files anew, to start again."
                )
        if problem or not files:
            raise LptError(f"{where}: {problem or 'there are no files.'}")
        self.remembered[digest([where, written])] = now
        return _combined(now)

    def forget(self, where: str, written: object) -> None:
        self.remembered.pop(digest([where, written]), None)

    def holds(self, where: str, written: object, files: Sequence[Path]) -> bool:
        """Whether these files have the content that a source had, wherever they are now."""
        return _combined(self._digests(files)) == _combined(self.knows(where, written) or {})

    def _digests(self, files: Sequence[Path]) -> dict[str, str]:
        sampled = sum(file.stat().st_size for file in files) > READ_WHOLE_BYTES
        return {str(file): self._file_digest(file, sampled) for file in files}

    def _file_digest(self, file: Path, sampled: bool) -> str:
        status = file.stat()
        sampled = sampled and status.st_size > SAMPLES * SAMPLE_BYTES
        version = [status.st_size, status.st_mtime_ns, sampled]
        *known_version, content = self._files.get(str(file), [None])
        if known_version != version:
            content = _sample_digest(file) if sampled else file_digest(file)
            self._files[str(file)] = [*version, content]
        return content


def _combined(digests: dict[str, str]) -> str:
    """Of a file's path only the ending counts, since it says how the file is read."""
    return digest([[Path(path).suffixes[-2:], content] for path, content in digests.items()])


def _sample_digest(file: Path) -> str:
    """A digest of the size and of evenly spread blocks, the first and the last among them."""
    size = file.stat().st_size
    hasher = hashlib.sha256(str(size).encode())
    with file.open("rb") as opened:
        for sample in range(SAMPLES):
            opened.seek((size - SAMPLE_BYTES) * sample // (SAMPLES - 1))
            hasher.update(opened.read(SAMPLE_BYTES))
    return hasher.hexdigest()
