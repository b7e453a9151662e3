"""The jobs of an `evaluate` entry that has a `kind`: one reads its set, and one scores a model on it."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from lpt_fairseq.corpora.source import Source
from lpt_fairseq.corpora.split import FEWEST_DOCUMENTS
from lpt_fairseq.errors import LptError, blaming
from lpt_fairseq.files import read_json, write_json
from lpt_fairseq.jobs.base import Job, Phase, input_job, setting
from lpt_fairseq.jobs.components import UsesComponents, built_with
from lpt_fairseq.jobs.folder import FORMAT, JobFolder, Outcome, folder_here
from lpt_fairseq.jobs.runs_model import RunsModel
from lpt_fairseq.jobs.users_files import ReadsUsersFiles


@dataclass(frozen=True, kw_only=True)
class UsesEvaluator(UsesComponents):
    evaluator: str = setting()

    def evaluator_fields(self) -> dict[str, Any]:
        """For another job that uses the same evaluator."""
        names = {field.name for field in fields(UsesEvaluator)} - {field.name for field in fields(Job)}
        return {name: getattr(self, name) for name in names}

    def built_evaluator(self) -> Any:
        from lpt_fairseq.evaluation.evaluator import evaluator_of  # imports torch

        self.load_plugins()
        return built_with(evaluator_of(self.evaluator), {})


@dataclass(frozen=True, kw_only=True)
class ReadItems(ReadsUsersFiles, UsesEvaluator):
    kind = "items"
    runs_in_launcher = True

    content: str = setting()  # the digest of its files
    reading: dict[str, Any] = setting({})  # the other fields of `Source`

    @property
    def text_that_stays(self) -> str:
        return "the items of the `evaluate` entries that have a kind"

    def check_output(self, folder: JobFolder, reader: Job) -> None:
        read_json(folder.items, FORMAT)

    def work(self, folder: JobFolder) -> Outcome:
        with blaming(str(self.where)):
            items = self.built_evaluator().read(Source(files=tuple(map(Path, self.files)), **self.reading))
            if len(items) < FEWEST_DOCUMENTS:
                raise LptError(
                    f"It takes {FEWEST_DOCUMENTS} items to judge a model, not {len(items)}. Add some."
                )
        write_json(folder.items, {"format": FORMAT, "items": items})
        return {"items": len(items)}


@dataclass(frozen=True, kw_only=True)
class Evaluate(RunsModel, UsesEvaluator):
    kind = "evaluate"
    phase = Phase.PRETRAINING
    slurm_group = "score"
    modules = ("lpt_fairseq.evaluation.model",)
    failure_is_tolerated = True

    model: str = input_job()
    data: str = input_job()

    @property
    def starting_model(self) -> str:
        return self.model

    @property
    def scored_on(self) -> list[str]:
        return [self.data]

    def values_file(self, folder: JobFolder, data: str, metric: str) -> Path:
        return folder.path / f"values-{metric}.npy"

    def work(self, folder: JobFolder) -> Outcome:
        from lpt_fairseq.evaluation.model import ScoredModel

        items = read_json(folder_here(self.data).items, FORMAT)["items"]
        measured = self.built_evaluator().measure(ScoredModel(folder_here(self.model).weights), items)
        for metric, values in measured.items():
            values.save(self.values_file(folder, self.data, metric))
        return {"scores": {metric: values.mean for metric, values in measured.items()}}
