"""From a checkpoint to a model, and to what it predicts."""

import sys
from pathlib import Path

import torch
from torch import nn

from lpt_fairseq.data.causal_lm import CausalLM
from lpt_fairseq.data.masked_lm import STANDARD, MaskedLM, Masking
from lpt_fairseq.data.objectives import Objective
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.models.backbone import Backbone
from lpt_fairseq.models.checkpoint import Weights
from lpt_fairseq.models.description import Description
from lpt_fairseq.models.huggingface.model import HuggingFaceModel
from lpt_fairseq.models.roberta.encoder import Dropouts
from lpt_fairseq.models.roberta.model import LifelongRoberta
from lpt_fairseq.models.store import read_checkpoint


def build_backbone(description: Description, dropouts: dict[str, float], blank: bool) -> Backbone:
    """`dropouts` are the fields of `Dropouts` that the user has set. `blank` weights await a checkpoint."""
    if description.published:
        return HuggingFaceModel(description, dropouts)
    return LifelongRoberta(description, Dropouts(**dropouts), blank=blank)


def objective_of(
    description: Description, vocabulary: Vocabulary, length: int, masking: Masking = STANDARD
) -> Objective:
    published = description.published
    if published and published.objective == "clm":
        return CausalLM(vocabulary, length, published.adds_bos)
    return MaskedLM(vocabulary, masking)


def vocabulary_of(description: Description) -> Vocabulary:
    with description.tokenizer_folder() as folder:
        return Vocabulary.read(folder / "dict.txt")


def exact_objective(description: Description) -> Objective:
    """For examples that were not cut from a longer text, and so keep their last token."""
    return objective_of(description, vocabulary_of(description), length=sys.maxsize)


def load_model(path: Path) -> Backbone:
    """A checkpoint's or model folder's model, in fp32 and with dropout off."""
    return model_with(*read_checkpoint(path), path)


def model_with(description: Description, weights: Weights, path: Path) -> Backbone:
    with torch.random.fork_rng(devices=[]):  # loading must not move the caller's random numbers
        model = build_backbone(description, {}, blank=True)
    try:
        nn.Module.load_state_dict(model, weights)
    except RuntimeError as error:
        raise LptError(
            f"The weights in {path} don't fit its description. Use another copy. {error}"
        ) from None
    return model.eval()
