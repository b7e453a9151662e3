"""What terms, adaptations and memory policies have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from torch import Tensor

from lpt_fairseq.errors import LptError
from lpt_fairseq.methods.option import Option
from lpt_fairseq.models.description import Traits
from lpt_fairseq.models.shape import Shape
from lpt_fairseq.models.store import read_weights

if TYPE_CHECKING:
    from lpt_fairseq.models.backbone import Backbone

BATCH_TOKENS = 1024
BATCH_LOGITS = 1 << 24
BATCH_STATES = 1 << 23  # tokens times layers times width, at most


class Component:
    version: ClassVar[int] = 1  # raise it when the results change, and finished jobs are done again

    # Registering sets these.
    registered_as: ClassVar[str] = ""  # unique among all kinds of component
    source_digest: ClassVar[str] = ""  # of the file that defines a user's component

    def __init__(self, cfg: Any = None) -> None:
        self.cfg = cfg  # the values of the options, as attributes

    @classmethod
    def declared_options(cls) -> dict[str, Option]:
        attributes: dict[str, Any] = {}
        for base in reversed(cls.__mro__):
            attributes.update(vars(base))
        return {name: value for name, value in sorted(attributes.items()) if isinstance(value, Option)}

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("lpt_fairseq.")


@dataclass
class StepContext:
    """The time step that is being trained."""

    model: Backbone
    start: Path | None  # the checkpoint that the step began from
    examples: Callable[..., Iterator[dict[str, Any]]]  # examples(count): the step's own, one in each sample
    updates: int = 0  # done so far
    length: int = 128  # of an example, at most
    rate: float = 0  # the learning rate of the latest update
    gradient_scale: float = (
        1  # how many times too large the weights' gradients are, under fp16's loss scaling
    )

    def batches(self, count: int) -> Iterator[dict[str, Any]]:
        """The same examples, a few in each sample."""
        sizes = self.model.description.sizes
        tokens = min(BATCH_TOKENS, BATCH_STATES // (sizes.layers * sizes.width))
        if self.model.description.traits.objective == "clm":  # every token has logits
            tokens = min(tokens, BATCH_LOGITS // self.model.description.vocabulary_size)
        return self.examples(count, size=max(1, tokens // self.length))

    def starting_weights(self) -> dict[str, Tensor]:
        """The weights in `start` by name, on the CPU. A step from random weights has none."""
        return read_weights(self.start) if self.start else {}

    def load_original(self, checkpoint: str) -> Backbone:
        """The frozen model that this one descends from. Without a `checkpoint`, it is `start`."""
        from lpt_fairseq.models.opening import load_frozen, place_beside

        original = load_frozen(Path(checkpoint or str(self.start)))
        theirs, ours = original.description, self.model.description
        if theirs.dictionary != ours.dictionary or theirs.traits.own_encoder != ours.traits.own_encoder:
            raise LptError(f"{checkpoint} is not this model's original. Check --original-model.")
        place_beside(original, self.model)
        return original


class TrainingComponent(Component):
    """A component that takes part in training: a term or an adaptation."""

    inherits_state: ClassVar[bool] = False  # start each step with the state that the previous one left
    reparametrises: ClassVar[bool] = False  # trains other tensors in place of the model's weights
    anchors_weights: ClassVar[bool] = False  # pulls the model's weights towards those that it started from
    anchors_low_rank: ClassVar[bool] = False  # or where `lora` trains a change to them, that change
    can_be_sharded: ClassVar[bool] = False  # it works where each rank has a part of each weight

    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        self.state: dict[str, Tensor] = {}  # checkpointed apart from the weights; keep it equal on all ranks

    @classmethod
    def in_words(cls) -> str:
        return cls.registered_as if " " in cls.registered_as else f"loss term {cls.registered_as}"

    @classmethod
    def check_model(cls, traits: Traits, options: Mapping[str, Any]) -> None:
        """Raise LptError if it has no meaning for such a model. Called before any work."""

    @classmethod
    def memory_bytes(cls, shape: Shape, is_low_rank: bool) -> int:
        """What it holds during training, over all ranks that shard the model."""
        return 0

    @classmethod
    def state_bytes(cls, shape: Shape) -> int:
        """What it stores with the model. Every rank has all of that."""
        return 0

    def before_training(self, step: StepContext) -> None:
        """Called once `state` is restored. The model has the step's starting weights, even on resuming."""

    def after_update(self, step: StepContext, last: bool) -> None:
        """Called on every rank, before any checkpoint of that update is saved."""
