"""The jobs of an `evaluate` entry that has a `kind`: one reads its set, and one scores a model on it."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lpt_fairseq.corpora.source import Source
from lpt_fairseq.corpora.split import FEWEST_DOCUMENTS
from lpt_fairseq.errors import LptError, blaming
from lpt_fairseq.evaluation.intervals import Values
from lpt_fairseq.files import read_json, write_json
from lpt_fairseq.jobs.base import Job, input_job, setting
from lpt_fairseq.jobs.components import UsesComponents, built_with
from lpt_fairseq.jobs.folder import FORMAT, JobFolder, Outcome, folder_here
from lpt_fairseq.jobs.measures_model import MeasuresModel
from lpt_fairseq.jobs.users_files import ReadsUsersFiles

if TYPE_CHECKING:
    from lpt_fairseq.evaluation.model import ScoredModel


@dataclass(frozen=True, kw_only=True)
class UsesEvaluator(UsesComponents):
    evaluator: str = setting()

    def evaluator_fields(self) -> dict[str, Any]:
        """For another job that uses the same evaluator."""
        names = {field.name for field in fields(UsesEvaluator)} - {field.name for field in fields(Job)}
        return {name: getattr(self, name) for name in names}

    def built_evaluator(self) -> Any:
        from lpt_fairseq.evaluation.kinds import evaluator_of  # imports torch

        self.load_plugins()
        return built_with(evaluator_of(self.evaluator), {})


@dataclass(frozen=True, kw_only=True)
class ReadItems(ReadsUsersFiles, UsesEvaluator):
    kind = "items"
    runs_in_launcher = True

    content: str | None = setting(None)  # the digest of its files
    task: str | None = setting(None)  # in their place
    max_items: int | None = setting(None)
    reading: dict[str, Any] = setting({})  # the other fields of `Source`

    @property
    def text_that_stays(self) -> str:
        return "the items of the `evaluate` entries that have a kind"

    def check_output(self, folder: JobFolder, reader: Job) -> None:
        read_json(folder.items, FORMAT)

    def read(self) -> Any:
        source = Source(files=tuple(map(Path, self.files)), **self.reading)
        return self.built_evaluator().read_set(source, self.task, self.max_items)

    def work(self, folder: JobFolder) -> Outcome:
        with blaming(self.where or str(self.task)):
            items = self.read()
            shown = self.built_evaluator().describe(items)
            if len(shown) < FEWEST_DOCUMENTS:
                raise LptError(
                    f"It takes {FEWEST_DOCUMENTS} items to judge a model, not {len(shown)}. Add some."
                )
        write_json(folder.items, {"format": FORMAT, "items": items, "shown": shown})
        return {"items": len(shown)}


def stored_items(folder: JobFolder) -> Any:
    return read_json(folder.items, FORMAT)["items"]


def shown_items(folder: JobFolder) -> list[list[str]]:
    """Each one's prompt and answer."""
    return read_json(folder.items, FORMAT).get("shown", []) if folder.items.exists() else []


@dataclass(frozen=True, kw_only=True)
class Evaluate(MeasuresModel, UsesEvaluator):
    kind = "evaluate"
    modules = ("lpt_fairseq.evaluation.model",)

    data: str = input_job()

    @property
    def scored_on(self) -> list[str]:
        return [self.data]

    def measure(self, model: "ScoredModel", data: str) -> dict[str, Values]:
        return self.built_evaluator().measure(model, stored_items(folder_here(data)))

    def work(self, folder: JobFolder) -> Outcome:
        return {"scores": self.measure_and_keep(self.opened(), self.data, folder)}
