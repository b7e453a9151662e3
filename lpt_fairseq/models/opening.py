"""From a checkpoint to a model."""

from pathlib import Path

import torch
from torch import nn

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.backbone import Backbone
from lpt_fairseq.models.checkpoint import read_checkpoint
from lpt_fairseq.models.roberta.model import LifelongRoberta


def load_model(path: Path) -> Backbone:
    """A checkpoint's or model folder's model, in fp32 and with dropout off."""
    description, weights = read_checkpoint(path)
    with torch.random.fork_rng(devices=[]):  # loading must not move the caller's random numbers
        model = LifelongRoberta(description, blank=True)
    try:
        nn.Module.load_state_dict(model, weights)
    except RuntimeError as error:
        raise LptError(
            f"The weights in {path} don't fit its description. Use another copy. {error}"
        ) from None
    return model.eval()
