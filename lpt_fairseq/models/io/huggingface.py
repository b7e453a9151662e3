"""A Hugging Face folder of either kind: reading it, and writing it with the proof that it loads."""

from dataclasses import replace
from pathlib import Path

import torch

from lpt_fairseq.files import write_json
from lpt_fairseq.models.backbone import Backbone
from lpt_fairseq.models.checkpoint import Weights
from lpt_fairseq.models.description import Description
from lpt_fairseq.models.frozen import Change, FrozenWeight, changed, replace_weight
from lpt_fairseq.models.huggingface.model import HuggingFaceModel
from lpt_fairseq.models.io.auto_model import read_auto_model, write_auto_model
from lpt_fairseq.models.io.bert import fits_our_encoder, read_bert, write_bert
from lpt_fairseq.models.io.config import check_not_quantised, with_dtype
from lpt_fairseq.models.io.loading import load_as
from lpt_fairseq.models.io.merging import write_merged
from lpt_fairseq.models.io.model_card import LICENCE_KEYS, provenance
from lpt_fairseq.models.io.proof import expected_outputs, prove
from lpt_fairseq.models.opening import model_with

TRIAL_CHANGE = 0.05  # of each weight's size


def read_huggingface(folder: Path, scratch: Path) -> tuple[Description, Weights]:
    """`scratch` is an empty folder to work in."""
    check_not_quantised(folder)
    read = read_bert if fits_our_encoder(folder) else read_auto_model
    description, weights = read(folder, scratch)
    origin = description.origin | {"provenance": provenance(folder), "trained_with": []}
    return replace(description, origin=origin), weights


def read_merged(adapter: Path, base: Path, scratch: Path) -> tuple[Description, Weights]:
    """A `peft` adapter, merged into its base."""
    merged = write_merged(adapter, base, scratch)
    (scratch / "reading").mkdir()
    description, weights = read_huggingface(merged, scratch / "reading")
    licence = {key: value for key, value in provenance(base).items() if key in LICENCE_KEYS}
    origin = description.origin | {"provenance": licence | provenance(adapter), "was_adapter": True}
    return replace(description, origin=origin), weights


def write_huggingface(model: Backbone, dtype: str, out: Path) -> str:
    """Returns the name of the class that its config declares."""
    if isinstance(model, HuggingFaceModel):
        config = write_auto_model(model, getattr(torch, dtype), out)
    else:
        config = write_bert(model, getattr(torch, dtype), out)
    config = with_dtype(config, dtype)
    write_json(out / "config.json", config)
    if isinstance(model, HuggingFaceModel) and _declares_lost_head(model, config["architectures"][0], out):
        config["architectures"] = [type(model.module).__name__]
        write_json(out / "config.json", config)
    return config["architectures"][0]


def _declares_lost_head(model: HuggingFaceModel, declared: str, out: Path) -> bool:
    """A language model's config may name the class that it was pretrained in, whose other heads are gone."""
    is_plain = not model.published.own_class and "text_config" not in model.description.origin["config"]
    if not is_plain or declared == type(model.module).__name__:
        return False
    _, missing, _ = load_as(declared, out)
    return bool(missing)


def write_proven(
    description: Description, weights: Weights, path: Path, dtype: str, out: Path, is_trial: bool = False
) -> str:
    """`path` is where the weights are from. In a trial, a random change to them stands in for training."""
    model = model_with(description, weights, path)
    if is_trial:
        _change_at_random(model)
    class_name = write_huggingface(model, dtype, out)
    expected = expected_outputs(model, getattr(torch, dtype))
    del model  # so that only one is in memory at a time
    prove(out, description, expected)
    return class_name


@torch.no_grad()
def _change_at_random(model: Backbone) -> None:
    random = torch.Generator().manual_seed(0)
    for weight in model.parameters():
        noise = TRIAL_CHANGE * torch.randn(weight.shape[-1:], generator=random)
        if isinstance(weight, FrozenWeight):  # a change of rank 1 takes no room
            right = noise.expand(*weight.shape[:-2], 1, -1)
            replace_weight(weight, changed(weight, Change(weight[..., :1].clone(), right)))
        elif weight.requires_grad:
            weight *= 1 + noise
