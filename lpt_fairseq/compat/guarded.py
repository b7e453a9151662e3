"""The hooks that fairseq's tasks lack. Our wrappers act only for a task that has them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor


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

    def starting_weights(self) -> dict[str, Tensor]:
        """Those of the checkpoint that `begin` named."""
        raise NotImplementedError

    def begin(self, cfg: Any, last: Path) -> Beginning:
        """Called first, with fairseq's `checkpoint` section and the checkpoint that it resumes by default."""
        raise NotImplementedError

    def before_loading(self, criterion: Any, resumed: Resumed | None) -> None:
        """Called while the model's weights are undefined."""

    def before_training(self, resumed: Resumed | None) -> None:
        """Called while the model has the weights that the run started from, even when it is resumed."""

    def before_clipping(self, gradient_scale: float | None) -> None:
        """Called once an update. The gradients are those of the mean loss, times `gradient_scale`."""
