"""The job that mends a step, by moving its weights a share of the way back to the model before it."""

from bisect import bisect_left
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lpt_fairseq.evaluation.intervals import CHOOSING
from lpt_fairseq.files import remove
from lpt_fairseq.jobs.base import Job, JobSet, Phase, input_job, setting
from lpt_fairseq.jobs.components import UsesComponents
from lpt_fairseq.jobs.evaluate import Evaluate
from lpt_fairseq.jobs.folder import JobFolder, Outcome, folder_here, size_of
from lpt_fairseq.jobs.measures_model import MeasuresModel
from lpt_fairseq.jobs.outputs import check_weights
from lpt_fairseq.jobs.own_sample import MeasureDrift
from lpt_fairseq.jobs.runs_model import RunsModel
from lpt_fairseq.jobs.score import Score

SHARES = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.8, 0.9)
_SCORING_KINDS = {kind.kind: kind for kind in (Score, Evaluate, MeasureDrift)}


class Target(NamedTuple):
    """What one metric must come to, on the half of its items that is for choosing."""

    scorer: str  # the job that measured it of the trained model
    data: str
    metric: str
    value: float
    higher_is_better: bool
    is_halved: bool = True  # or else all of its items count


@dataclass(frozen=True, kw_only=True)
class MoveBack(RunsModel, UsesComponents):
    """It takes the least share that meets all targets, or else the largest."""

    kind = "move_back"
    phase = Phase.PRETRAINING
    slurm_group = "score"
    modules = ("lpt_fairseq.evaluation.loss", "lpt_fairseq.evaluation.drift")

    targets: list[list[Any]] = setting()  # each a `Target`
    adaptations: list[str] = setting([])  # with which the step was trained
    model: str = input_job()
    previous: str = input_job()
    scorers: list[str] = input_job()

    @property
    def starting_model(self) -> str:
        return self.model

    def check_output(self, folder: JobFolder, reader: Job) -> None:
        check_weights(folder)

    def kept_bytes(self, jobs: JobSet) -> int:
        return jobs.jobs[self.model].kept_bytes(jobs)

    def work(self, folder: JobFolder) -> Outcome:
        self.load_plugins()
        candidate = folder.checkpoints

        def is_enough(share: float) -> bool:
            self._write(share, candidate)
            return all(_is_met(Target(*target), candidate / folder.weights.name) for target in self.targets)

        share = SHARES[bisect_left(SHARES[:-1], True, key=is_enough)]
        remove(candidate)
        self._write(share, folder.model)
        return {"share": share, "needed_bytes": size_of(folder.model)}

    def _write(self, share: float, out: Path) -> None:
        from lpt_fairseq.methods.registry import ADAPTATIONS
        from lpt_fairseq.models.frozen import between
        from lpt_fairseq.models.store import read_checkpoint, read_weights, write_with_weights

        trained = folder_here(self.model).weights
        description, weights = read_checkpoint(trained)
        previous = read_weights(folder_here(self.previous).weights)
        new_weights = {name: weight for name, weight in weights.items() if name not in previous}
        for name in weights.keys() & previous.keys():
            if weights[name].is_floating_point():
                weights[name] = between(weights[name], previous[name], share)

        states = {component: dict(state) for component, state in description.term_states.items()}
        for name in self.adaptations:
            adaptation = ADAPTATIONS[name]
            adaptation.move_back(share, states.get(adaptation.registered_as, {}), new_weights)
        write_with_weights(out, trained, weights | new_weights, states)

    def news(self, result: Outcome) -> list[str]:
        return [f"Moved the step {result['share']:.0%} of the way back."]


def _is_met(target: Target, checkpoint: Path) -> bool:
    record = folder_here(target.scorer).record()
    scorer = _SCORING_KINDS[record["kind"]].from_record(record)
    assert isinstance(scorer, MeasuresModel)
    values = scorer.measure(scorer.opened(checkpoint), target.data)[target.metric]
    value = values.half(CHOOSING).mean if target.is_halved else values.mean
    return value >= target.value if target.higher_is_better else value <= target.value
