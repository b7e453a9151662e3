"""The job that writes the replay memory as it is after one step."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from lpt_fairseq.data.memory import Memory, damaged_steps
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.jobs.base import Job, JobSet, Phase, extra, input_job, setting
from lpt_fairseq.jobs.components import UsesComponents, built_with
from lpt_fairseq.jobs.fairseq_options import split_off_bookkeeping
from lpt_fairseq.jobs.folder import JobFolder, Outcome, folder_here, size_of
from lpt_fairseq.jobs.prepare import SHARD_BYTES_PER_TOKEN, Prepare, training_step

LARGE_MEMORY = 0.05  # of a corpus


@dataclass(frozen=True, kw_only=True)
class WriteMemory(UsesComponents):
    """With a policy that runs the trained model, it follows the training. Otherwise it is preparation."""

    kind = "memory"
    modules = ("lpt_fairseq.methods",)
    can_be_remade = True

    size: int = setting()
    length: int = setting()
    seed: int = setting()
    policy: str = setting()
    options: dict[str, Any] = setting({})  # the policy's
    data: str = input_job()
    memory: str | None = input_job(None)  # the previous one
    model: str | None = input_job(None)
    data_bin: str | None = extra(None)

    @property
    def phase(self) -> Phase:
        return Phase.PRETRAINING if self.model else Phase.PREPARATION

    @property
    def slurm_group(self) -> str:
        return "score" if self.model else "prepare"

    @property
    def text_inputs(self) -> list[str]:
        return [self.data]

    @property
    def starting_model(self) -> str | None:
        return self.model

    @property
    def replayed_memory(self) -> str | None:
        return self.memory

    def normalised(self) -> "WriteMemory":
        return replace(self, options=split_off_bookkeeping(self.options)[0])

    def check_output(self, folder: JobFolder, reader: Job) -> None:
        Memory.read(folder.memory)

    def cure_for_damage(self, folder: JobFolder) -> str:
        steps = damaged_steps(folder.memory)
        if not steps:
            return "go on without replay: the text that it was made from is gone"
        command = shlex.join(["lpt", "forget", str(folder.path.parents[1]), "--step", steps[0]])
        return f"give up replaying that step, whose text is gone, with `{command} --keep validation`"

    def warnings(self, jobs: JobSet) -> Iterator[str]:
        corpus = jobs.get(self.data, Prepare)
        share = self.size / corpus.size(jobs).examples(self.length)
        if share > LARGE_MEMORY:
            yield (
                f"the memory could hold about {min(share, 1):.0%} of {corpus.step}, "
                "which flatters replay: the paper's holds 0.3%. See replay.size."
            )

    def kept_bytes(self, jobs: JobSet) -> int:
        return self.size * self.length * SHARD_BYTES_PER_TOKEN

    def work(self, folder: JobFolder) -> Outcome:
        from lpt_fairseq.data.masked_lm import MaskedLM
        from lpt_fairseq.methods.memory_policy import update_memory
        from lpt_fairseq.methods.registry import MEMORY_POLICIES

        self.load_plugins()
        step = training_step(self.data, self.data_bin)
        if self.model:
            from lpt_fairseq.evaluation.model import ScoredModel

            trained = ScoredModel(folder_here(self.model).weights, self.length)
            model, objective = trained.backbone, trained.turn_to(step)
        else:
            model, objective = None, MaskedLM(Vocabulary.read(step.dictionary))
        written = update_memory(
            built_with(MEMORY_POLICIES[self.policy], self.options),
            folder.memory,
            step,
            objective,
            model,
            previous=folder_here(self.memory).memory if self.memory else None,
            length=self.length,
            size=self.size,
            seed=self.seed,
        )
        shares = {name: shard.documents for name, shard in written.shards.items()}
        return {"shares": shares, "needed_bytes": size_of(folder.memory)}
