"""What pretraining and fine-tuning share: the model's description, the dictionary check and precision."""

import logging
import zipfile
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Optional

import torch
from fairseq.data import Dictionary
from fairseq.dataclass import FairseqDataclass
from fairseq.tasks import FairseqTask
from omegaconf import II

from lpt_fairseq.compat.guarded import Beginning, Guarded
from lpt_fairseq.data.stream import tokenizer_files
from lpt_fairseq.data.vocabulary import MASK, SPECIALS, Vocabulary
from lpt_fairseq.errors import LptError, OutOfMemory
from lpt_fairseq.flags import flag, flag_name
from lpt_fairseq.models.allocator import suit_allocator_to
from lpt_fairseq.models.checkpoint import SIZE_OPTIONS, check_dictionary, from_record, to_record
from lpt_fairseq.models.description import Description, Sizes
from lpt_fairseq.models.store import read_checkpoint, read_weights
from lpt_fairseq.tasks import device
from lpt_fairseq.tasks.graphs import GraphedSteps, Outcome
from lpt_fairseq.tasks.resuming import beginning_of

logger = logging.getLogger(__name__)


@dataclass
class LifelongConfig(FairseqDataclass):
    precision: str = flag("auto", "auto (bf16 on a GPU that has it, else fp32), fp32, bf16 or fp16")
    seed: int = II("common.seed")
    cpu: bool = II("common.cpu")
    amp: bool = II("common.amp")
    fp16: bool = II("common.fp16")
    save_dir: str = II("checkpoint.save_dir")
    restore_file: str = II("checkpoint.restore_file")
    finetune_from_model: Optional[str] = II("checkpoint.finetune_from_model")  # noqa: UP045 - for fairseq


class LifelongTask(FairseqTask, Guarded):
    """A task whose data is token ids passes its dict.txt. Any other uses the model's own dictionary."""

    def __init__(self, cfg: LifelongConfig, dictionary_path: Path | None = None) -> None:
        super().__init__(cfg)
        self.dictionary_path = dictionary_path
        self.description: Description | None = None  # known once the model is built
        self.start: Path | None = None  # the checkpoint that training began from
        self.graphed: GraphedSteps | None = None  # with --cuda-graphs
        self.on_gpu = torch.cuda.is_available() and not cfg.cpu
        self.autocast_to = device.choose_precision(
            cfg.precision, on_gpu=self.on_gpu, amp=cfg.amp, half_weights=cfg.fp16
        )

    @classmethod
    def setup_task(cls, cfg: Any, **_: Any) -> "LifelongTask":
        return cls(cfg)

    @cached_property
    def device_in_words(self) -> str:
        return device.in_words(self.on_gpu, torch.float16 if self.cfg.fp16 else self.autocast_to)

    def begin(self, cfg: Any, last: Path) -> Beginning:
        logger.info(f"device and precision: {self.device_in_words}")
        beginning = beginning_of(cfg, last)
        self.start = beginning.start
        return beginning

    def place_model(self, model: Any, device: torch.device) -> None:
        suit_allocator_to(model)
        model.to(device)

    def load_starting_weights(self, model: Any) -> None:
        assert self.start is not None
        model.load_state_dict(read_weights(self.start))

    @property
    def replays_backward_pass(self) -> bool:
        return self.graphed is not None

    @cached_property
    def vocabulary(self) -> Vocabulary:
        assert self.dictionary_path is not None
        return Vocabulary.read(self.dictionary_path)

    @cached_property
    def _dictionary(self) -> Dictionary:
        """fairseq's criterions ask for one, if only to learn the padding index."""
        dictionary = Dictionary()
        symbols = self.vocabulary.symbols[len(SPECIALS) :] if self.dictionary_path else [MASK]
        for symbol in symbols:
            dictionary.add_symbol(symbol, overwrite=True)
        return dictionary

    source_dictionary = target_dictionary = property(lambda self: self._dictionary)

    def describe(self, description: Description) -> Description:
        """The model to train, given the one that it starts from."""
        return description

    def description_for(self, model_cfg: Any) -> tuple[Description, bool]:
        """The description of the model to build, and whether that starts from random weights."""
        if self.description is not None:  # a checkpoint is being opened, and has described itself
            self._check_dictionary(self.description, Path("The checkpoint"))
            return self.description, False
        asked = {}  # the sizes that the command line sets
        for size, option in SIZE_OPTIONS.items():
            if getattr(model_cfg, option):
                asked[size] = getattr(model_cfg, option)
        path = self._starting_checkpoint()
        if path is None:
            if self.dictionary_path is None:
                raise LptError("Name the model to start from with --finetune-from-model.")
            start = Description(Sizes(**asked), len(self.vocabulary), self.vocabulary.digest)
        else:
            start, _ = read_checkpoint(path)
            self._check_dictionary(start, path)
            _check_sizes(start, path, asked)
        if self.dictionary_path is not None and len(start.files) < 2:  # no tokenizer yet: take the data's
            files = tokenizer_files(self.dictionary_path.parent)
            start = replace(start, dictionary=self.vocabulary.digest, files=files)
        self.description = self.describe(replace(start, term_states={}))
        if start.head is not None and start.head != self.description.head:
            raise LptError(
                f"{path} is already fine-tuned for another task. Start from a pretrained checkpoint."
            )
        return self.description, path is None

    def _starting_checkpoint(self) -> Path | None:
        cfg = self.cfg
        last = Path(cfg.save_dir) / "checkpoint_last.pt"
        named = cfg.finetune_from_model if cfg.restore_file == last.name else cfg.restore_file
        if not named:
            return last if zipfile.is_zipfile(last) else None  # a damaged one is replaced later
        if Path(named).is_dir():
            raise LptError(
                f"{named} is a folder. Name the checkpoint in it, such as {Path(named) / 'model.pt'}."
            )
        # A run may resume after its starting model was deleted. It may not start from random weights,
        # as fairseq would for a missing --restore-file.
        if cfg.finetune_from_model and last.exists() and not Path(named).exists():
            return last
        return Path(named)

    def _check_dictionary(self, description: Description, checkpoint: Path) -> None:
        if self.dictionary_path is not None:
            check_dictionary(description, checkpoint, self.vocabulary, self.dictionary_path)

    def state_dict(self) -> dict[str, Any]:
        return {"description": to_record(self.description)} if self.description else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "description" in state:
            self.description = from_record(state["description"], Path("The checkpoint"))

    def train_step(
        self,
        sample: Any,
        model: Any,
        criterion: Any,
        optimizer: Any,
        update_num: int,
        ignore_grad: bool = False,
    ) -> Outcome:
        run = partial(self._forward_and_backward, model, criterion, optimizer, ignore_grad)
        return self.graphed(sample, update_num, run) if self.graphed else run(sample)

    def _forward_and_backward(
        self, model: Any, criterion: Any, optimizer: Any, ignore_grad: bool, sample: Any
    ) -> Outcome:
        try:
            with device.autocast(self.autocast_to, self.on_gpu):
                loss, sample_size, log = criterion(model, sample)
            optimizer.backward(loss * 0 if ignore_grad else loss)
        except torch.OutOfMemoryError:
            raise OutOfMemory(
                "The device ran out of memory. Lower batch_size and keep global_batch_size "
                "(with fairseq-train: halve --batch-size and double --update-freq)."
            ) from None
        return loss, sample_size, log

    def valid_step(self, sample: Any, model: Any, criterion: Any) -> Outcome:
        with device.autocast(self.autocast_to, self.on_gpu):
            return super().valid_step(sample, model, criterion)


def _check_sizes(description: Description, path: Path, asked: dict[str, Any]) -> None:
    for size, value in asked.items():
        actual = getattr(description.sizes, size)
        if value != actual:
            raise LptError(f"{path} has {size} {actual}. Leave out {flag_name(SIZE_OPTIONS[size])} {value}.")
