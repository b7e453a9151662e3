"""The jobs that make labelled sets to fine-tune on."""

from dataclasses import dataclass, replace
from typing import Any

from lpt_fairseq.corpora.hashtags import BLOCK, LABELS, PER_LABEL, TEST_SIZE, write_hashtag_sets
from lpt_fairseq.corpora.labelled.prepare import prepare_labelled
from lpt_fairseq.corpora.labelled.source import LabelledSource
from lpt_fairseq.corpora.options import HashtagOptions
from lpt_fairseq.data.stream import open_step
from lpt_fairseq.errors import blaming
from lpt_fairseq.files import remove
from lpt_fairseq.jobs.base import Job, extra, input_job, setting
from lpt_fairseq.jobs.folder import JobFolder, Outcome, folder_here
from lpt_fairseq.jobs.users_files import ReadsUsersFiles


@dataclass(frozen=True, kw_only=True)
class ReadLabelledSet(ReadsUsersFiles):
    kind = "labelled"
    runs_in_launcher = True

    content: str = setting()  # the digest of its files
    task_kind: str = setting()
    reading: dict[str, Any] = setting({})  # the other fields of `LabelledSource`
    path: str = extra()

    @property
    def text_that_stays(self) -> str:
        return "the labelled sets that you gave, and their predictions"

    def work(self, folder: JobFolder) -> Outcome:
        with blaming(str(self.where)):
            source = LabelledSource(path=self.path, kind=self.task_kind, **self.reading)
            return {"summary": prepare_labelled(source, folder.data)}

    def news(self, result: Outcome) -> list[str]:
        return [f"{self.where}: {note}" for note in result["summary"]["notes"]]


@dataclass(frozen=True, kw_only=True)
class MakeHashtagSet(Job):
    """From the held-out tweets of one step, or of two."""

    kind = "hashtags"
    copies_text = True

    reading: dict[str, Any] = setting({})  # the fields of `HashtagOptions`
    train: str = input_job()
    test: str = input_job()
    steps: list[str] = input_job([])  # none of which may have trained on its tweets

    @property
    def text_inputs(self) -> list[str]:
        return [self.train, self.test]

    @property
    def text_that_stays(self) -> str:
        return "the hashtags that were the sets' labels"

    def normalised(self) -> "MakeHashtagSet":
        defaults = {"labels": LABELS, "per_label": PER_LABEL, "test_size": TEST_SIZE, "block": list(BLOCK)}
        return replace(
            self, reading={key: value for key, value in self.reading.items() if value != defaults[key]}
        )

    def work(self, folder: JobFolder) -> Outcome:
        train, test, *others = (
            open_step(folder_here(name).stream) for name in [*self.text_inputs, *self.steps]
        )
        splits = folder.path / "hashtags"
        write_hashtag_sets(splits, train, test, HashtagOptions(**self.reading), others)
        summary = prepare_labelled(LabelledSource(path=str(splits), kind="multilabel"), folder.data)
        remove(splits)
        return {"summary": summary}

    def news(self, result: Outcome) -> list[str]:
        return [f"{self.label}: {note}" for note in result["summary"]["notes"]]
