"""The job that fine-tunes one model on one labelled set, with one seed."""

from dataclasses import dataclass, replace
from typing import Any

from lpt_fairseq.jobs.base import JobSet, Phase, Progress, setting
from lpt_fairseq.jobs.fairseq_job import FairseqJob
from lpt_fairseq.jobs.fairseq_options import without_no_ops
from lpt_fairseq.jobs.folder import JobFolder, Outcome, folder_here
from lpt_fairseq.jobs.journal import Journal
from lpt_fairseq.tasks.downstream.command import finetune_argv


@dataclass(frozen=True, kw_only=True)
class Finetune(FairseqJob):
    kind = "finetune"
    section_name = "finetune"
    phase = Phase.FINE_TUNING
    slurm_group = "finetune"
    modules = (*FairseqJob.modules, "lpt_fairseq.tasks.downstream.finetune")

    task_kind: str = setting()
    metric: str = setting()
    seed: int = setting()
    keep_weights: bool = setting(False)

    @property
    def scored_on(self) -> list[str]:
        return [self.data]

    def normalised(self) -> "Finetune":
        chosen = {"task": f"lifelong_{self.task_kind}", "criterion": "lifelong_downstream", "arch": self.arch}
        return replace(self, options=without_no_ops(self.options, "finetune", **chosen))

    def _arguments(self) -> dict[str, Any]:
        return {
            "data": folder_here(self.data).data,
            "checkpoint": folder_here(self.model).weights,
            "out": folder_here(self.name).path,
            "kind": self.task_kind,
            "metric": self.metric,
            "seed": self.seed,
            "arch": self.arch,
            "options": self.options | self.bookkeeping_flags(),
        }

    def command(self, jobs: JobSet, ranks: int) -> list[str]:
        return finetune_argv(**self._arguments())

    def kept_bytes(self, jobs: JobSet) -> int:
        return jobs.model_bytes(self) if self.keep_weights else 0

    def work(self, folder: JobFolder) -> Outcome:
        from lpt_fairseq.tasks.downstream.finetune import finetune

        folder.write_command(finetune_argv(**self._arguments()))
        journal = Journal(folder.journal)  # an interrupted job starts again
        chosen = finetune(**self._arguments(), keep_weights=self.keep_weights, listener=journal.add)
        return {
            "scores": chosen["test"],
            "dev": chosen["dev"],
            "epoch": chosen["epoch"],
            "tokens": journal.tokens,
        }

    def progress(self, folder: JobFolder) -> Progress:
        journal = Journal.read(folder.journal)
        if not journal.curve:
            return Progress()
        return Progress(journal.updates, None, f"epoch {len(journal.epochs)}, {journal.loss_and_speed}")
