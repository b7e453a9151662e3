"""What an adaptation is."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

from torch import Tensor

from lpt_fairseq.methods.component import StepContext, TrainingComponent
from lpt_fairseq.models.description import Description

if TYPE_CHECKING:
    from lpt_fairseq.models.backbone import Backbone


class Adaptation(TrainingComponent):
    """A rule for the weights: which of them are trained, and what happens to them beside the optimizer."""

    switch: ClassVar[str] = ""  # one of its options; setting that turns it on without naming it
    needs_earlier_step: ClassVar[bool] = False  # so an experiment leaves it out of a first step
    trains_low_rank: ClassVar[bool] = False  # changes to frozen weights, which are stored apart from those
    takes_protect: ClassVar[bool] = False  # it can measure what to keep of a starting model: see `protect`

    def describe(self, description: Description) -> Description:
        """The model to build, given the one that the step starts from."""
        return description

    def prepare_model(self, model: Backbone) -> None:
        """Choose what is trained, with `requires_grad_`. The weights are not loaded yet."""

    def penalty_gradients(self, step: StepContext) -> Iterable[tuple[Tensor, Tensor]]:
        """Pairs of a weight and a gradient to add to its own, once an update and before clipping.

        The weight's own is that of the mean loss, over all ranks.
        """
        return ()

    def weights_to_save(self, model: Backbone, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """With `trains_low_rank`: the step's starting weights, with what it has added to them."""
        return weights

    def protect(self, step: StepContext) -> None:
        """Add to `state` what is to be kept of the model on this text, without training on it."""
        raise NotImplementedError

    @classmethod
    def move_back(cls, share: float, state: dict[str, Tensor], new_weights: dict[str, Tensor]) -> None:
        """A finished step's weights are moved this share of the way back. Make these two agree with that.

        `new_weights` are those that the step has added to the model.
        """
