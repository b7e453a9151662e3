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
        for other in components:
            if component.reparametrises and other.anchors_weights:
                problems.messages.append(
                    f"The {other.in_words()} holds weights in place that the {component.in_words()} "
                    "doesn't train. Choose one of the two."
                )
    problems.raise_any()
