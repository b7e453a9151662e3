"""The job that measures what a method must keep of the starting model."""

from dataclasses import dataclass, replace
from typing import Any

from lpt_fairseq.data.stream import Step
from lpt_fairseq.jobs.base import Job, JobSet, Phase, extra, input_job, setting
from lpt_fairseq.jobs.components import UsesComponents, built_with
from lpt_fairseq.jobs.fairseq_options import split_off_bookkeeping
from lpt_fairseq.jobs.folder import JobFolder, Outcome, folder_here
from lpt_fairseq.jobs.outputs import check_weights
from lpt_fairseq.jobs.prepare import training_step
from lpt_fairseq.jobs.runs_model import RunsModel


@dataclass(frozen=True, kw_only=True)
class Protect(RunsModel, UsesComponents):
    """Its output is the same model, with the adaptations' states."""

    kind = "protect"
    phase = Phase.PRETRAINING
    slurm_group = "score"
    modules = ("lpt_fairseq.tasks.protecting",)

    adaptations: list[str] = setting()
    options: dict[str, Any] = setting({})  # theirs
    length: int = setting()
    model: str = input_job()
    # The text: a corpus, or the starting model's own sample. With neither, this model writes one.
    data: str | None = input_job(None)
    sample: str | None = input_job(None)
    data_bin: str | None = extra(None)

    @property
    def text_inputs(self) -> list[str]:
        return [self.data] if self.data else []

    @property
    def starting_model(self) -> str:
        return self.model

    def normalised(self) -> "Protect":
        return replace(self, options=split_off_bookkeeping(self.options)[0])

    def check_output(self, folder: JobFolder, reader: Job) -> None:
        check_weights(folder)

    def kept_bytes(self, jobs: JobSet) -> int:
        """Its weights are a link to the model's."""
        from lpt_fairseq.methods.registry import ADAPTATIONS

        shape = jobs.shape(self)
        return sum(ADAPTATIONS[name].state_bytes(shape) for name in self.adaptations) if shape else 0

    def work(self, folder: JobFolder) -> Outcome:
        from lpt_fairseq.data.own_sample import OwnSample
        from lpt_fairseq.methods.registry import ADAPTATIONS
        from lpt_fairseq.tasks.protecting import protect

        self.load_plugins()
        adaptations = [built_with(ADAPTATIONS[name], self.options) for name in self.adaptations]
        text: Step | OwnSample | None = None
        if self.data:
            text = training_step(self.data, self.data_bin)
        elif self.sample:
            text = OwnSample.load(folder_here(self.sample).sample)
        protect(folder_here(self.model).weights, adaptations, text, self.length, folder.model)
        return {}
