"""A model as an evaluator gets it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from lpt_fairseq.criterions.vocabulary_loss import target_losses
from lpt_fairseq.data import rng
from lpt_fairseq.data.objectives import Objective
from lpt_fairseq.data.stream import Step
from lpt_fairseq.data.tokenizers import Tokenizer, load_tokenizer
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.evaluation.intervals import Values
from lpt_fairseq.files import write_json
from lpt_fairseq.methods.passes import Passes
from lpt_fairseq.models.allocator import suit_allocator_to
from lpt_fairseq.models.backbone import Backbone
from lpt_fairseq.models.checkpoint import check_dictionary
from lpt_fairseq.models.io.tokenizer import export_tokenizer
from lpt_fairseq.models.opening import load_model, objective_of
from lpt_fairseq.transformers_library import calling_transformers, trusts_remote_code

BATCH_TOKENS = 4096


class ScoredModel:
    """`length` is that of an example of a validation set, and `name` is for messages."""

    def __init__(self, checkpoint: Path, length: int = 0, name: str | None = None) -> None:
        self.checkpoint, self.length = checkpoint, length
        self.name = name or str(checkpoint)
        self._vocabularies: dict[bytes, Vocabulary] = {}

    @cached_property
    def backbone(self) -> Backbone:
        """In fp32, with dropout off, and on the GPU if there is one."""
        backbone = load_model(self.checkpoint)
        suit_allocator_to(backbone)
        if self.length > backbone.max_positions():
            raise LptError(
                f"{self.name} takes at most {backbone.max_positions()} tokens. Lower tokens_per_sample."
            )
        return backbone.to("cuda" if torch.cuda.is_available() else "cpu")

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return load_tokenizer(self.checkpoint.parent)

    @property
    def is_decoder(self) -> bool:
        return self.backbone.description.traits.objective == "clm"

    @property
    def adds_bos(self) -> bool:
        published = self.backbone.description.published
        return published is None or published.adds_bos

    def tokens_at(self, columns: torch.Tensor) -> np.ndarray:
        """The tokens whose logits stand in these columns."""
        return self._token_by_column[columns.cpu().numpy()]

    @cached_property
    def _token_by_column(self) -> np.ndarray:
        tokens = torch.arange(self.backbone.description.vocabulary_size, device=self.backbone.device)
        return np.unique(self.backbone.logit_columns(tokens).cpu().numpy(), return_index=True)[1]

    @contextmanager
    def published_folder(self) -> Iterator[Path]:
        """For a model that `transformers` runs: a temporary folder with all of its files but the weights."""
        description = self.backbone.description
        with TemporaryDirectory() as scratch:
            export_tokenizer(description, Path(scratch))
            write_json(Path(scratch) / "config.json", description.origin["config"])
            yield Path(scratch)

    @cached_property
    def published_tokenizer(self) -> Any:
        """That of `transformers`, with any chat template."""
        with self.published_folder() as folder, calling_transformers("the model's tokenizer") as library:
            return library.AutoTokenizer.from_pretrained(folder, trust_remote_code=trusts_remote_code())

    def turn_to(self, step: Step) -> Objective:
        """A model with adapters takes the step's own, or else its newest."""
        dictionary = step.dictionary.read_bytes()
        if dictionary not in self._vocabularies:  # each step has a copy, and parsing it takes a while
            self._vocabularies[dictionary] = Vocabulary.read(step.dictionary)
        vocabulary = self._vocabularies[dictionary]
        check_dictionary(self.backbone.description, self.checkpoint, vocabulary, step.dictionary)
        self.backbone.use_adapter(step.name)
        return objective_of(self.backbone.description, vocabulary, self.length)

    def check_has_loss(self) -> None:
        description = self.backbone.description
        if description.traits.needs_head or description.head:
            raise LptError(
                f"{self.name} has no language-model head, and so no loss. Score a run that started from it, "
                "which has fitted one."
            )

    @torch.no_grad()
    def losses(self, texts: Sequence[str]) -> Values:
        """Each text's nats and number of targets. A masked model gets the same masks every time."""
        self.check_has_loss()
        self.backbone.use_adapter("")  # the newest
        positions = self.backbone.max_positions()
        objective = objective_of(self.backbone.description, self.tokenizer.vocabulary, positions + 1)
        examples = [np.r_[Vocabulary.bos, ids, Vocabulary.eos] for ids in self.tokenizer.encode(texts)]
        longest = max(map(len, examples))
        if longest > positions:
            raise LptError(
                f"A text has {longest} tokens, and {self.name} takes at most {positions}. Shorten it."
            )

        nats, targets = np.zeros((2, len(examples)))
        by_length = np.argsort([len(example) for example in examples], kind="stable")
        batch_size = max(1, BATCH_TOKENS // longest)
        for first in range(0, len(examples), batch_size):
            numbers = by_length[first : first + batch_size]
            keys = rng.bits(rng.key("mask", "texts"), numbers)
            batch = objective.batch([examples[number] for number in numbers], keys)
            owners = numbers[batch.slots.numpy() // batch.tokens.shape[1]]  # [targets]
            np.add.at(nats, owners, target_losses(Passes(batch, self.backbone)).cpu().numpy())
            np.add.at(targets, owners, 1)
        return Values(nats, targets)
