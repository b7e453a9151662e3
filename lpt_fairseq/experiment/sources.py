"""RUN/sources.json: digests of the user's files, remembered so that the files may then be deleted."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lpt_fairseq.corpora.source import expand
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import digest, file_digest, read_json, version_of, write_json
from lpt_fairseq.runs.layout import WrittenByRuns

FORMAT = 1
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
        self._files: dict[str, list[Any]] = stored.get("files", {})  # by path: its version, then its digest
        self.remembered: dict[str, Any] = stored.get("remembered", {})
        # A stored run may know a large file by a digest of some of its blocks, on which its jobs' keys rest.
        # That digest stands for the first file that is found to have it, and for no other.
        self._sampled: dict[str, str | None] = stored.get("sampled", {})  # the whole file's, by that digest
        for _, _, is_sampled, content in self._files.values():
            if is_sampled is True:
                self._sampled.setdefault(content, None)

    def save(self) -> None:
        record = {"files": self._files, "remembered": self.remembered, "sampled": self._sampled}
        write_json(self.path, {"format": FORMAT, **record})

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
        return {str(file): self._file_digest(file) for file in files}

    def _file_digest(self, file: Path) -> str:
        version = version_of(file)
        *known_version, content = self._files.get(str(file), [None])
        if known_version != version:
            content = self._as_known(file, file_digest(file))
            self._files[str(file)] = [*version, content]
        return content

    def _as_known(self, file: Path, whole: str) -> str:
        if self._sampled and file.stat().st_size > SAMPLES * SAMPLE_BYTES:
            sampled = _sample_digest(file)
            if sampled in self._sampled and self._sampled[sampled] in (None, whole):
                self._sampled[sampled] = whole
                return sampled
        return whole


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
