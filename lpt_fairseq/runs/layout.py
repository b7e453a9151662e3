"""Which files in a run's folder are the run's own. A user may keep others beside them."""

import os
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

from lpt_fairseq.runs.locking import LOCK, UPDATE_LOCK
from lpt_fairseq.runs.plan import is_run

WRITTEN = (
    *(
        "jobs",
        "workers",
        "slurm",
        "plots",
        "plans",
        "plan.json",
        "sources.json",
        "updates.json",
        "summary.json",
    ),
    *("results.csv", "costs.csv", "curves.csv", "report.*"),
)


def has_been_run(folder: Path) -> bool:
    return is_run(folder) or any((folder / lock).exists() for lock in (LOCK, UPDATE_LOCK))


class WrittenByRuns:
    """`file in WrittenByRuns()`, for any run that the file is in."""

    def __init__(self) -> None:
        self._has_been_run = cache(has_been_run)

    def __contains__(self, file: Path) -> bool:
        file = Path(os.path.abspath(file))
        return any(
            any(fnmatch(path.name, name) for name in WRITTEN) and self._has_been_run(path.parent)
            for path in (file, *file.parents)
        )
