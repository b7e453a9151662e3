"""The jobs of the starting model's own sample: one has it written, and one measures a model's drift on it."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lpt_fairseq.errors import LptError
from lpt_fairseq.evaluation.intervals import Values
from lpt_fairseq.files import read_json, remove, write_json
from lpt_fairseq.jobs.base import Job, Phase, Progress, input_job, setting
from lpt_fairseq.jobs.folder import FORMAT, JobFolder, Outcome, folder_here
from lpt_fairseq.jobs.measures_model import MeasuresModel
from lpt_fairseq.jobs.runs_model import RunsModel

if TYPE_CHECKING:
    from lpt_fairseq.evaluation.model import ScoredModel

WRITES_NOISE = (
    "The starting model writes only noise, as random weights do, so that can't protect or judge it."
)


@dataclass(frozen=True, kw_only=True)
class WriteSample(RunsModel):
    """It also measures the model's tolerance, on that sample."""

    kind = "write"
    phase = Phase.PRETRAINING
    slurm_group = "score"
    modules = ("lpt_fairseq.models.writing", "lpt_fairseq.evaluation.model")

    length: int = setting()
    protecting: int = setting()  # examples
    judging: int = setting()
    model: str = input_job()

    @property
    def starting_model(self) -> str:
        return self.model

    @property
    def can_be_remade(self) -> bool:
        return True

    def check_output(self, folder: JobFolder, reader: Job) -> None:
        read_json(folder.sample, FORMAT)

    def work(self, folder: JobFolder) -> Outcome:
        from lpt_fairseq.evaluation.model import ScoredModel
        from lpt_fairseq.evaluation.tolerance import tolerance
        from lpt_fairseq.models.writing import write_sample

        def note(examples: int) -> None:
            write_json(folder.progress, {"format": FORMAT, "examples": examples})

        model = ScoredModel(folder_here(self.model).weights, self.length).backbone
        sample = write_sample(model, self.length, self.protecting, self.judging, on_progress=note)
        sample.save(folder.sample)
        remove(folder.progress)
        return {"tolerance": tolerance(model, sample) if sample.protecting else None}

    def progress(self, folder: JobFolder) -> Progress:
        total = self.protecting + self.judging
        try:
            written = read_json(folder.progress, FORMAT)["examples"]
        except LptError:  # it has just begun, or just ended
            written = 0
        return Progress(written, total, f"{written}/{total} examples")

    def news(self, result: Outcome) -> list[str]:
        return [WRITES_NOISE] if result["tolerance"] is None else []


def rate_by_tolerance(sample: JobFolder, times: float, updates: int, short_step: int) -> float | None:
    """None until the sample is written, and for a model that writes only noise.

    A step of under `short_step` updates takes less, since it has too few to undo what its first ones upset.
    """
    measured = sample.result()["tolerance"] if sample.done else None
    if measured is None:
        return None
    rate = times * measured * math.sqrt(min(1, updates / short_step))
    return float(f"{rate:.1e}")


@dataclass(frozen=True, kw_only=True)
class MeasureDrift(MeasuresModel):
    kind = "measure_drift"
    modules = ("lpt_fairseq.evaluation.drift",)

    original: str = input_job()
    sample: str = input_job()

    def measure(self, model: "ScoredModel", data: str) -> dict[str, Values]:
        from lpt_fairseq.data.own_sample import OwnSample
        from lpt_fairseq.evaluation.drift import Drift
        from lpt_fairseq.evaluation.model import ScoredModel

        sample = OwnSample.load(folder_here(data).sample)
        if not sample.judging:
            return {}
        return Drift(ScoredModel(folder_here(self.original).weights), sample).measure(model, sample.judging)

    def work(self, folder: JobFolder) -> Outcome:
        return {"scores": self.measure_and_keep(self.opened(), self.sample, folder)}
