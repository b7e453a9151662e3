"""The dtype of an export, and what it does to the weights."""

import torch

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.backbone import Backbone
from lpt_fairseq.models.description import Description
from lpt_fairseq.models.frozen import replace_weight
from lpt_fairseq.models.huggingface.model import PREFIX
from lpt_fairseq.models.io.config import DTYPES, published_dtype


def chosen_dtype(asked: str, description: Description) -> str:
    """`asked` is one of `DTYPES`, or "published"."""
    if asked == "published":
        return published_dtype(description.origin.get("config", {}))
    if asked not in DTYPES:
        raise LptError(f"The dtype is one of auto, published, {', '.join(DTYPES)}, not {asked!r}.")
    return asked


@torch.no_grad()
def round_as_exported(model: Backbone, dtype: str) -> None:
    """The weights stay float32 tensors. Those that were published in float32 among others are left."""
    layout = model.description.origin.get("layout")
    exact = set()
    if layout:
        exact = {PREFIX + layout["sources"].get(name, name) for name in layout["in_float32"]}
    for name, weight in model.named_parameters():
        if name not in exact:
            replace_weight(weight, weight.to(getattr(torch, dtype)).float())
