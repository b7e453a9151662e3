"""The job by which `continue_from` takes over another run's outputs."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from lpt_fairseq.data.memory import Memory
from lpt_fairseq.files import link_or_copy, replacing
from lpt_fairseq.jobs.base import Job, JobSet, extra, setting
from lpt_fairseq.jobs.folder import JobFolder, Outcome, size_of
from lpt_fairseq.jobs.outputs import check_validation_set, check_weights
from lpt_fairseq.jobs.users_files import ReadsUsersFiles
from lpt_fairseq.models.io.traits import shape_of
from lpt_fairseq.models.shape import Shape


@dataclass(frozen=True, kw_only=True)
class Inherit(ReadsUsersFiles):
    """Copies one job's model, memory or validation set, but not its training shards or held-out text."""

    kind = "inherit"

    original_key: str = setting()
    path: str = extra()  # the original's folder

    @property
    def original(self) -> JobFolder:
        return JobFolder.at(Path(self.path))

    @property
    def parent_run(self) -> Path:
        return Path(self.path).parents[1]

    @property
    def users_files(self) -> list[str]:
        return []  # they are the other run's

    def forgotten_parts(self, folder: JobFolder) -> list[str]:
        return folder.forgotten if folder.done else self.original.forgotten

    def check_output(self, folder: JobFolder, reader: Job) -> None:
        if folder.model.exists() and not reader.prepares:  # preparation reads only its tokenizer
            check_weights(folder)
        if folder.memory.exists():
            Memory.read(folder.memory)
        if self.name in reader.scored_on:
            check_validation_set(folder)

    def shape(self, jobs: JobSet) -> Shape | None:
        own = jobs.folder(self.name)
        return shape_of(own.model if own.done else self.original.model)

    def width(self, jobs: JobSet) -> int:
        from lpt_fairseq.models.store import read_description

        return 0 if jobs.folder(self.name).done else read_description(self.original.weights).sizes.width

    def work(self, folder: JobFolder) -> Outcome:
        unneeded = shutil.ignore_patterns("train*.bin", "train*.idx", "holdout.jsonl*", ".*")
        for output in (folder.model, folder.memory, folder.stream):
            source = self.original.path / output.name
            if source.exists():
                with replacing(output) as partial:
                    shutil.copytree(source, partial, ignore=unneeded, copy_function=link_or_copy)
        if self.original.forgotten:
            folder.mark_forgotten(self.original.forgotten)
        return {"needed_bytes": size_of(folder.model)}
