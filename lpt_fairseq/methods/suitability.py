"""Refusing the terms and adaptations that have no meaning for a model, or beside each other."""

from collections.abc import Mapping, Sequence
from typing import Any

from lpt_fairseq.errors import Problems
from lpt_fairseq.methods.component import TrainingComponent
from lpt_fairseq.models.description import Traits


def check_suited(
    components: Sequence[type[TrainingComponent]], traits: Traits, options: Mapping[str, Any]
) -> None:
    """`options` are fairseq's, as far as the user has set them."""
    problems = Problems()
    for component in components:
        with problems.noting():
            component.check_model(traits, options)
        if options.get("shard") and not component.can_be_sharded:
            problems.messages.append(f"The {component.in_words()} needs the whole model. Leave out `shard`.")
        for other in components:
            is_held = other.anchors_low_rank and getattr(component, "trains_low_rank", False)
            if component.reparametrises and other.anchors_weights and not is_held:
                problems.messages.append(
                    f"The {other.in_words()} holds weights in place that the {component.in_words()} "
                    "doesn't train. Choose one of the two."
                )
    problems.raise_any()
