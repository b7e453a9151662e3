"""From a checkpoint to a model, and to what it predicts."""

import sys
from dataclasses import replace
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
from lpt_fairseq.models.frozen import hold, is_large
from lpt_fairseq.models.huggingface.model import HuggingFaceModel
from lpt_fairseq.models.roberta.encoder import Dropouts
from lpt_fairseq.models.roberta.model import LifelongRoberta
from lpt_fairseq.models.sharding import has_shards, shard
from lpt_fairseq.models.store import read_checkpoint, read_weights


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
        return CausalLM(
            vocabulary,
            length,
            published.adds_bos,
            separates=bool(published.packing),
            ends_documents=published.ends_documents,
        )
    return MaskedLM(vocabulary, masking)


def vocabulary_of(description: Description) -> Vocabulary:
    with description.tokenizer_folder() as folder:
        return Vocabulary.read(folder / "dict.txt")


def exact_objective(description: Description) -> Objective:
    """For examples that were neither cut from a longer text nor packed, and so are read as they are."""
    published = description.published and replace(description.published, packing="", ends_documents=True)
    return objective_of(replace(description, published=published), vocabulary_of(description), sys.maxsize)


def load_model(path: Path) -> Backbone:
    """A checkpoint's or model folder's model, in fp32 and with dropout off. A large one is frozen."""
    description, weights = read_checkpoint(path)
    if is_large(weights):
        weights = read_weights(path, frozen=True)
    return model_with(description, weights, path)


def load_frozen(path: Path) -> Backbone:
    """A model that is only read, with the least memory."""
    description, weights = read_checkpoint(path, frozen=True)
    return model_with(description, weights, path, frozen=True).requires_grad_(False)


def model_with(description: Description, weights: Weights, path: Path, frozen: bool = False) -> Backbone:
    with torch.random.fork_rng(devices=[]):  # loading must not move the caller's random numbers
        model = build_backbone(description, {}, blank=True)
    try:
        if description.published and (frozen or is_large(weights)):
            hold(model.requires_grad_(False), weights)
        else:
            nn.Module.load_state_dict(model, weights)
    except RuntimeError as error:
        raise LptError(
            f"The weights in {path} don't fit its description. Use another copy. {error}"
        ) from None
    return model.eval()


def place_beside(model: Backbone, student: Backbone) -> None:
    """On the student's device, and sharded if the student is."""
    if has_shards(student):
        shard(model, student.device, is_trained=False)
    else:
        model.to(student.device)
