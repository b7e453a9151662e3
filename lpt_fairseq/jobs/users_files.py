"""A job that reads files from outside the run."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import digest
from lpt_fairseq.jobs.base import Job, extra

R = TypeVar("R", bound="ReadsUsersFiles")


@dataclass(frozen=True, kw_only=True)
class ReadsUsersFiles(Job):
    where: str | None = extra(None)  # the experiment's key that names them
    files: list[str] = extra([])  # none once the user has deleted them
    stamp: str | None = extra(None)

    @property
    def users_files(self) -> list[str]:
        return self.files

    def without_files(self: R) -> R:
        return replace(self, files=[])

    @property
    def is_a_steps_text(self) -> bool:
        return (self.where or "").startswith("stream.")

    def check(self, ranks: int) -> None:
        if self.where and not self.files:
            raise LptError(
                f"{self.where}: its files are gone, and the job `{self.label}` was not done with "
                "these settings. Restore the files, or the earlier settings."
            )

    def check_unchanged(self) -> None:
        """A job may wait for days between being planned and reading its files."""
        if self.stamp and stamp(self.files) != self.stamp:
            raise LptError(f"The files of {self.where} changed after this was planned. Run it again.")


def stamp(files: Iterable[str]) -> str:
    """Changes when a file does."""
    return digest([(status.st_size, status.st_mtime_ns) for status in map(os.stat, files)])
