"""The `lifelong_mlm` task: masked-LM pretraining on one time step, with replay."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, List, Optional  # noqa: UP035 - fairseq's parser needs the old spellings

from fairseq.data.iterators import EpochBatchIterator
from fairseq.distributed.utils import get_global_rank, get_global_world_size
from omegaconf import II, MISSING

from lpt_fairseq.criterions.lifelong_mlm import LifelongCriterion
from lpt_fairseq.data.loading import MicroBatches, UpdateIterator, ValidationSet
from lpt_fairseq.data.masking import RATE
from lpt_fairseq.data.memory import Memory, write_memory
from lpt_fairseq.data.replay import ReplayMix
from lpt_fairseq.data.stream import open_step
from lpt_fairseq.errors import LptError
from lpt_fairseq.models.description import Description
from lpt_fairseq.models.roberta import LifelongRoberta
from lpt_fairseq.options import option
from lpt_fairseq.tasks.base import LifelongConfig, LifelongTask

logger = logging.getLogger(__name__)


@dataclass
class LifelongMLMConfig(LifelongConfig):
    data: str = option(MISSING, "a stream, or fairseq-preprocess's output as dir1:dir2:...")
    time_step: str = option("", "the stream's step to train on; for a data-bin, its name in the memory")
    tokens_per_sample: int = option(128, "the longest example, <s> and </s> included")
    examples: str = option("", "packed or document; by default, as the step was prepared")
    mask_prob: float = option(RATE, "the share of tokens to predict in training")
    replay_memory: str = option("", "the memory to replay")
    replay_every: int = option(10, "stream updates between two updates from memory")
    write_memory: str = option("", "where to write the memory with this step added")
    memory_size: int = option(100_000, "the examples in the memory that is written")
    adapter: str = option("", "train only an adapter of this name, adding it if it is new")
    adapter_reduction: int = option(16, "how many times narrower than the model an adapter is")
    batch_size: Optional[int] = II("dataset.batch_size")  # noqa: UP045
    update_freq: List[int] = II("optimization.update_freq")  # noqa: UP006


def check_config(cfg: Any) -> None:
    rules = [
        (cfg.tokens_per_sample >= 3, "--tokens-per-sample must be at least 3"),
        (cfg.examples in ("", "packed", "document"), "--examples must be packed or document"),
        (0 < cfg.mask_prob < 1, "--mask-prob must be between 0 and 1"),
        (cfg.replay_every >= 1, "--replay-every must be at least 1"),
        (cfg.memory_size >= 0, "--memory-size can't be negative"),
        (cfg.adapter_reduction >= 1, "--adapter-reduction must be at least 1"),
        (
            len(cfg.update_freq) == 1 and cfg.update_freq[0] >= 1,
            "--update-freq must be one number, 1 or more",
        ),
    ]
    if broken := [message for holds, message in rules if not holds]:
        raise LptError("; ".join(broken) + ".")


class LifelongMLMTask(LifelongTask):
    def __init__(self, cfg: LifelongMLMConfig) -> None:
        check_config(cfg)
        step = open_step(cfg.data, cfg.time_step or None)
        super().__init__(cfg, step.dictionary)
        self.step = replace(step, examples=cfg.examples or step.examples)
        self.length = cfg.tokens_per_sample
        self._course: dict[str, Any] = {}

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
            "adapter": cfg.adapter,
            "set of loss terms": getattr(criterion, "weights", {}),
        }
        if resumed is not None:
            self._check_same_course(resumed.get("course", {}))
        if isinstance(criterion, LifelongCriterion):
            criterion.load_teacher(self.model)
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
                    f"({saved.get(what)!r}, not {value!r}). Name a new --save-dir, or resume with that run's options."
                )

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "course": self._course}

    def load_dataset(self, split: str, **_: Any) -> None:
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
        mix = ReplayMix(self.step, memory, length=self.length, every=cfg.replay_every, seed=cfg.seed)
        if not mix.stream.per_pass:
            raise LptError(
                f"{self.step.folder} has no training text. Prepare it from a corpus that isn't empty."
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
