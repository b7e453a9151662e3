"""Loading a folder with `transformers` as a language model, with a new head if it has none."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.checkpoint import Weights
from lpt_fairseq.models.convert.config import DRAFT_LAYER_KEYS
from lpt_fairseq.models.convert.layout import Layout, find_layout
from lpt_fairseq.models.convert.source import EMBEDDER_FILE, LANGUAGE_MODEL_CLASS, read_settings
from lpt_fairseq.models.convert.weight_files import read_weights
from lpt_fairseq.models.huggingface.building import (
    LANGUAGE_MODELS,
    class_for,
    dropout_keys,
    writes_about_images,
)
from lpt_fairseq.models.huggingface.own_output import POOLINGS
from lpt_fairseq.models.huggingface.text_part import is_multimodal, text_layers
from lpt_fairseq.transformers_library import calling_transformers, trusts_remote_code

NO_LIMIT = 1 << 20  # tokens, for a model without a table of positions
MAX_NAMES = 5  # in a message


@dataclass
class Loaded:
    objective: str
    language_model: Any
    spare: Weights  # what a classifier or an embedder needs beside the language model's body
    layout: Layout  # of the model that is exported: the language model, or the one of `own_class`
    new_weights: list[str] = field(default_factory=list)  # those of the language model that the folder lacks
    own_class: str = ""  # as in `Published`
    pooling: str = ""


def read_config(folder: Path) -> Any:
    settings = read_settings(folder / "config.json")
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


def has_dropout(config: Any) -> bool:
    settings = config.get_text_config().to_dict()
    return any(settings[key] for key, place in dropout_keys(settings).items() if place != "head")


def longest_input(model: Any) -> int:
    rows = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    if not rows or rows < 0:
        return NO_LIMIT
    for part in model.modules():
        is_table = isinstance(part, nn.Embedding) and part is not model.get_input_embeddings()
        if is_table and part.num_embeddings == rows and part.padding_idx is not None:
            return rows - part.padding_idx - 1  # as in RoBERTa, positions count from the padding id
    return rows


def load_published(folder: Path) -> Loaded:
    config = read_config(folder)
    objective = objective_for(config, folder)
    in_files = read_weights(folder)  # first, since its errors name the cause
    model, missing, unused = load_as(LANGUAGE_MODELS[objective], folder)
    _check_body(model, missing, unused, in_files, folder)

    in_body = {id(weight) for weight in model.base_model.parameters()}
    head_weights = [name for name, weight in model.named_parameters() if id(weight) not in in_body]
    new_weights = head_weights if missing.intersection(head_weights) else []
    declared = (config.architectures or [""])[0]
    # A decoder's head may be its embeddings and nothing else. Then only the config tells that it had none.
    declares_language_model = declared == type(model).__name__ or LANGUAGE_MODEL_CLASS.fullmatch(declared)
    declares_other_use = not head_weights and declared and not declares_language_model
    if not (new_weights or declares_other_use or (folder / EMBEDDER_FILE).exists()):
        pooler = {name: in_files[name].float() for name in unused if name in in_files and "pooler." in name}
        return Loaded(objective, model, pooler, _layout(model, in_files, missing, folder))

    own_class, own, missing = _own_model(declared, folder)
    pooling = _pooling(folder, objective) if own_class == "AutoModel" else ""
    spare = _weights_beyond(own, model.base_model)
    layout = _layout(own, in_files, missing, folder)
    return Loaded(objective, model, spare, layout, new_weights, own_class, pooling)


def _layout(model: Any, in_files: Weights, missing: set[str], folder: Path) -> Layout:
    with calling_transformers(f"the model in {folder}"):
        return find_layout(model, in_files, missing, folder)


def _weights_beyond(own: Any, body: nn.Module) -> Weights:
    """Those of a model that the language model's body doesn't have: its own head, and any pooler."""
    prefix = "" if own.base_model is own else f"{own.base_model_prefix}."
    shared = {prefix + name for name in body.state_dict()}
    return {name: weight for name, weight in own.state_dict().items() if name not in shared}


def load_as(class_name: str, folder: Path) -> tuple[Any, set[str], set[str]]:
    """The model, the weights that the folder lacks, and those of the folder that weren't used."""
    with calling_transformers(f"the model in {folder}"), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # a new head is the same at each import
        options = {"trust_remote_code": trusts_remote_code()} if class_name.startswith("Auto") else {}
        config = read_config(folder)
        model_class = class_for(class_name, config)
        if is_multimodal(config) and getattr(model_class, "config_class", None) is type(config.text_config):
            config = config.text_config
        model, report = model_class.from_pretrained(
            folder,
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


def _check_body(model: Any, missing: set[str], unused: set[str], in_files: Weights, folder: Path) -> None:
    """Only the head may be new."""
    lacking = sorted(name for name in missing if name.startswith(model.base_model_prefix + "."))
    if lacking:
        raise LptError(
            f"{folder} lacks {len(lacking)} weights of the model's body, such as {some_of(lacking)}. It has "
            f"{some_of(sorted(unused or in_files))}. Correct its config.json, or save the model again."
        )
    if any(getattr(model.config.get_text_config(), key, 0) for key in DRAFT_LAYER_KEYS):
        return  # they may be numbered on from the last layer
    layers = text_layers(model)
    for name, part in model.base_model.named_modules():
        if part is layers and any(f"{name}.{len(layers)}." in each for each in unused):
            raise LptError(f"{folder} has more layers than the {len(layers)} that its config.json states.")


def some_of(names: list[str]) -> str:
    return ", ".join(names[:MAX_NAMES]) + (", ..." if len(names) > MAX_NAMES else "")


def declared_class(folder: Path) -> str:
    """The name in `transformers` of what loads the class in config.json, which may be the model's own."""
    settings = read_settings(folder / "config.json")
    declared = (settings.get("architectures") or [""])[0]
    if trusts_remote_code():
        for auto_class, target in (settings.get("auto_map") or {}).items():
            if str(target).endswith(f".{declared}"):
                return auto_class
    return declared


def _own_model(declared: str, folder: Path) -> tuple[str, Any, set[str]]:
    """The class that the config declares, if the folder has a head for it, and otherwise the bare body.

    Returns its name, the model, and the weights that the folder lacks, such as a pooler's.
    """
    import transformers

    class_name = declared_class(folder)
    if hasattr(transformers, class_name) and not LANGUAGE_MODEL_CLASS.fullmatch(declared):
        model, missing, _ = load_as(class_name, folder)
        if model.base_model is not model and not missing:
            return class_name, model, missing
    model, missing, _ = load_as("AutoModel", folder)
    return "AutoModel", model, missing


def _pooling(folder: Path, objective: str) -> str:
    """As sentence-transformers' settings give it, in their older form or the newer."""
    for path in sorted(folder.glob("*_Pooling/config.json")):
        settings = read_settings(path)
        chosen = [key.removeprefix("pooling_mode_") for key, value in settings.items() if value is True]
        for mode in POOLINGS:
            if settings.get("pooling_mode") == mode or any(name.startswith(mode) for name in chosen):
                return mode
    return "mean" if objective == "mlm" else "lasttoken"
