"""The fairseq tasks `lifelong_classification`, `_tagging`, `_multilabel` and `_regression`."""

import logging
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any, ClassVar

import torch
from fairseq.data.iterators import EpochBatchIterator
from fairseq.logging import metrics
from omegaconf import MISSING

from lpt_fairseq.compat.guarded import Resumed
from lpt_fairseq.corpora.labelled.kinds import KINDS, Pair
from lpt_fairseq.corpora.labelled.prepare import open_labelled
from lpt_fairseq.corpora.labelled.source import SPLIT_NAMES, LabelledSource
from lpt_fairseq.criterions.downstream import DownstreamCriterion
from lpt_fairseq.data.tokenizers.base import Tokenizer
from lpt_fairseq.errors import LptError
from lpt_fairseq.flags import flag
from lpt_fairseq.models.architectures import ARCHITECTURES
from lpt_fairseq.models.backbone import Backbone
from lpt_fairseq.models.description import Description, Head
from lpt_fairseq.tasks.base import LifelongConfig, LifelongTask
from lpt_fairseq.tasks.downstream.command import SHORTEST_INPUT
from lpt_fairseq.tasks.downstream.dataset import LabelledDataset, tokenizer_of

logger = logging.getLogger(__name__)


@dataclass
class DownstreamConfig(LifelongConfig):
    data: str = flag(MISSING, "a folder with train, dev and test files, or one file to split")
    text_field: str = flag("", "the field or column of the text, where it isn't obvious; a,b for pairs")
    label_field: str = flag("", "the field or column of the labels, where it isn't obvious")
    keep_copies: bool = flag(False, "train on texts that are in dev or test too, as published scores do")
    tokens_per_sample: int = flag(256, "the longest input, if the model takes that many")


class DownstreamTask(LifelongTask):
    kind: ClassVar[str]

    def __init__(self, cfg: DownstreamConfig) -> None:
        super().__init__(cfg)
        if cfg.tokens_per_sample < SHORTEST_INPUT:
            raise LptError(f"--tokens-per-sample must be at least {SHORTEST_INPUT} for fine-tuning.")
        source = LabelledSource(
            cfg.data,
            self.kind,
            text_field=cfg.text_field or None,
            label_field=cfg.label_field or None,
            keep_copies=cfg.keep_copies,
        )
        self.data = open_labelled(source)
        for note in self.data.notes:
            logger.info(note)
        self._outputs: dict[str, dict[int, list]] = defaultdict(dict)  # by split and window
        self._last_validation: dict[str, Any] = {}  # its epoch, and each split's scores

    def describe(self, description: Description) -> Description:
        length = min(self.cfg.tokens_per_sample, description.sizes.positions)
        settings = {"tokens_per_sample": length}
        if isinstance(self.data.splits["train"][0].text, Pair):
            settings["pair_separators"] = description.pair_separators
        head = Head(self.kind, self.data.labels, settings)
        return replace(description, head=head, fused=bool(description.adapters))

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Backbone:
        if getattr(cfg, "_name", None) not in ARCHITECTURES:
            raise LptError(f"--task lifelong_{self.kind} needs --arch lifelong_roberta or lifelong_model.")
        model = super().build_model(cfg, from_checkpoint)
        if not from_checkpoint:
            self._init_head(model)
        return model

    @torch.no_grad()
    def _init_head(self, model: Any) -> None:
        if model.description.published is None and self.kind != "tagging":
            pooler = model.description.pretrained_pooler
            if pooler:
                model.head.dense.load_state_dict(pooler)  # as `transformers` does for BERT
        if self.kind == "regression" and model.label_projection.bias is not None:
            model.label_projection.bias.fill_(
                fmean(float(each.labels[0]) for each in self.data.splits["train"])
            )
        if self.kind == "multilabel" and model.label_projection.bias is not None:
            # Start each label's bias at its log-odds in the training set. Most labels are absent from
            # most examples, and with a zero bias the encoder's first updates would only learn that.
            train = self.data.splits["train"]
            counts: Counter[str] = Counter()
            for example in train:
                counts.update(example.labels)
            frequencies = torch.tensor([counts[label] / (len(train) + 1) for label in self.data.labels])
            model.label_projection.bias.copy_(frequencies.logit())

    def before_loading(self, criterion: Any, resumed: Resumed | None) -> None:
        if not isinstance(criterion, DownstreamCriterion):
            raise LptError(f"--task lifelong_{self.kind} needs --criterion lifelong_downstream.")
        if resumed is not None:
            # fairseq would forget its patience, or go on with a run on other data.
            raise LptError(
                f"{self.cfg.save_dir} holds an earlier run, and fine-tuning is never resumed. "
                "Name a new --save-dir."
            )

    @cached_property
    def tokenizer(self) -> Tokenizer:
        assert self.description is not None
        return tokenizer_of(self.description)

    def load_dataset(self, split: str, **_: Any) -> None:
        if split not in SPLIT_NAMES:
            raise LptError(f"A labelled set has the splits train, valid and test, not {split!r}.")
        assert self.description is not None and self.description.head is not None
        examples = self.data.splits[SPLIT_NAMES[split]]
        self.datasets[split] = LabelledDataset(split, examples, self.description.head, self.tokenizer)

    def has_sharded_data(self, split: str) -> bool:
        return False

    def get_batch_iterator(
        self,
        dataset: LabelledDataset,
        max_sentences: int | None = None,
        num_shards: int = 1,
        shard_id: int = 0,
        epoch: int = 1,
        **_: Any,
    ) -> EpochBatchIterator:
        """Without workers: the text is tokenized already, and a batch takes microseconds."""
        if not max_sentences or max_sentences < 1:
            raise LptError("Fine-tuning counts in examples. Pass --batch-size, not --max-tokens.")

        def batches(dataset: LabelledDataset, epoch: int) -> list[Any]:
            if dataset.split == "train":
                return dataset.shuffled_batches(max_sentences, self.cfg.seed, epoch)
            return dataset.sorted_batches(max_sentences)

        return EpochBatchIterator(
            dataset,
            dataset.collater,
            batches,
            num_shards=num_shards,
            shard_id=shard_id,
            epoch=epoch,
            disable_shuffling=True,
        )

    def begin_valid_epoch(self, epoch: int, model: Any) -> None:
        self._outputs.clear()
        self._last_validation = {"epoch": epoch}

    def valid_step(self, sample: Any, model: Any, criterion: Any) -> tuple[Any, int, dict[str, Any]]:
        loss, sample_size, log = super().valid_step(sample, model, criterion)
        split = sample["split"]
        outputs = self.datasets[split].window_outputs(sample["windows"], log.pop("logits"))
        for rank_outputs in _from_all_ranks(outputs):
            self._outputs[split].update(rank_outputs)
        return loss, sample_size, log

    def reduce_metrics(self, logs: list[dict[str, Any]], criterion: Any) -> None:
        """F1 can't be averaged over batches, so it is logged once, when a split's last window is in."""
        from lpt_fairseq.corpora.labelled.metrics import score  # pretraining is spared scikit-learn's import

        super().reduce_metrics(logs, criterion)
        for split, dataset in self.datasets.items():
            if len(self._outputs[split]) == len(dataset):
                outputs = dataset.example_outputs(self._outputs.pop(split))
                scores = score(self.kind, self.data.labels, dataset.examples, outputs)
                self._last_validation[split] = scores
                for name, value in scores.items():
                    metrics.log_scalar(name, value, round=4)

    def state_dict(self) -> dict[str, Any]:
        """A checkpoint is saved right after validation, and so holds its own epoch and scores."""
        return {**super().state_dict(), "validated": self._last_validation}


def _from_all_ranks(value: Any) -> list[Any]:
    if not torch.distributed.is_initialized():
        return [value]
    values = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values


def _task_class(kind: str) -> type:
    """fairseq needs a class for each task's name: `TaggingTask` is `DownstreamTask` with kind "tagging"."""
    return type(f"{kind.title()}Task", (DownstreamTask,), {"kind": kind})


TASKS = {f"lifelong_{kind}": _task_class(kind) for kind in KINDS}
