"""What the jobs that score a model have in common."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lpt_fairseq.evaluation.intervals import Values
from lpt_fairseq.jobs.base import Phase, input_job
from lpt_fairseq.jobs.folder import JobFolder, folder_here
from lpt_fairseq.jobs.runs_model import RunsModel

if TYPE_CHECKING:
    from lpt_fairseq.evaluation.model import ScoredModel


@dataclass(frozen=True, kw_only=True)
class MeasuresModel(RunsModel):
    phase = Phase.PRETRAINING
    slurm_group = "score"
    failure_is_tolerated = True

    model: str = input_job()

    @property
    def starting_model(self) -> str:
        return self.model

    def opened(self, checkpoint: Path | None = None) -> "ScoredModel":
        """Its own model, or another that is to be measured in the same way."""
        from lpt_fairseq.evaluation.model import ScoredModel

        return ScoredModel(checkpoint or folder_here(self.model).weights)

    def measure(self, model: "ScoredModel", data: str) -> dict[str, Values]:
        """On one of its sets, by metric."""
        raise NotImplementedError

    def values_file(self, folder: JobFolder, data: str, metric: str) -> Path:
        return folder.path / f"values-{metric}.npy"

    def measure_and_keep(self, model: "ScoredModel", data: str, folder: JobFolder) -> dict[str, float]:
        """Store the value of each item, and return the means."""
        measured = self.measure(model, data)
        for metric, values in measured.items():
            values.save(self.values_file(folder, data, metric))
        return {metric: values.mean for metric, values in measured.items()}
