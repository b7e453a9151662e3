"""The hooks that fairseq's tasks lack. Our wrappers act only for a task that has them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch


@dataclass(frozen=True)
class Resumed:
    """What an interrupted run saved. fairseq saves a task's state, but doesn't give it back on resuming."""

    path: Path
    task_state: dict[str, Any]
    updates: int
    keeps_place: bool = True  # in the data


class Beginning(NamedTuple):
    start: Path | None  # the checkpoint that the run first began from; None for random weights
    resumed: Resumed | None


class Guarded:
    """A task that gets the workarounds, and the hooks that fairseq lacks."""

    @property
    def needs_starting_weights(self) -> bool:
        """Whether `before_training` looks at the model."""
        return False

    @property
    def loads_weights_itself(self) -> bool:
        """Also on resuming, so that fairseq must not."""
        return False

    @property
    def is_sharded(self) -> bool:
        return False

    def load_starting_weights(self, model: Any) -> None:
        """Those of the checkpoint that `begin` named."""
        raise NotImplementedError

    def begin(self, cfg: Any, last: Path) -> Beginning:
        """Called first, with fairseq's `checkpoint` section and the checkpoint that it resumes by default."""
        raise NotImplementedError

    def place_model(self, model: Any, device: torch.device) -> None:
        """Called next. fairseq would move all of a model before any of it is loaded or sharded."""
        model.to(device)

    def before_loading(self, criterion: Any, resumed: Resumed | None) -> None:
        """Called while the model's weights are undefined."""

    def before_training(self, resumed: Resumed | None) -> None:
        """Called while the model has the weights that the run started from, even when it is resumed."""

    @property
    def replays_backward_pass(self) -> bool:
        """As a CUDA graph, in which no hook runs."""
        return False

    def after_loading(self, optimizer: Any, resumed: Resumed | None) -> None:
        """Called once fairseq has restored the rest."""

    def before_saving(self, optimizer: Any, updates: int) -> dict[str, Any]:
        """Called on every rank. It returns entries of the checkpoint, in place of fairseq's."""
        return {}

    def after_saving(self, updates: int) -> None:
        """Called on the first rank."""

    def before_clipping(self, gradient_scale: float | None) -> None:
        """Called once an update. The gradients are those of the mean loss, times `gradient_scale`."""
