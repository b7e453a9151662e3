"""What pretraining and fine-tuning share: both are one call of fairseq-train."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from lpt_fairseq.jobs.base import extra, input_job, setting
from lpt_fairseq.jobs.fairseq_options import Options, SectionName, needing_parser
from lpt_fairseq.jobs.folder import Outcome
from lpt_fairseq.jobs.runs_model import RunsModel


@dataclass(frozen=True, kw_only=True)
class FairseqJob(RunsModel):
    section_name: ClassVar[SectionName]  # of the experiment file
    modules: ClassVar[tuple[str, ...]] = ("lpt_fairseq.plugin", "lpt_fairseq.tasks.training")

    options: Options = setting({})  # fairseq's, less those at the run's defaults
    bookkeeping: Options = extra({})  # those that change no result
    model: str = input_job()
    data: str = input_job()

    @property
    def arch(self) -> str:
        return "lifelong_model" if self.in_transformers else "lifelong_roberta"

    @property
    def starting_model(self) -> str:
        return self.model

    def options_needing_parser(self) -> Options:
        return needing_parser(self.options | self.bookkeeping, self.section_name)

    def bookkeeping_flags(self) -> Options:
        flags = {key: value for key, value in self.bookkeeping.items() if key != "keep_checkpoints"}
        if flags.get("tensorboard_logdir"):
            flags["tensorboard_logdir"] = str(Path(str(flags["tensorboard_logdir"])).expanduser() / self.name)
        return flags

    def news(self, result: Outcome) -> list[str]:
        scores = "".join(f", {metric} {value:.1f}" for metric, value in result.get("scores", {}).items())
        return [f"done: {self.label} in {clock(result['seconds'])}{scores}"]


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
