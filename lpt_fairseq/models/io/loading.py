"""Loading a folder's config or its model with `transformers`."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import torch

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.frozen import FrozenWeight, is_large, map_weights
from lpt_fairseq.models.huggingface.building import (
    LANGUAGE_MODELS,
    class_for,
    dropout_keys,
    writes_about_images,
)
from lpt_fairseq.models.huggingface.text_part import is_multimodal
from lpt_fairseq.models.io.config import published_dtype, read_config
from lpt_fairseq.models.io.weight_files import read_weight_files
from lpt_fairseq.models.shape import Shape, shape_of_module
from lpt_fairseq.transformers_library import calling_transformers, trusts_remote_code

MAX_NAMES = 5  # in a message


def load_config(folder: Path) -> Any:
    settings = read_config(folder)
    with calling_transformers(str(folder / "config.json")) as library:
        if "model_type" not in settings:  # the first BERTs were saved before the key existed
            return library.AutoConfig.for_model("bert", **settings)
        return library.AutoConfig.from_pretrained(folder, trust_remote_code=trusts_remote_code())


def objective_for(config: Any, folder: Path) -> str:
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MASKED_LM_MAPPING

    own_code = getattr(config, "auto_map", None) or {}
    can_mask = type(config) in MODEL_FOR_MASKED_LM_MAPPING or LANGUAGE_MODELS["mlm"] in own_code
    can_continue = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING or LANGUAGE_MODELS["clm"] in own_code
    if getattr(config, "is_encoder_decoder", False):
        raise LptError(
            f"{folder} holds an encoder-decoder ({config.model_type}), which is neither a masked nor a "
            "causal language model. Choose an encoder or a decoder."
        )
    if can_mask and not (can_continue and getattr(config, "is_decoder", False)):
        return "mlm"
    if can_continue or writes_about_images(config):
        return "clm"
    raise LptError(
        f"{folder} holds a {config.model_type!r} model, for which transformers has no masked or causal "
        "language-model head. Choose a text encoder or a decoder."
    )


def shape_by_config(folder: Path) -> Shape:
    """Of the language model that its config describes."""
    config = load_config(folder)
    with calling_transformers(f"the model in {folder}"):
        model = _without_weights(class_for(LANGUAGE_MODELS[objective_for(config, folder)], config), config)
    return shape_of_module(model, is_half=published_dtype(read_config(folder)) != "float32")


def _without_weights(model_class: Any, config: Any) -> Any:
    with torch.device("meta"):
        if hasattr(model_class, "from_config"):
            return model_class.from_config(deepcopy(config), trust_remote_code=trusts_remote_code())
        return model_class._from_config(deepcopy(config))


def has_dropout(config: Any) -> bool:
    settings = config.get_text_config().to_dict()
    return any(settings[key] for key, place in dropout_keys(settings).items() if place != "head")


def load_as(class_name: str, folder: Path) -> tuple[Any, set[str], set[str]]:
    """The model, the weights that the folder lacks, and those of the folder that weren't used."""
    with calling_transformers(f"the model in {folder}"), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # a new head is the same at each import
        options: dict[str, Any] = (
            {"trust_remote_code": trusts_remote_code()} if class_name.startswith("Auto") else {}
        )
        config = load_config(folder)
        model_class = class_for(class_name, config)
        if is_multimodal(config) and getattr(model_class, "config_class", None) is type(config.text_config):
            config = config.text_config
        source: Path | None = folder
        weights = read_weight_files(folder)
        if is_large(weights):  # `transformers` would make a copy in float32
            model_class, source = type(_without_weights(model_class, config)), None
            options = {"state_dict": map_weights(weights, _frozen_matrix)}
        model, report = model_class.from_pretrained(
            source,
            config=config,
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that we can name them
            **options,
        )
    for mismatch in report["mismatched_keys"]:
        name = mismatch if isinstance(mismatch, str) else mismatch[0]
        raise LptError(f"{folder}: {name} has another shape than config.json implies. Save the model again.")
    return model.eval(), set(report["missing_keys"]), set(report["unexpected_keys"])


def _frozen_matrix(_: str, weight: torch.Tensor) -> torch.Tensor:
    return FrozenWeight(weight) if weight.dim() > 1 and weight.is_floating_point() else weight


def some_of(names: list[str]) -> str:
    return ", ".join(names[:MAX_NAMES]) + (", ..." if len(names) > MAX_NAMES else "")
