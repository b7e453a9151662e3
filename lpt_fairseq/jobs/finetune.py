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
    modules = (*FairseqJob.modules, "lpt_fairseq.evaluation.finetuning")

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

    def _settings(self) -> dict[str, Any]:
        return {
            "out": folder_here(self.name).path,
            "kind": self.task_kind,
            "metric": self.metric,
            "seed": self.seed,
            "arch": self.arch,
            "options": self.options | self.bookkeeping_flags(),
        }

    def _argv(self) -> list[str]:
        return finetune_argv(folder_here(self.data).data, folder_here(self.model).weights, **self._settings())

    def command(self, jobs: JobSet, ranks: int) -> list[str]:
        return self._argv()

    def kept_bytes(self, jobs: JobSet) -> int:
        return jobs.model_bytes(self) if self.keep_weights else 0

    def work(self, folder: JobFolder) -> Outcome:
        from lpt_fairseq.evaluation.finetuning import FineTuning
        from lpt_fairseq.evaluation.model import ScoredModel

        folder.write_command(self._argv())
        journal = Journal(folder.journal)  # an interrupted job starts again
        evaluator = FineTuning(**self._settings(), keep_weights=self.keep_weights, listener=journal.add)
        measured = evaluator.measure(
            ScoredModel(folder_here(self.model).weights), folder_here(self.data).data
        )
        return {
            "scores": {metric: values.mean for metric, values in measured.items()},
            "dev": evaluator.chosen["dev"],
            "epoch": evaluator.chosen["epoch"],
            "tokens": journal.tokens,
        }

    def progress(self, folder: JobFolder) -> Progress:
        journal = Journal.read(folder.journal)
        if not journal.curve:
            return Progress()
        return Progress(journal.updates, None, f"epoch {len(journal.epochs)}, {journal.loss_and_speed}")
