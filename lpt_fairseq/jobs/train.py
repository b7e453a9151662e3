"""The job that trains one method on one time step."""

import gc
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lpt_fairseq.data.examples import count_examples
from lpt_fairseq.data.memory import Memory
from lpt_fairseq.data.replay import total_updates
from lpt_fairseq.data.stream import Step
from lpt_fairseq.errors import LptError, OutOfMemory
from lpt_fairseq.files import USER_DIR, remove
from lpt_fairseq.flags import as_flags
from lpt_fairseq.jobs.base import Job, JobSet, Phase, Progress, extra, input_job, setting
from lpt_fairseq.jobs.components import UsesComponents
from lpt_fairseq.jobs.fairseq_job import FairseqJob, clock
from lpt_fairseq.jobs.fairseq_options import Options, without_no_ops
from lpt_fairseq.jobs.folder import JobFolder, Outcome, folder_here, size_of
from lpt_fairseq.jobs.inherit import Inherit
from lpt_fairseq.jobs.journal import Journal
from lpt_fairseq.jobs.length import LengthRule, rate_share
from lpt_fairseq.jobs.outputs import check_weights
from lpt_fairseq.jobs.own_sample import rate_by_tolerance
from lpt_fairseq.jobs.prepare import CorpusSize, Prepare, training_step
from lpt_fairseq.jobs.saving import Footprint, Saving
from lpt_fairseq.models.shape import FLOAT, Shape

if TYPE_CHECKING:
    from lpt_fairseq.methods.component import TrainingComponent

MANY_EPOCHS = 10


@dataclass(frozen=True, kw_only=True)
class Train(FairseqJob, UsesComponents):
    """Its key also has the inherited `options`, `model`, `data`, `source_digests` and `versions`."""

    kind = "train"
    section_name = "train"
    phase = Phase.PRETRAINING
    slurm_group = "train"
    uses_ranks = True

    step: str = setting()
    updates: int | None = setting(None)  # on the step's own text
    # Where those are not known beforehand: one pass, or else the `LengthRule` of these three.
    few_updates: int | None = setting(None)
    most_passes: int | None = setting(None)
    smallest_batch: int | None = setting(None)
    warm_up_share: float | None = setting(None)
    # For `rate_by_tolerance`. A model that has no tolerance takes the rate in `options`.
    lr_per_tolerance: float | None = setting(None)
    short_step: int | None = setting(None)
    repeats_power: float | None = setting(None)  # the rate falls as this power of the passes
    small_batch: int | None = setting(None)  # where the batch may yet be made smaller
    loss_terms: dict[str, float] = setting({})
    adapter: bool = setting(False)
    adaptations: list[str] = setting([])  # beside those that an option switches on
    teacher: str | None = input_job(None)
    original: str | None = input_job(None)  # the starting model, whose output is kept
    sample: str | None = input_job(None)  # that it has written
    data_bin: str | None = extra(None)

    is_low_rank_for_memory: bool = setting(False)  # the plan has added `lora`, since all weights didn't fit
    # How it fits its machine: `micro_batch`, `memory_bytes`, `way` and `reason`.
    fit: dict[str, Any] = extra({})

    memory: str | None = input_job(None)
    replay_every: int | None = setting(None)
    replay_share: float | None = setting(None)

    # Joint training reads the earlier corpora too.
    mixed: list[str] = input_job([])
    mixed_updates: list[int] = setting([])
    mixed_bins: list[dict[str, str] | None] = extra([])  # for each that is a data-bin, its part of --mix-with

    @property
    def text_inputs(self) -> list[str]:
        return [self.data, *self.mixed]

    @property
    def replayed_memory(self) -> str | None:
        return self.memory

    @property
    def task(self) -> str:
        return "lifelong_clm" if self.is_decoder else "lifelong_mlm"

    def normalised(self) -> "Train":
        chosen = {"task": self.task, "criterion": self.task, "arch": self.arch}
        return replace(self, options=without_no_ops(self.options, "train", **chosen))

    def with_its_rate(self, run: Path, updates: int) -> "Train":
        """The same job with the rate in its `options`, once that has been measured."""
        if not (self.sample and self.lr_per_tolerance and self.short_step):
            return self
        rate = rate_by_tolerance(JobFolder(run, self.sample), self.lr_per_tolerance, updates, self.short_step)
        return replace(self, options=self.options | {"lr": rate}) if rate else self

    @property
    def components(self) -> list[type["TrainingComponent"]]:
        """Its terms, and the adaptations that no option switches on."""
        from lpt_fairseq.methods.registry import ADAPTATIONS, TERMS

        return [*(TERMS[name] for name in self.loss_terms), *(ADAPTATIONS[name] for name in self.adaptations)]

    @property
    def is_low_rank(self) -> bool:
        from lpt_fairseq.methods.registry import ADAPTATIONS

        return any(ADAPTATIONS[name].trains_low_rank for name in self.adaptations)

    @property
    def rewrites_weights(self) -> bool:
        return not self.is_low_rank

    # Batches and updates

    @property
    def whole_batch(self) -> int:
        return self.options["global_batch_size"]

    def split_batch(self, ranks: int) -> tuple[int, int]:
        """The micro-batch and update_freq with which so many ranks make up the whole batch."""
        if self.whole_batch % ranks:
            raise LptError(
                f"A batch of {self.whole_batch} can't be split over {ranks} ranks. "
                "Change train.global_batch_size."
            )
        per_rank = self.whole_batch // ranks
        largest = min(self.options["batch_size"], per_rank, self.fit.get("micro_batch", per_rank))
        micro_batch = max(size for size in range(1, largest + 1) if per_rank % size == 0)
        return micro_batch, per_rank // micro_batch

    @property
    def compares_examples(self) -> bool:
        """Whether the micro-batch's size is part of the method."""
        from lpt_fairseq.methods.registry import TERMS

        return any(TERMS[name].compares_examples for name in self.loss_terms)

    def _with_micro_batch(self, largest: int | None) -> "Train":
        if largest is None:
            return self
        return replace(self, options=self.options | {"batch_size": largest})

    def for_corpus(self, examples: int, tokens: int) -> "Train":
        """The same job with its updates and its batch settled."""
        if self.updates:
            return self
        rule = LengthRule(self.few_updates or 0, self.most_passes or 1, self.smallest_batch)
        batch = self.whole_batch if self.compares_examples else rule.batch(examples, self.whole_batch)
        updates = rule.updates(examples, batch)
        job = replace(self, updates=updates)
        if batch < self.whole_batch:
            job = replace(job, options=job.options | {"batch_size": batch, "global_batch_size": batch})
        if not self.lr_per_tolerance:
            return job
        share = (updates * batch / examples) ** -(self.repeats_power or 0)
        if self.small_batch:
            share *= rate_share(batch * tokens / examples, self.small_batch)
        return replace(job, lr_per_tolerance=self.lr_per_tolerance * share)

    def all_updates(self, stream_updates: int) -> int:
        """With those on the memory, and in joint training on the earlier corpora."""
        on_corpora = stream_updates + sum(self.mixed_updates)
        return total_updates(on_corpora, self.replay_every or 0, self.replay_share or 0)

    # The command

    def argv(self, stream_updates: int, ranks: int, examples: str | None = None) -> list[str]:
        """`examples` says how a data-bin is cut."""
        total = self.all_updates(stream_updates)
        options = {key: value for key, value in self.options.items() if key != "global_batch_size"}
        options["batch_size"], options["update_freq"] = self.split_batch(ranks)
        if self.warm_up_share:
            options["warmup_updates"] = int(self.warm_up_share * stream_updates)
        flags = {
            "user_dir": USER_DIR,
            "task": self.task,
            "time_step": self.step,
            "examples": examples,
            "arch": self.arch,
            "finetune_from_model": folder_here(self.model).weights,
            "adapter": self.step if self.adapter else None,
            "adaptations": ",".join(self.adaptations) or None,
            "criterion": self.task,
            "loss_terms": ",".join(f"{name}={weight}" for name, weight in self.loss_terms.items()) or None,
            "plugins": ":".join(self.plugins) or None,
            "teacher": folder_here(self.teacher).weights if self.teacher else None,
            "original_model": folder_here(self.original).weights if self.original else None,
            "own_sample": folder_here(self.sample).sample if self.sample and self.original else None,
            "replay_memory": folder_here(self.memory).memory if self.memory else None,
            "replay_every": self.replay_every,
            "replay_share": self.replay_share,
            "mix_with": self._mixture(stream_updates),
            **options,
            "total_num_update": total if options["lr_scheduler"] == "polynomial_decay" else None,
            "max_update": total,
            "distributed_world_size": 1 if ranks == 1 else None,
            "save_dir": folder_here(self.name).checkpoints,
            **self.saving.flags(total, self.is_low_rank),
            "disable_validation": True,
            "log_format": "json",
            "log_interval": min(20, max(1, total // 50)),
            **self.bookkeeping_flags(),
        }
        return [self.data_bin or str(folder_here(self.data).stream), *as_flags(flags)]

    def _mixture(self, stream_updates: int) -> str | None:
        """Each earlier corpus gets as many examples as its own step had."""
        total = stream_updates + sum(self.mixed_updates)
        entries = []
        for name, updates, data_bin in zip(self.mixed, self.mixed_updates, self.mixed_bins, strict=True):
            corpus = data_bin or {"data": str(folder_here(name).stream)}
            entries.append({**corpus, "share": updates / total})
        return json.dumps(entries) if entries else None

    @property
    def saving(self) -> Saving:
        return Saving(self.bookkeeping)

    # Before any work

    def command(self, jobs: JobSet, ranks: int) -> list[str]:
        job, examples = self.as_expected(jobs), jobs.get(self.data, Prepare).data_bin_examples
        updates = job.expected_updates(jobs)
        return job.with_its_rate(jobs.run, updates).argv(updates, ranks, examples)

    def options_needing_parser(self) -> Options:
        options = super().options_needing_parser()
        if options or self.plugins:  # they may not suit its components, which the parser's check builds
            return options | self.options | {"components": [*self.loss_terms, *self.adaptations]}
        return {}

    def check(self, ranks: int) -> None:
        micro_batch, _ = self.split_batch(ranks)
        asked = self.options["batch_size"]
        if micro_batch != asked and self.compares_examples:
            raise LptError(
                f"{self.label} compares the examples of a micro-batch, so train.global_batch_size "
                f"({self.whole_batch}) must be a multiple of train.batch_size ({asked}) times the ranks "
                f"({ranks})."
            )

    def check_output(self, folder: JobFolder, reader: Job) -> None:
        check_weights(folder)

    def cure_for_deleted_text(self, corpus_job: str) -> str:
        if corpus_job in self.mixed:
            return "Take joint training out of `methods`."
        return super().cure_for_deleted_text(corpus_job)

    def warnings(self, jobs: JobSet) -> Iterator[str]:
        if self.epochs(jobs) > MANY_EPOCHS:
            yield (
                f"{self.step} is read about {self.epochs(jobs):,.0f} times, so the model may "
                "learn it by heart. Lower its `updates`."
            )
        for term in self._terms_without_a_state(jobs):
            yield f"continue_from was trained without {term}, so it won't protect the earlier steps."

    def _terms_without_a_state(self, jobs: JobSet) -> list[str]:
        """In a continued run's first step: those that need a state which the earlier run didn't gather."""
        from lpt_fairseq.methods.registry import ADAPTATIONS, TERMS

        start = jobs.jobs[self.model]
        if not (isinstance(start, Inherit) and start.original.done):
            return []
        settings = start.original.record()["settings"]
        gathered = [*settings.get("loss_terms", {}), *settings.get("adaptations", [])]
        needing = [name for name in self.loss_terms if TERMS[name].idle_in_first_step]
        needing += [name for name in self.adaptations if ADAPTATIONS[name].takes_protect]
        return [name for name in needing if name not in gathered]

    # Its size

    def corpus_size(self, jobs: JobSet) -> CorpusSize:
        return jobs.get(self.data, Prepare).size(jobs)

    def examples(self, jobs: JobSet) -> int:
        return jobs.get(self.data, Prepare).example_count(jobs, self.options["tokens_per_sample"])

    def as_expected(self, jobs: JobSet) -> "Train":
        return self.for_corpus(self.examples(jobs), self.corpus_size(jobs).tokens)

    def expected_updates(self, jobs: JobSet) -> int:
        """The updates on the step's own text."""
        return self.as_expected(jobs).updates or 0

    def epochs(self, jobs: JobSet) -> float:
        job = self.as_expected(jobs)
        return (job.updates or 0) * job.whole_batch / self.examples(jobs)

    def tokens(self, jobs: JobSet) -> int:
        updates = self.expected_updates(jobs)
        with_replay = self.all_updates(updates) / updates
        return round(self.corpus_size(jobs).tokens * self.epochs(jobs) * with_replay)

    def footprint(self, shape: Shape) -> Footprint:
        states = sum(component.state_bytes(shape) for component in self.components)
        if self.is_low_rank:
            return Footprint(FLOAT * shape.low_rank * self.options["lora_rank"], shape.float_bytes, states)
        return Footprint(shape.float_bytes, 0, states)

    @property
    def memory_bytes(self) -> int:
        return self.fit.get("memory_bytes", 0)

    def kept_bytes(self, jobs: JobSet) -> int:
        shape = jobs.shape(self)
        if shape is None:
            return 0
        return self.saving.kept_bytes(self.footprint(shape), self.all_updates(self.expected_updates(jobs)))

    def temporary_bytes(self, jobs: JobSet) -> int:
        shape = jobs.shape(self)
        return self.saving.temporary_bytes(self.footprint(shape)) if shape else 0

    # Its work

    def work(self, folder: JobFolder) -> Outcome:
        """Runs on every rank. The first then keeps the weights and drops the rest."""
        from lpt_fairseq.models.allocator import return_freed_memory
        from lpt_fairseq.models.store import read_checkpoint, write_model_folder

        if self.memory and not Memory.read(folder_here(self.memory).memory):
            # `lpt forget` has left nothing to replay, and the stream must not get the replay's updates.
            return replace(self, memory=None, replay_every=None, replay_share=None).work(folder)

        self.load_plugins()
        step, updates = training_step(self.data, self.data_bin), self.updates
        if not updates:
            examples = count_examples(step, self.options["tokens_per_sample"])
            return self.for_corpus(examples, sum(shard.tokens for shard in step.train)).work(folder)

        is_first_rank = os.environ.get("RANK", "0") == "0"
        if not folder.model.exists():  # or else the last attempt was stopped while clearing up
            self._train(folder, updates, step.examples if self.data_bin else None, is_first_rank)
            if is_first_rank:
                gc.collect()  # the trainer's tensors
                return_freed_memory()
                description, weights = read_checkpoint(folder.checkpoints / "checkpoint_last.pt")
                write_model_folder(folder.model, description, weights, parent=folder_here(self.model).weights)
        if not is_first_rank:
            return {}
        if not self.saving.keeps_checkpoints:
            remove(folder.checkpoints)
        journal = Journal.read(folder.journal)
        return {
            "updates": updates,
            "options": self.with_its_rate(Path(), updates).options,
            "tokens": journal.tokens or self._estimated_tokens(step, updates),
            "device": journal.device,
            "curve": journal.curve,
            "unchanged": _is_unchanged(folder_here(self.model).weights, folder.weights),
            "needed_bytes": size_of(folder.model),
        }

    def _estimated_tokens(self, step: Step, updates: int) -> int:
        """For a job that made its last update without a journal."""
        passes = (
            self.all_updates(updates)
            * self.whole_batch
            / count_examples(step, self.options["tokens_per_sample"])
        )
        return round(passes * sum(shard.tokens for shard in step.train))

    def _train(self, folder: JobFolder, updates: int, examples: str | None, is_first_rank: bool) -> None:
        """Where memory runs out, go on from the last checkpoint with half the micro-batch."""
        from lpt_fairseq.tasks.training import train

        ranks = int(os.environ.get("WORLD_SIZE", "1"))
        journal = replace(Journal.read(folder.journal), total_updates=self.all_updates(updates))
        while True:
            if largest := folder.largest_micro_batch():
                print(f"Memory ran out, so a micro-batch has at most {largest} examples (see fit.json).")
            fitted = self.with_its_rate(Path(), updates)._with_micro_batch(largest)
            argv = fitted.argv(updates, ranks, examples)
            if is_first_rank:
                folder.write_command(argv)
            try:
                return train(argv, journal.add)
            except OutOfMemory:
                half = fitted.split_batch(ranks)[0] // 2
                if not half or self.compares_examples:
                    folder.forget_largest_micro_batch()  # the next attempt may get a larger device
                    raise
            folder.note_largest_micro_batch(half)
            if ranks > 1:  # the others are waiting for this one's gradients
                raise LptError(
                    f"A device ran out of memory. Run it again: it will take {half} examples at a time."
                )
            gc.collect()  # the failed attempt's tensors

    def progress(self, folder: JobFolder) -> Progress:
        journal = Journal.read(folder.journal)
        done, total = journal.updates, journal.total_updates
        if not journal.curve or total is None:
            return Progress()
        words = f"{done}/{total}, {journal.loss_and_speed}"
        if journal.updates_per_second:
            words += f", {clock((total - done) / journal.updates_per_second)} left"
        return Progress(done, total, words)

    def result_warnings(self, folder: JobFolder) -> list[str]:
        if folder.result()["unchanged"]:
            return [f"{self.label} changed no weight. Check train.lr and the step's updates."]
        return []


def _is_unchanged(start: Path, end: Path) -> bool:
    """Whether training left the model as it was."""
    from lpt_fairseq.models.store import read_weights

    before, after = read_weights(start), read_weights(end)
    for name, weight in after.items():
        if name in before and not weight.equal(before[name].to(weight.dtype)):
            return False
        if name not in before and ".up." in name and weight.any():  # until then, a new adapter does nothing
            return False
    return True
