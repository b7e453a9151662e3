"""The `lifelong_mlm` task: masked-LM pretraining on one time step, with replay."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairseq.data.iterators import EpochBatchIterator
from fairseq.distributed.utils import get_global_rank, get_global_world_size

from lpt_fairseq.criterions.lifelong_mlm import LifelongCriterion
from lpt_fairseq.criterions.term import Lesson, Term
from lpt_fairseq.data.loading import MicroBatches, UpdateIterator, ValidationSet
from lpt_fairseq.data.memory import Memory, write_memory
from lpt_fairseq.data.replay import ReplayMix
from lpt_fairseq.data.stream import open_step
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.models.checkpoint import read_checkpoint
from lpt_fairseq.models.description import Description
from lpt_fairseq.models.roberta.model import LifelongRoberta
from lpt_fairseq.tasks.averaging import Averaging
from lpt_fairseq.tasks.base import LifelongTask
from lpt_fairseq.tasks.lifelong_mlm_options import LifelongMLMConfig, check_config, mixed_steps

logger = logging.getLogger(__name__)


class LifelongMLMTask(LifelongTask):
    def __init__(self, cfg: LifelongMLMConfig) -> None:
        check_config(cfg)
        step = open_step(cfg.data, cfg.time_step or None)
        super().__init__(cfg, step.dictionary)
        self.step = replace(step, examples=cfg.examples or step.examples)
        self.length = cfg.tokens_per_sample
        self._course: dict[str, Any] = {}  # what a resumed run must keep
        self._terms: dict[str, Term] = {}
        self._averaging: Averaging | None = None

    def describe(self, description: Description) -> Description:
        if description.head is not None:
            return replace(description, head=None)
        if not self.cfg.adapter or self.cfg.adapter in description.adapters:
            return description
        reduction = description.adapter_reduction if description.adapters else self.cfg.adapter_reduction
        if reduction != self.cfg.adapter_reduction:
            raise LptError(f"The model's adapters are all of one size. Pass --adapter-reduction {reduction}.")
        return replace(
            description, adapters=(*description.adapters, self.cfg.adapter), adapter_reduction=reduction
        )

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        self.model = model = super().build_model(cfg, from_checkpoint)
        if self.length > model.max_positions():
            raise LptError(
                f"The model takes at most {model.max_positions()} tokens. Lower --tokens-per-sample."
            )
        if not isinstance(model, LifelongRoberta):
            if self.cfg.adapter:
                raise LptError("--adapter needs --arch lifelong_roberta.")
        elif self.cfg.adapter and not from_checkpoint:
            model.train_only_adapter(self.cfg.adapter)
        else:
            model.use_adapter(self.step.name)
        return model

    def build_criterion(self, cfg: Any, **options: Any) -> Any:
        criterion = super().build_criterion(cfg, **options)
        if isinstance(criterion, LifelongCriterion) and not isinstance(self.model, LifelongRoberta):
            raise LptError(
                "This criterion needs --arch lifelong_roberta, which loads stock RoBERTa checkpoints."
            )
        return criterion

    def before_training(self, criterion: Any, resumed: dict[str, Any] | None) -> None:
        cfg = self.cfg
        self.load_dataset("train")
        batches = self.datasets["train"]
        self._course = {
            "time step": self.step.name,
            "data": self.step.digest,
            "example length": self.length,
            "kind of example": self.step.examples,
            "whole batch": batches.whole_batch,
            "seed": cfg.seed,
            "replay interval": batches.mix.every,
            "replay share": batches.mix.share,
            "mixture": [str(share) for _, share in batches.mix.others],
            "adapter": cfg.adapter,
            "set of loss terms": getattr(criterion, "weights", {}),
        }
        if resumed is not None:
            self._check_same_course(resumed.get("course", {}))
        if isinstance(criterion, LifelongCriterion):
            criterion.load_teacher(self.model)
            self._start_terms(criterion.terms, resumed)
        if cfg.average_share:
            self._averaging = Averaging(Path(cfg.finetune_from_model), cfg.average_share, cfg.average_every)
        if cfg.write_memory and get_global_rank() == 0:
            # The memory doesn't depend on training. Written first, a fault in it costs no training time.
            previous = Path(cfg.replay_memory) if cfg.replay_memory else None
            out, size = Path(cfg.write_memory), cfg.memory_size
            memory = write_memory(
                out, self.step, previous=previous, length=self.length, size=size, seed=cfg.seed
            )
            logger.info(f"wrote {len(memory)} examples of {len(memory.shards)} steps to {out}")

    def _check_same_course(self, saved: dict[str, Any]) -> None:
        """Otherwise a forgotten --save-dir would 'resume' the last step, and train nothing."""
        for what, value in self._course.items():
            if saved.get(what) != value:
                raise LptError(
                    f"{self.cfg.save_dir} holds a run with another {what} "
                    f"({saved.get(what)!r}, not {value!r}). "
                    "Name a new --save-dir, or resume with that run's options."
                )

    def _start_terms(self, terms: dict[str, Term], resumed: dict[str, Any] | None) -> None:
        start = Path(self.cfg.finetune_from_model) if self.cfg.finetune_from_model else None
        heirs = [name for name, term in terms.items() if term.inherits_state]
        if heirs and not self.cfg.max_update:
            raise LptError(f"The loss term {heirs[0]} must know which update is the last. Pass --max-update.")
        if resumed is not None:
            states = resumed["description"]["term_states"]
        else:
            left = read_checkpoint(start)[0].term_states if heirs and start else {}
            states = {name: left[name] for name in heirs if name in left}
        self._terms, self._lesson = terms, Lesson(self.model, start, self._single_examples)
        for name, term in terms.items():
            place = "cuda" if self.on_gpu else "cpu"
            term.state = {key: value.to(place, copy=True) for key, value in states.get(name, {}).items()}
            term.before_training(self._lesson)

    def _single_examples(self, count: int) -> Iterator[dict[str, Any]]:
        mix = ReplayMix(self.step, None, length=self.length, every=0, seed=self.cfg.seed)
        singles = MicroBatches(mix, self.vocabulary, self.cfg.mask_prob, size=1, per_update=1)
        return (singles[number] for number in range(count))

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        optimizer.step()
        last = update_num + 1 == self.cfg.max_update
        if self._averaging:
            self._averaging.after_update(self.model, update_num + 1, last)
        for term in self._terms.values():
            term.after_update(self._lesson, last)

    def state_dict(self) -> dict[str, Any]:
        if self.description is not None:
            states = {name: term.state for name, term in self._terms.items() if term.state}
            self.description = replace(self.description, term_states=states)
        return {**super().state_dict(), "course": self._course}

    def load_dataset(self, split: str, **unused: Any) -> None:
        if split in self.datasets:
            return
        if split not in ("train", "valid"):
            raise LptError(f"A time step has the splits train and valid, not {split!r}.")
        if split == "valid":
            self.datasets[split] = ValidationSet(self.step, self.vocabulary, self.length)
            return
        cfg, memory = self.cfg, None
        if not cfg.batch_size or cfg.batch_size < 1:
            raise LptError("lifelong_mlm counts in examples. Pass --batch-size, not --max-tokens.")
        if cfg.replay_memory:
            memory = Memory.read(Path(cfg.replay_memory))
            memory.check_dictionary(self.vocabulary, self.step.dictionary)
        others = mixed_steps(cfg.mix_with)
        for other, _ in others:
            if Vocabulary.read(other.dictionary).digest != self.vocabulary.digest:
                raise LptError(
                    f"{other.dictionary} differs from {self.dictionary_path}. Mix one stream's steps."
                )
        replay = {"every": cfg.replay_every, "share": cfg.replay_share}
        mix = ReplayMix(self.step, memory, length=self.length, seed=cfg.seed, others=others, **replay)
        if not all(examples.per_pass for examples in (mix.stream, *dict(mix.others))):
            raise LptError(
                f"A corpus of {self.step.name!r} has no training text. Prepare it from one that has."
            )
        per_update = cfg.update_freq[0] * get_global_world_size()
        self.datasets[split] = MicroBatches(mix, self.vocabulary, cfg.mask_prob, cfg.batch_size, per_update)

    def has_sharded_data(self, split: str) -> bool:
        return False  # the dataset moves from shard to shard by itself

    def get_batch_iterator(
        self,
        dataset: MicroBatches | ValidationSet,
        max_sentences: int | None = None,
        num_shards: int = 1,
        shard_id: int = 0,
        num_workers: int = 0,
        epoch: int = 1,
        **_: Any,
    ) -> Any:
        if isinstance(dataset, MicroBatches):
            # On a CPU a worker would take its time from the same cores, and loading takes under 1% of it.
            return UpdateIterator(dataset, epoch, shard_id, num_shards, num_workers * self.on_gpu)
        batches = dataset.batches(max_sentences or 32)
        return EpochBatchIterator(
            dataset, dataset.collater, batches, num_shards=num_shards, shard_id=shard_id
        )
