"""What a job that runs a model must know of its kind. The model's own job is in the key, so this is not."""

from dataclasses import dataclass
from typing import Any

from lpt_fairseq.jobs.base import Job, extra
from lpt_fairseq.models.description import Traits


@dataclass(frozen=True, kw_only=True)
class RunsModel(Job):
    in_transformers: bool = extra(False)  # and not on our own encoder
    is_decoder: bool = extra(False)

    @property
    def slow_imports(self) -> tuple[str, ...]:
        return (*self.modules, "transformers.modeling_utils") if self.in_transformers else self.modules


def model_fields(traits: Traits) -> dict[str, Any]:
    """The fields above."""
    return {"in_transformers": not traits.own_encoder, "is_decoder": traits.objective == "clm"}
